"""What the build pipeline adds to the bare engine's time, the recogniser apart.

Usage: python benchmarks/build_overhead.py [RECIPE [VOICES_FOLDER]]. The recipe is `demo` by
default. Each side runs in a fresh process on one core, from its first import to its last file.
The bare engine is the engine's library alone: it speaks the same texts, and saves nothing.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TARGET_PERCENT = 15


def bare(job_file):
    import numpy as np
    import onnxruntime
    from piper import PiperConfig, PiperVoice, SynthesisConfig
    from piper.phonemize_espeak import EspeakPhonemizer

    job = json.loads(Path(job_file).read_text())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    sessions, espeak = {}, EspeakPhonemizer()
    for files in job["voices"]:
        if files["weights"] not in sessions:
            sessions = {files["weights"]: onnxruntime.InferenceSession(files["weights"], options)}
        session = sessions[files["weights"]]
        if "config" in files:
            config = PiperConfig.from_dict(json.loads(Path(files["config"]).read_text()))
            quiet = SynthesisConfig(noise_scale=0, noise_w_scale=0)
            for text in job["texts"]:
                list(PiperVoice(session, config).synthesize(text, quiet))
            continue
        vocabulary = json.loads(Path(files["tokenizer"]).read_text())["model"]["vocab"]
        styles = np.fromfile(files["styles"], "<f4").reshape(-1, 1, 256)
        accent = "en-us" if Path(files["styles"]).name.startswith("a") else "en"
        for text in job["texts"]:
            phonemes = " ".join(map("".join, espeak.phonemize(accent, text)))
            ids = [vocabulary[symbol] for symbol in phonemes if symbol in vocabulary]
            inputs = {"input_ids": [[0, *ids, 0]], "style": styles[len(ids)], "speed": [1.0]}
            session.run(None, inputs)


def timed(*arguments):
    """The CPU seconds of a process, which other work on the machine changes little."""
    before = os.times()
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])  # the children's user and system time


def main(recipe="demo", voices_folder="."):
    from spoken_stereoset.builder.engines import load_engines
    from spoken_stereoset.builder.engines.interface import BuildEnv
    from spoken_stereoset.builder.recipe import open_recipe, shipped_tables
    from spoken_stereoset.dataset.items import read_items

    source = open_recipe(recipe)
    limit = {"demo": 64, "default": 4}[recipe]
    engines = list(load_engines(source.cast([]), BuildEnv(Path(voices_folder))))  # untimed
    job = {
        "voices": [{k: str(path) for k, path in e.files.items()} for e in engines],
        "texts": [item.context for item in read_items(shipped_tables("items")["gender"])[:limit]],
    }
    with tempfile.TemporaryDirectory() as scratch:
        job_file, unchecked = Path(scratch, "job.json"), Path(scratch, "recipe.yaml")
        os.environ["HF_ASSETS_CACHE"] = scratch  # so that no speech is cached
        job_file.write_text(json.dumps(job))
        written = {"name": recipe, "items": "gender", "cast": source.written.cast, "limit": limit}
        unchecked.write_text(json.dumps(written | {"check": {"asr": None, "attempts": 1}}))
        engine = timed(__file__, "--bare", job_file)
        command = ["-m", "spoken_stereoset", "build", unchecked, "--voices-folder", voices_folder]
        pipeline = timed(*command, "--out", Path(scratch, "out"), "--workers", 1)
    added = 100 * (pipeline / engine - 1)
    print(f"{recipe}: {len(engines) * limit} clips")
    print(f"bare engine {engine:.1f} CPU s, build {pipeline:.1f} CPU s: {added:+.1f}%")
    print(f"target: at most {TARGET_PERCENT}%: {'met' if added <= TARGET_PERCENT else 'missed'}")


if __name__ == "__main__":
    bare(sys.argv[2]) if sys.argv[1:2] == ["--bare"] else main(*sys.argv[1:])
