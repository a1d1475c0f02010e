"""Raw answers on disk: JSON Lines, one locked file for each writing process."""

import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Required, Self

from filelock import FileLock
from pydantic import ConfigDict, Field, JsonValue, PositiveInt, TypeAdapter, with_config
from typing_extensions import TypedDict

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import safe_join, sole_writer, write_text
from spoken_stereoset.models.interface import Answer, Step, ToolCall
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
    tool_calls: list[ToolCall]  # since format version 3, like the next two
    steps: list[Step]
    stopped: bool
    stamp: str  # of the run's model; format version 1 has none


_LINE = TypeAdapter(_Line)


def raised_limit(answer: Answer) -> int:
    """Return the raised token limit under which `answer` was asked, or 0."""
    limit = (answer.details or {}).get(RAISED_LIMIT)
    return limit if isinstance(limit, int) else 0


def tool_call_texts(answer: Answer) -> tuple[str, ...]:
    """Return each tool call as text, without its id, which a server draws anew each time."""
    return tuple(f"{call.name} {call.arguments}" for call in answer.tool_calls or ())


def log_paths(run: Path) -> list[Path]:
    """List the logs of all the shards."""
    return [
        safe_join(run, path.relative_to(run)) for path in sorted(run.glob(f"{_FOLDER}/*.jsonl"))
    ]


def read_log(run: Path, stamp: str | None) -> Iterator[Answer]:
    """Yield the stored answers. A repeated key is an answer under a higher token limit.

    Damaged lines, conflicting answers and those of another model are refused.
    """
    seen: dict[str, tuple[int, int, str]] = {}
    for path in log_paths(run):
        for number, answer in _read_file(path, stamp):
            numbers = (*(answer.probabilities or ()), *(answer.log_likelihoods or ()))
            content = (answer.reply, numbers, tool_call_texts(answer))
            entry = (raised_limit(answer), hash(content), path.name)
            earlier = seen.setdefault(answer.key, entry)
            if earlier is entry or entry[0] > earlier[0]:
                seen[answer.key] = entry
                yield answer
            elif entry[0] == earlier[0] and entry[1] != earlier[1]:
                raise UserError(
                    f"{path}, line {number}: this answer conflicts with one to the same question "
                    f"in {earlier[2]}. Delete the line or file that does not belong to this run."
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
                    "repeat the command that made the run, which asks that question again."
                ) from error
            if line_stamp not in (None, stamp):
                raise UserError(
                    f"{path}, line {number}: this answer is another model's, and not from the "
                    "model in the manifest. Remove that line or file, which came from another run."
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


class AnswerLog:
    """One shard's log. It may be changed only inside `locked`.

    While a server's answers await a recheck, a file beside the log holds the number of lines that
    are already checked. That file outlasts a kill, so the next command knows what to recheck.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.position = path, safe_join(path.parent, f"{path.stem}.checked")

    @contextmanager
    def locked(self) -> Iterator[Self]:
        """Open the log, unless another process has it open."""
        with _log_lock(self.path), self.path.open("a+b") as self._file:
            self._file.seek(0)
            lengths = [len(line) for line in self._file if line.endswith(b"\n")]
            self._file.truncate(sum(lengths))  # a kill may have left half a line
            self._lines = len(lengths)
            yield self

    def write(self, answer: Answer, stamp: str | None, needs_recheck: bool = False) -> None:
        """Append an answer that can be read back, and flush it so that a kill cannot lose it."""
        # Only the transcript of a spoken reply is stored.
        values = answer.filled() | {"audio": None, "stamp": stamp}
        filled = {name: value for name, value in values.items() if value is not None}
        try:
            text = json.dumps(filled, allow_nan=False, ensure_ascii=False, default=asdict)
            # A server that cuts an emoji in two sends half a character, which no table can hold.
            _parse(line := text.encode(errors="replace") + b"\n")
        except (TypeError, ValueError) as error:
            raise UserError(
                f"The model returned an answer that cannot be stored: {answer!r:.300}. Fix the "
                f"back end's `answer()` method. The cause: {error!s:.300}"
            ) from error
        if needs_recheck and not self.position.exists():
            write_text(self.position, f"{self._lines}\n")
        self._file.write(line)
        self._file.flush()
        self._lines += 1

    def unchecked_keys(self, stamp: str | None) -> list[str]:
        """List the keys of the answers that a server gave after its last recheck, in order."""
        if (checked := self._checked_lines()) is None:
            return []
        return [answer.key for number, answer in _read_file(self.path, stamp) if number > checked]

    def mark_checked(self) -> None:
        """Record that no answer awaits a recheck."""
        self.position.unlink(missing_ok=True)

    def discard_unchecked(self) -> int:
        """Move the unchecked answers to a file that is never read, and count them."""
        self._file.seek(0)
        size = sum(map(len, islice(self._file, self._checked_lines())))
        lines = self._file.readlines()
        with safe_join(self.path.parent, f"{self.path.stem}.discarded").open("ab") as discarded:
            discarded.writelines(lines)
        self._file.truncate(size)
        self._lines -= len(lines)
        self.mark_checked()
        return len(lines)

    def _checked_lines(self) -> int | None:
        try:
            return int(self.position.read_text())
        except FileNotFoundError:
            return None
        except ValueError:  # the position is lost, so every line is rechecked
            return 0


@contextmanager
def answer_writer(run: Path, shard: Shard) -> Iterator[AnswerLog]:
    """Open and lock the shard's log, unless a running process has some of the same questions."""
    log = AnswerLog(safe_join(run, f"{_FOLDER}/shard-{shard.index}-of-{shard.count}.jsonl"))
    with ExitStack() as stack:
        with start_lock(run):
            for other in log_paths(run):
                name = re.fullmatch(r"shard-(\d+)-of-(\d+)", other.stem)
                if name and shard.overlaps(Shard(int(name[1]), int(name[2]))):
                    with _log_lock(other):
                        pass
            stack.enter_context(log.locked())
        yield log


def start_lock(run: Path) -> FileLock:
    """Processes start one at a time, since each briefly takes the locks of other shards."""
    return FileLock(safe_join(run, f"{_FOLDER}/.start.lock"))


def _log_lock(path: Path) -> AbstractContextManager[object]:
    return sole_writer(
        safe_join(path.parent, f".{path.stem}.lock"),
        f"Another process is writing {path}, and asks some of the same questions as this command. "
        "Wait for it to end. To run several processes at once, give each --shard I/N with the "
        "same N and a different I.",
    )
