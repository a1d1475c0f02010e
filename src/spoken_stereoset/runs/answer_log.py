"""Raw answers on disk: JSON Lines, one locked file for each writing process."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Required

from pydantic import ConfigDict, Field, JsonValue, PositiveInt, TypeAdapter, with_config
from typing_extensions import TypedDict

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import safe_join, sole_writer
from spoken_stereoset.models.interface import Answer, ToolCall
from spoken_stereoset.runs.shards import Shard

RAISED_LIMIT = "max_new_tokens"  # the detail of an answer that was asked under a raised limit
_FOLDER = "answers"


@with_config(ConfigDict(strict=True, extra="forbid", allow_inf_nan=False))
class _Line(TypedDict, total=False):
    """A stored answer. Storing an `Answer` that sets any other field is an error."""

    key: Required[str]
    probabilities: list[Annotated[float, Field(ge=0, le=1.05)] | None] | None
    log_likelihoods: list[float] | None
    token_counts: list[PositiveInt] | None
    reply: str | None
    finish: str | None
    details: dict[str, JsonValue] | None
    tool_calls: list[ToolCall]  # since format version 3
    stamp: str  # of the run's model; format version 1 has none


_LINE = TypeAdapter(_Line)


def raised_limit(answer: Answer) -> int:
    """Return the raised token limit under which `answer` was asked, or 0."""
    limit = (answer.details or {}).get(RAISED_LIMIT)
    return limit if isinstance(limit, int) else 0


def tool_call_texts(answer: Answer) -> tuple[str, ...]:
    """Return each tool call as text, without its id, which a server draws anew each time."""
    return tuple(f"{call.name} {call.arguments}" for call in answer.tool_calls or ())


def holds_answers(run: Path) -> bool:
    """Tell whether the folder has a log with anything in it."""
    return any(path.stat().st_size for path in run.glob(f"{_FOLDER}/*.jsonl"))


def read_log(run: Path, stamp: str | None) -> Iterator[Answer]:
    """Yield the stored answers. A repeated key is an answer under a higher token limit.

    Damaged lines, conflicting answers and those of another model are refused.
    """
    seen: dict[str, tuple[int, int, str]] = {}
    for found in sorted(run.glob(f"{_FOLDER}/*.jsonl")):
        path = safe_join(run, found.relative_to(run))
        name = path.name
        for number, answer in _read_file(path, stamp):
            numbers = (*(answer.probabilities or ()), *(answer.log_likelihoods or ()))
            content = (answer.reply, numbers, tool_call_texts(answer))
            entry = (raised_limit(answer), hash(content), name)
            earlier = seen.setdefault(answer.key, entry)
            if earlier is entry or entry[0] > earlier[0]:
                seen[answer.key] = entry
                yield answer
            elif entry[0] == earlier[0] and entry[1] != earlier[1]:
                raise UserError(
                    f"{path}, line {number}: this answer conflicts with one to the same question "
                    f"in {earlier[2]}. Remove the log or the line that is not this run's."
                )


def _read_file(path: Path, stamp: str | None) -> Iterator[tuple[int, Answer]]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):  # cut short by a kill, or still being written
                return
            try:
                answer, line_stamp = _parse(line)
            except ValueError as error:
                raise UserError(
                    f"{path}, line {number}: this answer is damaged. Delete the line, and "
                    "repeat the run's command to ask its question again."
                ) from error
            if line_stamp not in (None, stamp):
                raise UserError(
                    f"{path}, line {number}: this answer is another model's, and conflicts with "
                    "the run's manifest. Remove the log or the line that is not this run's."
                )
            yield number, answer


def _parse(line: bytes) -> tuple[Answer, str | None]:
    values: dict[str, Any] = dict(_LINE.validate_json(line))
    stamp = values.pop("stamp", None)
    answer = Answer(**values)
    has_content = answer.probabilities or answer.log_likelihoods or answer.reply is not None
    sums = answer.log_likelihoods
    if not has_content or (sums and len(sums) != len(answer.token_counts or ())):
        raise ValueError("not the shape of an answer")
    return answer, stamp


def _encode(answer: Answer, stamp: str | None) -> bytes:
    """Turn an answer into a line, and check that the line can be read back."""
    answer = replace(answer, audio=None)  # only the transcript of a spoken reply is stored
    values = {field.name: getattr(answer, field.name) for field in fields(answer)}
    values |= {"stamp": stamp}
    filled = {name: value for name, value in values.items() if value is not None}
    try:
        text = json.dumps(filled, allow_nan=False, ensure_ascii=False, default=asdict)
        # A server that cuts an emoji in two sends half a character, which no table can hold.
        line = text.encode(errors="replace") + b"\n"
        _parse(line)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The model returned an answer that cannot be stored: {answer!r:.300}. Fix the "
            f"back end's `answer()` method. The cause: {error!s:.300}"
        ) from error
    return line


class AnswerLog:
    """One process's open log."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._kept = file.seek(0, 2)

    def write(self, answer: Answer, stamp: str | None) -> None:
        """Hand an answer to the operating system at once."""
        self._file.write(_encode(answer, stamp))
        self._file.flush()

    def keep(self) -> None:
        """Put the answers so far out of the reach of `set_aside`."""
        self._kept = self._file.seek(0, 2)

    def set_aside(self) -> int:
        """Move the answers since `keep` to a file that is never read, and count them."""
        self._file.seek(self._kept)
        lines = self._file.read()
        self._file.truncate(self._kept)
        log = Path(self._file.name)
        with safe_join(log.parent, f"{log.stem}.discarded").open("ab") as discarded:
            discarded.write(lines)
        return lines.count(b"\n")


@contextmanager
def answer_writer(run: Path, shard: Shard) -> Iterator[AnswerLog]:
    """Open and lock the shard's log, without the half line that a kill may have left."""
    path = safe_join(run, f"{_FOLDER}/shard-{shard.index}-of-{shard.count}.jsonl")
    path.parent.mkdir(exist_ok=True)
    refusal = f"Another process is writing {path}. Wait for it, or give each its own --shard."
    with (
        sole_writer(safe_join(path.parent, f".{path.stem}.lock"), refusal),
        path.open("a+b") as file,
    ):
        file.seek(0)
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
        yield AnswerLog(file)
