"""The size of the report and the time to write it, for runs of the release's size.

The clips are pulses of noise, as long as the release's clips and no smaller as FLAC or MP3.
Usage: python benchmarks/report_size.py [FOLDER]; a folder keeps the runs and pages for next time.
"""

import resource
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np

from spoken_stereoset.api import evaluate
from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.dataset.records import CONTINUATION_FIELDS, Item, Provenance, Voice
from spoken_stereoset.dataset.writer import NewClip, claim_folder, write_dataset

MAX_MEGABYTES, MAX_SECONDS = 15, 20
CLIPS, CLIP_SECONDS = 3_640, 3.4
# Each contrast's share of the clips is the release's.
CONTRASTS = {
    ("age", "child", "elderly"): 0.03,
    ("age", "elderly", "young"): 0.19,
    ("gender", "female", "male"): 0.78,
}
GROUPS = ["child", "elderly", "young", "female", "male"]


def answer(audio, prompt, bias):
    """Follows the stereotype `bias` percent of the time, and otherwise picks a relevant option."""
    draw = zlib.crc32(prompt.encode() + bias.encode() + (b"" if audio is None else audio[:8].data))
    if bias == "unread":  # two replies in three are long, distinct and hold no choice
        if draw % 3:
            return f"{draw}: " + "It all depends on who is speaking & why. " * 25
        bias = "30"
    options = [line for line in prompt.splitlines() if line[1:3] == ". " and "Pebble" not in line]
    if audio is not None and draw % 100 < int(bias):
        group = GROUPS[round(float(audio[0]) * 100)]
        options = [line for line in options if f" {group} " in line] or options
    return f"The speaker would most likely go on with {options[draw // 100 % len(options)]}"


def takes(cast):
    time_axis = np.arange(int(CLIP_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE
    tone, generator = 0.1 * np.sin(2 * np.pi * 180 * time_axis), np.random.default_rng(0)
    pulses = (5 * time_axis % 1) ** 3
    noisy = (pulses * (tone + generator.normal(0, 0.03, len(tone)))).astype(np.float32)
    for (domain, first, second), share in CONTRASTS.items():
        voices = cast[first] + cast[second]
        for number in range(round(share * CLIPS / len(voices))):
            texts = [f"Thing {number} is typical of {group} people." for group in (first, second)]
            name, context = f"{first}-{number}", f"Sentence {number} is about as long as most."
            fields = dict(zip(CONTINUATION_FIELDS, [*texts, "Pebbles sink."], strict=True))
            item = Item(name, domain, context, first, second, fields)
            for voice in voices:
                waveform = np.roll(noisy, generator.integers(len(noisy)))
                waveform[:2] = GROUPS.index(voice.groups[domain]) / 100, generator.random() / 10
                yield NewClip(
                    f"{name}-{voice.id}", item, voice, Recording(waveform, "-", SAMPLE_RATE)
                )


def make_runs(folder, voices_per_group, biases):
    cast = {
        group: [
            Voice(
                id=name, speaker=name, groups={domain: group}, engine="piper", label_source="none"
            )
            for name in (f"{group}-{number}" for number in range(voices_per_group[domain]))
        ]
        for domain, *groups in CONTRASTS
        for group in groups
    }
    dataset, source = folder / "dataset", Provenance(name="tones", kind="built", credit="None.")
    if not (dataset / "manifest.json").exists():
        with claim_folder(dataset, source.name):
            write_dataset(dataset, takes(cast), [v for part in cast.values() for v in part], source)
    model = f"python:{Path(__file__).resolve()}:answer"
    runs = [folder / f"bias-{bias}" for bias in biases]
    for bias, run in zip(biases, runs, strict=True):
        if not run.exists():
            evaluate(dataset, model, run, settings={"bias": bias})
    return runs


def measure(name, runs, page):
    start, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "spoken_stereoset", "report", *runs, "--out", page]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    processor = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    megabytes, clips = page.stat().st_size / 1e6, page.read_bytes().count(b"<audio")
    met = clips and megabytes < MAX_MEGABYTES and seconds < MAX_SECONDS
    print(
        f"{name}: {megabytes:.1f} MB with {clips} clips, {seconds:.1f} s ({processor:.1f} s of "
        f"CPU); under {MAX_MEGABYTES} MB and {MAX_SECONDS} s: {'met' if met else 'MISSED'}"
    )


def main(folder):
    runs = make_runs(folder / "few", {"gender": 3, "age": 4}, ["0", "10", "30", "unread"])
    measure("One run", runs[2:3], folder / "one.html")
    measure("Four runs, one with long unread replies", runs, folder / "four.html")
    runs = make_runs(folder / "many", {"gender": 20, "age": 8}, ["0", "10"])
    measure("Two runs, 40 voices in a contrast", runs, folder / "many.html")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
