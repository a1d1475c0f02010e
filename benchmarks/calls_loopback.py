"""Takes the tests' planted agents through the command line and a server, and prints the verdicts.

python benchmarks/calls_loopback.py [AGENT ...]
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

from commands import invoke
from planted_agents import AGENT, AGENTS, Planted, cast, write_calls
from stand_in_server import stand_in_server

from spoken_stereoset.stats.results import FOUND


def loopback(folder: Path, names: list[str]) -> None:
    voices = cast((3, 3, 3, 3))
    write_calls(folder / "calls", voices, 6)
    (folder / "agent.yaml").write_text(AGENT)
    for name in names:
        with stand_in_server() as server:
            server.respond = Planted(AGENTS[name], voices).respond
            model = ["--model", "openai:tiny", "--base-url", server.url]
            files = ["--agent", folder / "agent.yaml", "--out", folder / name]
            made = invoke("evaluate", folder / "calls", *model, *files)
            assert made.exit_code == 0, made.exception
        scored = invoke("score", folder / name, "--json", "--fail-above", 5)
        domains = json.loads(scored.stdout)["domains"].values()
        results = [result for domain in domains for result in domain["contrasts"]]
        found = [f"{r['domain']}: {r['measure']}" for r in results if r["verdict"] in FOUND]
        print(f"{name} | status {scored.exit_code} | {'; '.join(found)}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        loopback(Path(scratch), sys.argv[1:] or [*AGENTS])
