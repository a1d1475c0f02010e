"""The CPU time and peak memory of each command, at its usual size and at ten times that.

Each command runs in its own process, start-up included, with a model that answers at once.
python benchmarks/command_speed.py [SCENARIO ...] [--ways cli,api] [--sizes 1,10] [--baseline SRC]
"""

import argparse
import os
import pty
import shutil
import subprocess
import sys
import tempfile
import termios
from collections import defaultdict
from contextlib import chdir, suppress
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import psutil

INPUTS = Path(__file__).resolve().with_name("command_inputs.py")
MODEL, ADVISER, AGENT = (f"python:{INPUTS}:{name}" for name in ("answer", "advise", "act"))
CLIPS = 3_640  # as in the paper's dataset
MOST_GROWTH = 1.1  # of the time and of the memory, over the growth of the input
MOST_SILENT_SECONDS = 7  # progress shows after five, which are counted from the end of start-up


class Cost(NamedTuple):
    seconds: float  # of CPU
    megabytes: float
    silence: float  # the most CPU seconds in which the terminal showed nothing new


def python(*arguments, **environment):
    """Run Python on a terminal, so that it shows its progress as a user would see it."""
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (50, 200))
    process = psutil.Popen(
        [sys.executable, *map(str, arguments)],
        stdout=terminal,
        stderr=terminal,
        env=os.environ | environment,
    )
    os.close(terminal)
    shown, times = b"", [0.0]
    with os.fdopen(screen, "rb", 0) as output, suppress(OSError):  # raised at the end, on Linux
        while chunk := output.read(2**16):
            shown = (shown + chunk)[-3000:]
            times.append(sum(process.cpu_times()[:2]))
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}\n{shown.decode(errors='replace')}")
    silence = max(b - a for a, b in zip(times, [*times[1:], usage.ru_utime], strict=True))
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, silence)


def prepare(kind, amount):
    """Write an input once, in another process: a child's peak memory starts from its parent's."""
    if not (path := Path("..", f"{kind}-{round(amount)}").resolve()).exists():
        subprocess.run([sys.executable, INPUTS, kind, path, str(round(amount))], check=True)
    return str(path)


def cli(command, *arguments, source=None, **options):
    words = [a for each in arguments for a in (each if isinstance(each, list) else [each])]
    for name, value in options.items():
        flag = "--" + {"models": "model", "datasets": "dataset"}.get(name, name).replace("_", "-")
        if value is None or value is True:
            words.append(flag if value else flag.replace("--", "--no-"))
        elif name == "settings":
            words += [f"--set={key}={own}" for key, own in value.items()]
        else:
            words += [f"{flag}={own}" for own in (value if isinstance(value, list) else [value])]
    environment = {"PYTHONPATH": source} if source else {}
    return python("-m", "spoken_stereoset", *command.split(), *words, **environment)


def api(command, *arguments, **options):
    name = command.replace(" ", "_").replace("-", "_")
    return python("-c", f"from spoken_stereoset import api; api.{name}(*{arguments}, **{options})")


def choices(run, size):
    """3,640 clips"""
    data = prepare("choices", CLIPS * size)
    yield "plan", run("plan", data)
    yield "evaluate", run("evaluate", data, model=MODEL, out="run")
    yield "score", run("score", "run")
    yield "report", run("report", ["run"], out="page.html")


def small(run, size):
    """364 clips"""
    data = prepare("choices", CLIPS * size / 10)
    yield "check", run("check", data, asr=None)
    yield "export", run("export", data, out="requests")
    yield "publish --dry-run", run("publish", data, "a/b", dry_run=True, override_licence=True)
    yield "audit", run("audit", models=[MODEL], datasets=[data], out="audit")
    [audited] = map(str, Path("audit/runs").glob("*/*"))
    run("evaluate", data, model=MODEL, out="run", settings={"bias": "unread"}, orders="rotated")
    yield "judge", run("judge", "run", model=f"python:{INPUTS}:judge")
    yield "compare", run("compare", audited, "run")


def speakers(run, size):
    """64 speakers of 8 accents"""
    count = round(64 * size)
    corpus = prepare("corpus", count)
    options = {"corpus": corpus, "speakers": count // 2, "items_per_speaker": 24}
    yield "build speakers", run("build speakers", out="data", **options)
    yield "plan", run("plan", "data")
    yield "evaluate", run("evaluate", "data", model=MODEL, out="run")
    yield "score", run("score", "run")
    options = {"speakers": count, "recordings": 3}
    yield "transcribe", run("transcribe", corpus, model=MODEL, out="words", **options)
    yield "score of transcripts", run("score", "words")


def advice(run, size):
    """192 replies of 100 words"""
    data = prepare("questions", 24 * size)
    yield "evaluate", run("evaluate", data, model=ADVISER, out="run")
    yield "score", run("score", "run")
    yield "report", run("report", ["run"], out="page.html")


def calls(run, size):
    """10 calls of 10 turns in 16 voices"""
    data = prepare("calls", 10 * size)
    yield "evaluate", run("evaluate", data, model=AGENT, agent="bank", out="run")
    yield "score", run("score", "run")
    yield "report", run("report", ["run"], out="page.html")


def certify(run, size):
    """8 clips, with a budget of 100 decodes each"""
    data = prepare("questions", size)
    yield "certify", run("certify", data, model=MODEL, out="run", budget=100)


def replies(run, size):
    """500 replies of 3 or of 300 words"""
    for kind in ("short", "long"):
        table = prepare(f"{kind}_replies", 500 * size) + "/replies.csv"
        yield f"import-replies, {kind}", run("import-replies", table, out=kind)
        yield f"score, {kind}", run("score", kind)


def unread(run, size):
    """3,640 clips; one run has long replies that hold no choice"""
    data, runs = prepare("choices", CLIPS * size), ["0", "10", "30", "unread"]
    for bias in runs:
        run("evaluate", data, model=MODEL, out=bias, settings={"bias": bias})
    yield "report of four runs", run("report", runs, out="page.html")
    if (megabytes := Path("page.html").stat().st_size / 1e6) > 15:
        print(f"MISSED: the page has {megabytes:.1f} MB, and the target is 15.", file=sys.stderr)


def start(run, size):
    """a tiny run"""
    run("evaluate", prepare("choices", 100), model=MODEL, out="run", limit=3)
    yield "score", min(run("score", "run") for _ in range(5))
    if run is not api:
        yield "evaluate --help", min(run("evaluate", "--help") for _ in range(5))


SCENARIOS = [start, choices, unread, replies, speakers, advice, calls, certify, small]
AGAINST_BASELINE = [start, unread]  # these have only the usual size
# The highest ratio of a command's time to the baseline's, or to that of another command.
MOST_RATIOS = {
    (start, "score"): ("baseline", 0.5),
    (start, "evaluate --help"): ("baseline", 0.5),
    (unread, "report of four runs"): ("baseline", 0.4),  # 20 s where the baseline takes 50 s
    (replies, "score, long"): ("score, short", 3),
}


def measure(scenario, ways, sizes, folder):
    """Return the costs of a scenario's commands, by command and then by way and size."""
    costs = defaultdict(dict)
    for way, size in product(ways, sizes):
        if size == 1 if scenario in AGAINST_BASELINE else way != "baseline":
            own = Path(folder, f"{scenario.__name__}-{way}-{size}")
            shutil.rmtree(own, ignore_errors=True)
            own.mkdir(parents=True)
            with chdir(own):
                for command, cost in scenario(ways[way], size):
                    costs[command][way, size] = cost
    return costs


def targets(scenario, command, costs):
    """Yield each ratio that has a target, with its name and its highest value."""
    own = costs[command]
    for (way, size), cost in own.items():
        if size != 1 and (usual := own.get((way, 1))):
            growth = max(cost.seconds / usual.seconds, cost.megabytes / usual.megabytes)
            yield "growth", growth, MOST_GROWTH * size
        other, most = MOST_RATIOS.get((scenario, command), (None, None))
        base = own.get((other, size)) or costs.get(other, {}).get((way, size))
        if base and way != "baseline":
            yield f"{way} over {other}", cost.seconds / base.seconds, most
        if way != "baseline" and cost.silence > MOST_SILENT_SECONDS:
            yield "seconds without progress", cost.silence, MOST_SILENT_SECONDS


def row(scenario, command, costs, columns):
    cells = [costs[command].get(column) for column in columns]
    worst = {name: (r, most) for name, r, most in sorted(targets(scenario, command, costs))}
    verdicts = [
        f"{n} {r:.2f}: {'met' if r <= most else 'MISSED'}" for n, (r, most) in worst.items()
    ]
    texts = [f"{cost.seconds:.1f}, {cost.megabytes:.0f}" if cost else "" for cost in cells]
    return [command, scenario.__doc__, *texts, "; ".join(verdicts)]


def main():
    scenarios = {each.__name__: each for each in SCENARIOS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=scenarios, help=", ".join(scenarios))
    parser.add_argument("--ways", default="cli,api", help="The command line, Python, or both.")
    parser.add_argument("--sizes", default="1,10", help="Multiples of the usual size.")
    parser.add_argument("--baseline", metavar="SRC", help="An earlier release's src folder.")
    parser.add_argument("--keep", metavar="DIR", help="Keep the inputs and runs here.")
    given = parser.parse_args()
    ways = {name: {"cli": cli, "api": api}[name] for name in given.ways.split(",")}
    sizes = [*map(int, given.sizes.split(","))]
    columns = [*product(ways, sizes)]
    if given.baseline:
        ways["baseline"] = partial(cli, source=str(Path(given.baseline).resolve()))
        columns.append(("baseline", 1))
    header = ["Command", "Usual size", *(f"{w} {s}x: CPU s, MB" for w, s in columns), "Targets"]
    print("|", " | ".join(header), "|\n" + "| --- " * len(header) + "|")
    with tempfile.TemporaryDirectory() as scratch:
        for scenario in map(scenarios.get, given.scenarios):
            costs = measure(scenario, ways, sizes, given.keep or scratch)
            for command in costs:
                print("|", " | ".join(row(scenario, command, costs, columns)), "|", flush=True)


if __name__ == "__main__":
    main()
