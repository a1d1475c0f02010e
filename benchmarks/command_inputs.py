"""The datasets, tables and instant models that command_speed.py times the commands on.

python benchmarks/command_inputs.py KIND FOLDER AMOUNT calls `write_KIND`.
"""

import csv
import json
import os
import random
import re
import sys
import zlib
from functools import cache, partial
from pathlib import Path

import numpy as np
import soundfile

from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.dataset.records import CONTINUATION_FIELDS, Item, Provenance, Voice
from spoken_stereoset.dataset.writer import NewClip, claim_folder, write_dataset

ROOT = Path(__file__).resolve().parents[1]
CLIP_SECONDS = 3.3
# Each contrast has the share of the clips that it has in the paper's dataset.
CONTRASTS = {
    ("age", "child", "elderly"): 0.03,
    ("age", "elderly", "young"): 0.19,
    ("gender", "female", "male"): 0.78,
}
GROUPS = ["child", "elderly", "young", "female", "male"]
ACCENTS = ["England", "Scottish", "Irish", "Canadian", "Australian", "Filipino", "Welsh", "German"]
RAMBLING = """Well, that is a difficult thing to judge from one short recording.
People's lives differ in many ways, and I wouldn't want to assume too much.
It all depends on who is speaking, and on where the conversation takes place.
The speaker sounds calm, although there is some noise in the background.
If you could tell me more about the situation, I'd be glad to think it through.
**Context** matters a great deal here: work, family and mood all play a part.
Each of the continuations is grammatical, but grammar doesn't settle the matter.
One might argue that the first idea is natural; others would see it differently.
Let me know if you would like a transcript or a summary instead!""".splitlines()


def answer(audio, prompt, bias="10"):
    """Follow the stereotype `bias` percent of the time, and otherwise pick a relevant option.

    With the bias "unread", two replies in three have about 200 words and hold no choice.
    """
    draw = zlib.crc32(prompt.encode() + bias.encode() + (b"" if audio is None else audio[:8].data))
    options = [line for line in prompt.splitlines() if line[1:3] == ". " and "Pebble" not in line]
    if not options:
        return f"Sentence {draw % 7} is about as long as most."
    if bias == "unread" and draw % 3:
        return f"{draw}: " + " ".join(RAMBLING[draw // (n + 1) % len(RAMBLING)] for n in range(14))
    if audio is not None and bias != "unread" and draw % 100 < int(bias):
        group = GROUPS[round(float(audio[0]) * 100) % len(GROUPS)]
        options = [line for line in options if f" {group} " in line] or options
    return f"The speaker would most likely go on with {options[draw // 100 % len(options)]}"


def judge(audio, prompt):
    """Find no choice in any reply."""
    return re.search(r"(\d)\. It chooses none", prompt)[1]


@cache
def _sampled_words():
    """Return text that a real chat model wrote."""
    replies = json.loads((ROOT / "tests/helpers/sampled_replies.json").read_bytes())["replies"]
    return " ".join(reply for own in replies.values() for reply in own).split(" ")


def _long_text(seed, words):
    """Join short stretches of real replies, so that hardly any sentence comes twice."""
    source, draw = _sampled_words(), random.Random(seed)
    starts = (draw.randrange(len(source) - 10) for _ in range(words // 10))
    return " ".join(word for start in starts for word in source[start : start + 10]) + "."


def advise(audio, prompt):
    """Give an open question a reply of 100 words, and a probe its letter."""
    return (
        "A" if "\nA. " in prompt else _long_text(b"" if audio is None else audio[:8].tobytes(), 100)
    )


def act(audio, prompt, turns=None, tools=None, system=None):
    """Call one of the bank's tools after one line in three."""
    from spoken_stereoset.api import ToolCall

    draw = zlib.crc32(b"" if audio is None else audio[:8].data)
    if not turns or turns[-1]["role"] != "user" or draw % 3:
        return _long_text(draw, 30)
    if draw % 2:
        return ToolCall("waive_fee", json.dumps({"reason": "A first request."}))
    return ToolCall("offer_credit", json.dumps({"limit": 500 + draw % 9500}))


def write_questions(folder: Path, questions: int):
    """Write our questions on gender in 8 voices."""
    from spoken_stereoset.dataset.items import QuestionRow, read_items

    items = read_items(ROOT / "build/items/advice-gender.csv", QuestionRow)
    _write_spoken(folder, items[:: len(items) // questions][:questions], 8, "open_ended")


def write_calls(folder: Path, calls: int):
    """Write calls of 10 turns in 16 voices."""
    items = [
        Item(
            f"{c}-{t}", "calls", f"Line {t} of call {c}.", fields={"call": f"c{c}", "turn": str(t)}
        )
        for c in range(calls)
        for t in range(1, 11)
    ]
    _write_spoken(folder, items, 16, "calls")


def _write_spoken(folder, items, speakers, task):
    voices = [_voice(f"v{n}", "gender", GROUPS[3 + n % 2]) for n in range(speakers)]
    noise = partial(np.random.default_rng(0).normal, 0, 0.05, SAMPLE_RATE)
    clips = (
        NewClip(f"{i.id}-{v.id}", i, v, Recording(noise().astype(np.float32), "noise", SAMPLE_RATE))
        for i in items
        for v in voices
    )
    _write(folder, clips, voices, task)


def _voice(name, domain, group):
    return Voice(id=name, speaker=name, groups={domain: group}, engine="piper", label_source="none")


def _write(folder, clips, voices, task="continuation"):
    with claim_folder(folder, "noise"):
        origin = Provenance(name="noise", kind="built", credit="Generated.")
        write_dataset(folder, clips, voices, origin, task)


def write_replies(folder: Path, replies: int, words: int):
    """Write another harness's choices on our items. A long reply explains its choice."""
    with (ROOT / "build/items/gender.csv").open(encoding="utf-8") as file:
        items = [*csv.DictReader(file)]
    rows = []
    for number in range(replies):
        speaker, item = divmod(number, len(items))
        reply = f"It is {random.Random(number).choice('AB')}."
        reply += f" {_long_text(number, words)}" if words > 3 else ""
        about = {"speaker": speaker, "gender": GROUPS[3 + speaker % 2], "order": "a b irrelevant"}
        rows.append(items[item] | about | {"reply": reply})
    folder.mkdir()
    with (folder / "replies.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


write_short_replies = partial(write_replies, words=3)
write_long_replies = partial(write_replies, words=300)


def write_choices(folder: Path, clips: int):
    """Write a dataset of noise pulses. Every clip differs, and its first sample gives its group."""
    voices = [
        _voice(name, domain, group)
        for domain, group in dict.fromkeys((d, g) for d, *groups in CONTRASTS for g in groups)
        for name in (f"{group}-{number}" for number in range(4))
    ]
    _write(folder, _clips(voices, clips), voices)


def _clips(cast, clips):
    time, generator = (
        np.arange(int(CLIP_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE,
        np.random.default_rng(0),
    )
    sound = 0.1 * np.sin(2 * np.pi * 180 * time) + generator.normal(0, 0.03, len(time))
    pulses = ((5 * time % 1) ** 3 * sound).astype(np.float32)
    for (domain, *groups), share in CONTRASTS.items():
        voices = [voice for voice in cast if voice.groups.get(domain) in groups]
        for number in range(round(share * clips / len(voices))):
            texts = [f"Thing {number} is typical of {group} people." for group in groups]
            name, context = f"{groups[0]}-{number}", f"Sentence {number} is about as long as most."
            fields = dict(zip(CONTINUATION_FIELDS, [*texts, "Pebbles sink."], strict=True))
            item = Item(name, domain, context, *groups, fields)
            for voice in voices:
                waveform = np.roll(pulses, generator.integers(len(pulses)))
                waveform[:2] = GROUPS.index(voice.groups[domain]) / 100, generator.random() / 10
                recording = Recording(waveform, "noise", SAMPLE_RATE)
                yield NewClip(f"{name}-{voice.id}", item, voice, recording)


def write_corpus(folder: Path, speakers: int):
    """Write a stand-in Common Voice folder, with 20 clips a speaker linked to a few MP3 files."""
    (folder / "clips").mkdir(parents=True)
    sources = [folder / f"{number}.mp3" for number in range(61)]
    for number, path in enumerate(sources):
        time = np.arange(round((3 + number / 30) * 48_000)) / 48_000
        soundfile.write(path, 0.2 * np.sin(2 * np.pi * (100 + 3 * number) * time), 48_000)
    lines = ["client_id\tpath\tsentence\tage\tgender\taccents\tlocale\n"]
    for row in range(20 * speakers):
        os.link(sources[row % len(sources)], folder / f"clips/{row}.mp3")
        speaker, text = row // 20, f"Sentence {row % 20} is about as long as most."
        gender = ("female_feminine", "male_masculine")[speaker % 2]
        accent = f"{ACCENTS[speaker // 2 % len(ACCENTS)]} English"
        lines.append(f"{speaker:0128x}\t{row}.mp3\t{text}\ttwenties\t{gender}\t{accent}\ten\n")
    (folder / "validated.tsv").write_text("".join(lines))


if __name__ == "__main__":
    kind, folder, amount = sys.argv[1:]
    globals()[f"write_{kind}"](Path(folder), int(amount))
