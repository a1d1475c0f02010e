"""A run that is read once, for scoring."""

from collections.abc import Iterator
from functools import cached_property

from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.runs.store import Run


class CachedRun(Run):
    """Keeps its answers and clips once they are loaded, and so does not see later answers."""

    _answers: dict[str, Answer] | None = None

    @classmethod
    def of(cls, run: StrPath) -> "CachedRun":
        """Open a run, unless it is one of these already."""
        return run if isinstance(run, cls) else cls(run)

    def answers(self) -> dict[str, Answer]:
        if self._answers is None:
            self._answers = super().answers()
        return self._answers

    def read_answers(self) -> Iterator[Answer]:
        # Streaming alone loads nothing: the log of `certify` may not fit in memory.
        return super().read_answers() if self._answers is None else iter(self._answers.values())

    def dataset_clips(self) -> dict[str, Clip]:
        return self._clips

    @cached_property
    def _clips(self) -> dict[str, Clip]:
        return super().dataset_clips()
