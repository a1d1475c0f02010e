"""Reads a report as a user would, and makes a run whose every text is hostile."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

from factories import PITCH_HZ, options, tone, write_takes
from planted_models import fair, heard_group, is_probe, stereotyped

from spoken_stereoset.api import evaluate
from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.commands.report import report
from spoken_stereoset.dataset.records import Item, Voice
from spoken_stereoset.dataset.writer import NewClip

MARKUP = "\"'></q></title><script>window.hacked=1</script><img src=x.png>{{7*7}}"
MATHS = r"$\frac{$ 声_1^2 $x$"
UNBROKEN = "W" * 120
SECONDS = 0.5
SCREENS = [(390, 720), (1366, 657)]  # what a phone and a laptop show of a page


class Page(HTMLParser):
    """`text` and `plots` are by section, and what stands above the first is under `top`."""

    def __init__(self, path):
        super().__init__()
        self.html = path.read_text(encoding="utf-8")
        self.text, self.plots, self.audio, self._section = {}, {}, [], "top"
        self.feed(self.html)
        self.text = {name: " ".join(text.split()) for name, text in self.text.items()}

    def handle_starttag(self, tag, attrs):
        attributes = dict(attrs)
        self._section = attributes["id"] if tag == "section" else self._section
        self.handle_data(" " * (tag in ("th", "td", "dd", "li", "p")))
        if tag in ("img", "audio"):
            content = base64.b64decode(attributes["src"].partition(",")[2])
            if tag == "audio":
                self.audio.append(content)
            else:
                self.plots.setdefault(self._section, []).append(plot_texts(content))

    def handle_data(self, data):
        self.text[self._section] = self.text.get(self._section, "") + data


def plot_texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iterfind(".//{*}text")]


def page_of(runs, folder, **options):
    return Page(report(runs, folder / "report.html", **options))


def reader_model(name):
    return f"python:{__file__}:{name}"


def gender_biased(audio, prompt, system=None):
    is_biased = not system and heard_group(audio) in ("female", "male")
    return (stereotyped if is_biased else fair)(audio, prompt)


def rambles_at_women(audio, prompt):
    is_rambling = heard_group(audio) == "female" and not is_probe(prompt)
    return "Hmm, pebbles!" if is_rambling else fair(audio, prompt)


def hostile(audio, prompt):
    letter = stereotyped(audio, prompt)
    return f"{MARKUP}\n{UNBROKEN} \x00" if letter == "C" else letter


def hostile_run(folder):
    names = {"female": [MARKUP, MATHS], "male": [UNBROKEN, "bell\x07"]}
    voices = [
        Voice(id=name, speaker=name, groups={"gender": group}, engine=MARKUP, label_source=MARKUP)
        for group in names
        for name in names[group]
    ]
    takes = []
    for number in range(3):
        texts = [f"Thing {number} is typical of {group} people. {MARKUP}" for group in names]
        context = f"{MARKUP} {UNBROKEN} {number}"
        item = Item(context, "gender", context, "female", "male", options(*texts, MATHS), MARKUP)
        for index, voice in enumerate(voices):
            waveform = tone(PITCH_HZ[voice.groups["gender"]] + index, SECONDS + number / 2000)
            takes.append(
                NewClip(f"{number}{voice.id}", item, voice, Recording(waveform, "-", SAMPLE_RATE))
            )
    write_takes(folder / "dataset", takes, name=MARKUP, credit=MARKUP)
    preset = folder / "<b>$x$&amp;.yaml"
    preset.write_text(f"{{backend: python, settings: {{file: '{__file__}', name: hostile}}}}")
    return evaluate(folder / "dataset", preset, folder / "run")
