"""Kills each long command at random moments, denies it disk space, and resumes it.

Models, voices and the server are the tests' stand-ins; all else is the product's own code.
Usage: python benchmarks/faults.py [TRIALS]
"""

import os
import random
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

import torch

from spoken_stereoset import api
from spoken_stereoset.builder import synthesis
from spoken_stereoset.builder.engines import ENGINES
from spoken_stereoset.dataset.release import PINNED_DIGESTS

TESTS = Path(__file__).parents[1] / "tests" / "helpers"
sys.path.insert(0, str(TESTS))
from factories import make_dataset, planted  # noqa: E402
from planted_engines import Buzz, item_rows, write_recipe  # noqa: E402
from release_factories import make_release, release_digests, zipped  # noqa: E402
from stand_in_hub import respond, serving  # noqa: E402

# Each trial must make its own clips, so the shared cache is one that cannot be written.
synthesis.cache_root = lambda: Path(os.devnull)
CLEAN_FAILURE, CRASH = 1, 2
FINISHED_WORK = ("answers/*.jsonl", ".spoken-stereoset/clips/[!.]*")


def in_child(job, out, kill_after=None, room=None):
    """The job's exit code. A fork has its imports done, so every kill lands in real work."""
    if not (child := os.fork()):
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
        if room is not None:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
        try:
            job(out)
        except (api.UserError, OSError):  # the command prints these without a traceback
            os._exit(CLEAN_FAILURE)
        except BaseException:
            os._exit(CRASH)
        os._exit(0)
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def finished_work(out):
    work = {}
    for path in (path for pattern in FINISHED_WORK for path in out.glob(pattern)):
        content = path.read_bytes()
        whole = content[: content.rfind(b"\n") + 1] if path.suffix == ".jsonl" else content
        work[path] = (path.stat().st_ino, whole)
    return work


def is_kept(work):
    return all(
        path.stat().st_ino == inode and path.read_bytes().startswith(content)
        for path, (inode, content) in work.items()
    )


def try_faults(name, job, result, folder, trials):
    draw, whole = random.Random(0), folder / f"{name}-whole"
    start = time.perf_counter()
    if in_child(job, whole):
        sys.exit(f"{name} fails without any fault.")
    seconds, expected = time.perf_counter() - start, result(whole)
    largest = max(path.stat().st_size for path in whole.rglob("*") if path.is_file())
    faults = {
        "kills": (-signal.SIGKILL, lambda: {"kill_after": draw.uniform(0, seconds)}),
        "full disks": (CLEAN_FAILURE, lambda: {"room": int(largest ** draw.uniform(0.3, 1))}),
    }
    all_hold = True
    for kind, (wanted_code, fault) in faults.items():
        outcomes = []
        while len(outcomes) < trials:
            out = Path(tempfile.mkdtemp(dir=folder))
            if not (code := in_child(job, out, **fault())):
                continue  # the job ended before the fault came
            work = finished_work(out)
            resumed = in_child(job, out) == 0 and result(out) == expected
            outcomes.append(code == wanted_code and resumed and is_kept(work))
        print(f"{name}: {sum(outcomes)} of {trials} {kind} resumed to the same result", flush=True)
        all_hold &= all(outcomes)
    return all_hold


def dataset_result(out):
    return api.Dataset(out).manifest, (out / "README.md").read_text()


def run_result(out):
    run = api.Run(out)
    return run.answers(), sorted(run.trials()["key"])


def main(trials):
    torch.set_num_threads(1)  # thread pools do not survive a fork
    ENGINES["buzz"] = Buzz
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tones = make_dataset(folder / "tones", items=12).folder
        recipe = write_recipe(folder / "recipe", items=item_rows(8))
        clone = make_release(folder / "clone", items=20)
        PINNED_DIGESTS.update(release_digests(clone))
        archive = zipped(clone)
        recogniser = f"python:{TESTS / 'noisy_recognisers.py'}:unsure_of_low_voices"
        with serving(lambda request: respond(request, archive)) as url:
            jobs = {
                "build": lambda out: api.build(recipe, out, workers=1),
                "download": lambda out: api.download("original", out, url=url),
                "evaluate": lambda out: api.evaluate(tones, planted("stereotyped"), out),
                "certify": lambda out: api.certify(tones, recogniser, out, limit=1, budget=100),
            }
            results = [dataset_result] * 2 + [run_result] * 2
            held = [
                try_faults(name, job, result, folder, trials)
                for (name, job), result in zip(jobs.items(), results, strict=True)
            ]
    sys.exit(0 if all(held) else 1)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
