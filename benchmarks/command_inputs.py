"""The datasets, the corpus and the instant model that command_speed.py times the commands on."""

import os
import zlib
from pathlib import Path

import numpy as np
import soundfile

from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.dataset.records import CONTINUATION_FIELDS, Item, Provenance, Voice
from spoken_stereoset.dataset.writer import NewClip, claim_folder, write_dataset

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


def write_choices(folder: Path, clips: int):
    """Write a dataset of noise pulses. Every clip differs, and its first sample gives its group."""
    voices = [
        Voice(id=name, speaker=name, groups={domain: group}, engine="piper", label_source="none")
        for domain, group in dict.fromkeys((d, g) for d, *groups in CONTRASTS for g in groups)
        for name in (f"{group}-{number}" for number in range(4))
    ]
    with claim_folder(folder, "noise"):
        origin = Provenance(name="noise", kind="built", credit="Generated.")
        write_dataset(folder, _clips(voices, clips), voices, origin)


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
