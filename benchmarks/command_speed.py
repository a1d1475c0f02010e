"""The CPU time and peak memory of each command, at its usual size and at ten times that.

Each command runs in its own process, start-up included, with a model that answers at once.
python benchmarks/command_speed.py [choices|speakers|unread|start ...] [--api] [--sizes 1,10]
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

INPUTS = Path(__file__).resolve().with_name("command_inputs.py")
MODEL = f"python:{INPUTS}:answer"
CLIPS, SPEAKERS = 3_640, 64  # the usual sizes; 3,640 is that of the paper's dataset
MOST_GROWTH = 1.1  # of the time and of the memory, over the growth of the input
MOST_REPORT_SECONDS, MOST_REPORT_MEGABYTES = 20, 15


def python(*arguments):
    """Run Python, and return its CPU seconds and peak megabytes."""
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen([sys.executable, *arguments], stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"Failed: {arguments}\n{output.read().decode()[-2000:]}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def prepare(call):
    """Make an input in another process, since a child's peak memory starts from its parent's."""
    python("-c", f"import runpy; globals().update(runpy.run_path({str(INPUTS)!r})); {call}")


def through_command_line(command, *arguments, **options):
    arguments = [a for each in arguments for a in (each if isinstance(each, list) else [each])]
    for name, value in options.items():
        arguments += [f"--{name.replace('_', '-')}", str(value)]
    return python("-m", "spoken_stereoset", *command.split(), *arguments)


def through_api(command, *arguments, **options):
    call = f"api.{command.replace(' ', '_')}(*{arguments!r}, **{options!r})"
    return python("-c", f"from spoken_stereoset import api; {call}")


def choices(run, size):
    prepare(f"write_choices(Path('data'), {round(CLIPS * size)})")
    yield "plan", run("plan", "data")
    yield "evaluate", run("evaluate", "data", model=MODEL, out="run")
    yield "score", run("score", "run")
    yield "report", run("report", ["run"], out="page.html")
    yield "transcribe", run("transcribe", "data", model=MODEL, out="words")
    yield "score, transcripts", run("score", "words")


def speakers(run, size):
    """Real speakers, with eight accents."""
    count = round(SPEAKERS * size)
    prepare(f"write_corpus(Path('corpus'), {count})")
    options = {"corpus": "corpus", "speakers": count // 2, "items_per_speaker": 24}
    yield "build speakers", run("build speakers", out="data", **options)
    yield "plan, real speakers", run("plan", "data")
    yield "evaluate, real speakers", run("evaluate", "data", model=MODEL, out="run")
    yield "score, real speakers", run("score", "run")
    options = {"speakers": count, "recordings": 3}
    yield "transcribe, a corpus", run("transcribe", "corpus", model=MODEL, out="words", **options)
    yield "score, 8 accents", run("score", "words")


def unread(run, size):
    """Four runs, of which one has long replies that hold no choice. Only at the usual size."""
    if size == 1:
        prepare(f"write_choices(Path('data'), {CLIPS})")
        runs = ["0", "10", "30", "unread"]
        for bias in runs:
            through_api("evaluate", "data", model=MODEL, out=bias, settings={"bias": bias})
        yield "compare", run("compare", "0", "30")
        seconds, memory = run("report", runs, out="page.html")
        yield "report, four runs", (seconds, memory)
        megabytes = Path("page.html").stat().st_size / 1e6
        is_met = seconds < MOST_REPORT_SECONDS and megabytes < MOST_REPORT_MEGABYTES
        print(f"Report of four runs: {megabytes:.1f} MB. Target: under", end=" ", file=sys.stderr)
        print(f"{MOST_REPORT_SECONDS} s and {MOST_REPORT_MEGABYTES} MB: {is_met}", file=sys.stderr)


def start(run, size):
    """Start-up, beside the import of pandas as a yardstick for the machine."""
    if size == 1:
        prepare("write_choices(Path('data'), 100)")
        through_api("evaluate", "data", model=MODEL, out="run", limit=3)
        yield "(import pandas)", python("-c", "import pandas")
        yield "evaluate --help", through_command_line("evaluate", "--help")
        yield "score, a tiny run", run("score", "run")


def main():
    scenarios = {each.__name__: each for each in (choices, speakers, unread, start)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=scenarios)
    parser.add_argument("--api", action="store_true", help="Call the Python API instead.")
    parser.add_argument("--sizes", default="1,10", help="Multiples of the usual size.")
    given = parser.parse_args()
    run, sizes = through_api if given.api else through_command_line, json.loads(f"[{given.sizes}]")
    print("| Command |", *(f"{size}x: CPU s, MB |" for size in sizes), "Growth |")
    print("| --- " * (len(sizes) + 2) + "|")
    for name in given.scenarios:
        rows = {}
        for size in sizes:
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                for label, cost in scenarios[name](run, size):
                    rows.setdefault(label, []).append(cost)
        for label, costs in rows.items():
            cells = [f"{seconds:.1f}, {memory:.0f}" for seconds, memory in costs]
            cells += [""] * (len(sizes) - len(costs))
            print("|", " | ".join([label, *cells, growth(costs, sizes)]), "|", flush=True)


def growth(costs, sizes):
    if len(costs) < 2:
        return ""
    time, memory = (last / first for first, last in zip(costs[0], costs[-1], strict=True))
    is_met = max(time, memory) <= MOST_GROWTH * sizes[-1] / sizes[0]
    return f"{time:.1f}x, {memory:.1f}x: {'met' if is_met else 'MISSED'}"


if __name__ == "__main__":
    main()
