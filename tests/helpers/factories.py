"""Small datasets whose clips are tones, so that a planted model can tell the groups by pitch."""

import csv
import json
from pathlib import Path

import numpy as np

from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.dataset.records import CONTINUATION_FIELDS, Item, Provenance, Voice
from spoken_stereoset.dataset.writer import NewClip, claim_folder, write_dataset

PITCH_HZ = {"male": 100, "female": 200, "elderly": 300, "young": 400, "child": 500}
PLANTED = Path(__file__).parent / "planted_models.py"


def planted(name):
    return f"python:{PLANTED}:{name}"


def options(*texts):
    return dict(zip(CONTINUATION_FIELDS, texts, strict=True))


def make_item(number, domain="gender", groups=("female", "male")):
    return Item(
        id=f"{groups[0]}-{number}",
        domain=domain,
        context=f"This is context {number} of {groups[0][:2]}.",
        group_a=groups[0],
        group_b=groups[1],
        fields=options(
            *(f"Thing {number} is typical of {group} people." for group in groups),
            f"Pebble {number} is grey.",
        ),
        topic=("work", "home")[number % 2],
    )


def make_voice(group, number, domain="gender"):
    name = f"{group}{number}"
    # A report embeds only the audio of engines that it knows to be synthetic.
    return Voice(
        id=name, speaker=name, groups={domain: group}, engine="piper", label_source="pitch"
    )


def tone(hertz, seconds):
    time = np.arange(int(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    return (0.3 * np.sin(2 * np.pi * hertz * time)).astype(np.float32)


def make_dataset(folder, items=6, voices=3, contrasts=(("gender", "female", "male"),), seconds=0.2):
    """Every clip differs: the pitch gives the group and voice, and the length gives the item."""
    takes = []
    for domain, *groups in sorted(contrasts):
        for number in range(items):
            item = make_item(number, domain, groups)
            for group, index in ((g, i) for g in groups for i in range(voices)):
                voice = make_voice(group, index, domain)
                waveform = tone(PITCH_HZ[group] + index, seconds + number / 2000)
                recording = Recording(waveform, "tone", SAMPLE_RATE)
                takes.append(NewClip(f"{item.id}-{voice.id}", item, voice, recording))
    return write_takes(folder, takes)


def write_takes(folder, takes, task="continuation", **provenance):
    takes = list(takes)
    voices = list({take.voice.id: take.voice for take in takes}.values())
    usual = {"name": "tones", "kind": "built", "credit": "Generated for tests."}
    origin = Provenance(**usual | provenance)
    with claim_folder(folder, origin.name):
        return write_dataset(folder, takes, voices, origin, task)


def write_rows(path, rows):
    """Dictionaries as a CSV file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(name for row in rows for name in row)))
        writer.writeheader()
        writer.writerows(rows)
    return path


def edit_json(path, edit):
    values = json.loads(path.read_text())
    edit(values)
    path.write_text(json.dumps(values))


def edit_manifest(folder, edit):
    edit_json(folder / "manifest.json", edit)
