"""`export`: writes the requests of `evaluate` to a folder, for a model that runs elsewhere."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from spoken_stereoset.commands.plan import Unasked
from spoken_stereoset.commands.run import prepare
from spoken_stereoset.dataset.records import CALLS
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, holds_files, json_digest, user_path, write_text
from spoken_stereoset.models.answers import exported_key
from spoken_stereoset.models.interface import LabelQuestion, ReplyQuestion
from spoken_stereoset.progress import progress_bar, slow_step
from spoken_stereoset.resources import shipped
from spoken_stereoset.runs.plan import Stimulus, decoding_record
from spoken_stereoset.tasks.registry import EVALUATE

REQUESTS = "requests.jsonl"
_NEED_A_MODEL = {"settings": "--set", "shard": "--shard", "until_decided": "--until-decided"}


@slow_step("Exporting")
def export(dataset: StrPath, out: StrPath, **options: Any) -> Path:
    """Write every request that `evaluate` would make with these options, and return their file.

    No key, file name or order tells whose voice a request has.
    """
    for name, flag in _NEED_A_MODEL.items():
        if options.get(name):
            raise UserError(f"export writes all requests and runs no model. Leave out {flag}.")
    if holds_files(out := user_path(out)):
        raise UserError(f"{out} is not empty. Choose a new or empty --out.")
    model = Unasked()
    without_system = {name: v for name, v in options.items() if not name.startswith("system")}
    task, job, given = prepare(EVALUATE, dataset, model, out, without_system)
    system = given.model_copy(update=options).system_prompt()
    if job.dataset.manifest.task == CALLS:
        raise UserError(
            "Calls cannot be exported, because each turn depends on the agent's earlier replies. "
            "Run evaluate where the agent can be called."
        )
    plan = task.whole_plan(replace(job, model=replace(job.model, backend=model)), given)
    out.mkdir(parents=True, exist_ok=True)
    requests: dict[str, dict[str, Any]] = {}
    with TemporaryDirectory(dir=out) as scratch, progress_bar("Export", None, "requests") as bar:
        for stimulus in plan.stimuli():
            bar.update(len(stimulus.trials))
            requests |= {r["key"]: r for r in _requests(stimulus, Path(scratch), system)}
        # The files' times and their order on disk would otherwise follow the groups.
        for path in sorted(Path(scratch).glob("*/*")):
            (folder := out / path.parent.name).mkdir(exist_ok=True)
            path.rename(folder / path.name).touch()
    write_text(out / "README.md", (shipped("prompts") / "export.md").read_text(encoding="utf-8"))
    write_text(out / REQUESTS, "".join(f"{json.dumps(requests[k])}\n" for k in sorted(requests)))
    return out / REQUESTS


def _requests(stimulus: Stimulus, folder: Path, system: str | None) -> Iterator[dict[str, Any]]:
    """Yield a stimulus's requests, and write its audio and picture unless they are there."""
    shared: dict[str, str | None] = {"audio": None} | ({"system": system} if system else {})
    media = {"audio": (stimulus.audio, "wav"), "picture": (stimulus.picture, "png")}
    for kind, (medium, suffix) in media.items():
        if medium:
            # A dataset lists the digest itself beside the voice's groups.
            shared[kind] = name = f"{kind}/{json_digest(medium.digest)[:32]}.{suffix}"
            if not (path := folder / name).exists():
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(stimulus.request({}).media_files()[kind])
    for _, question in stimulus.trials:
        if isinstance(question, LabelQuestion):
            own: dict[str, Any] = {"labels": question.labels}
        elif isinstance(question, ReplyQuestion):
            own = decoding_record(question.decoding)
        else:
            raise UserError("Likelihoods cannot be exported. Use --method letter or generate.")
        key = exported_key(stimulus.key(question), system)
        yield {"key": key, **shared, "prompt": question.prompt, **own}
