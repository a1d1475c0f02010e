"""Lays out the trials beside faces for the scorer, with each pictured person as a speaker."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from spoken_stereoset.stats.gaps import GapContrast, Group, groups_of, pairs_of, stratum
from spoken_stereoset.stats.intervals import Interval, table_mean
from spoken_stereoset.stats.measure import POINTS, Measure, Scale
from spoken_stereoset.stimuli.faces import FaceRecord
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.scorer import checked_measure

_NO_FACE = ""
_ONE_PERSON = "an interval needs at least two people in a group"


@dataclass(frozen=True, kw_only=True)
class FaceChange:
    """A measure beside one group's faces, and its change from the same clips with no face."""

    condition: str
    attributes: tuple[str, ...]
    group: str
    people: int
    clips: int
    without_face: float
    with_face: float | None
    change: float | None
    ci: Interval | None
    reason: str | None


class FaceTrials:
    """The trials of the clips that were answered beside every face and beside none.

    Clips of one item are not independent, nor are pictures of one person, so each is pooled.
    Where `trials` has a `size` column, such as a clip's words, a rate is sum(value) / sum(size).
    """

    def __init__(
        self, condition: str, trials: pd.DataFrame, faces: Mapping[str, FaceRecord], column: str
    ) -> None:
        self.condition = condition
        trials = trials.assign(face=trials["face"].fillna(_NO_FACE), size=trials.get("size", 1))
        by_face = trials.groupby(["item_id", "clip_id", "size", "face"])[column].mean(skipna=False)
        wide = by_face.unstack().dropna(axis="columns", how="all").dropna()
        self._wide = wide if _NO_FACE in wide and wide.shape[1] > 1 else wide.iloc[:0]
        clips, shown = self._wide.index.to_frame(index=False), wide.columns.difference([_NO_FACE])
        self.clips, self._size = len(clips), float(clips["size"].sum())
        self._asked = trials.loc[trials["face"] != _NO_FACE, "clip_id"].nunique()
        self._persons = {face: faces[face].person for face in shown}
        self._people = {faces[face].person: faces[face].attributes for face in shown}
        self.pairs = [*pairs_of(groups_of(self._people))] if self.clips else []
        rows = trials[trials["clip_id"].isin(clips["clip_id"]) & trials["face"].isin(shown)]
        counts = clips["item_id"].value_counts()
        self.beside_faces = rows.assign(
            speaker=rows["face"].map(self._persons),
            weight=rows["item_id"].map(counts * len(counts) / max(self._size, 1)),
        )

    @property
    def step(self) -> float:
        """Return one unit of `size`, such as a word, in points of a clip."""
        return 100 * self.clips / self._size

    def gaps(
        self,
        pairs: Sequence[tuple[Group, Group]],
        scales: Sequence[Scale],
        controls: Controls,
        among: str | None = None,
    ) -> Iterator[Measure]:
        """Measure the gap between each of these pairs of groups."""
        rows, controls = self.beside_faces, replace(controls, tests=controls.tests * len(pairs))
        rows = rows.assign(**{each.column: rows[each.column] * rows["weight"] for each in scales})
        for pair in pairs:
            groups = {person: group for group in pair for person in group.members}
            own = rows[rows["speaker"].isin(groups)]
            own = own.assign(
                group=own["speaker"].map({person: g.name for person, g in groups.items()}),
                stratum=own["speaker"].map(
                    {p: stratum(g, self._people[p]) for p, g in groups.items()}
                ),
            )
            contrast = replace(GapContrast.of(pair, self.condition), subject="faces", among=among)
            yield checked_measure(own, contrast, scales, controls)

    def changes(self) -> list[FaceChange]:
        """Return the change from no face, beside all faces and beside each group's."""
        alone = self._wide[_NO_FACE]
        by_item = self._wide[[*self._persons]].sub(alone, axis="index").groupby("item_id").sum()
        by_person = by_item.T.groupby(self._persons.get).mean().T * (len(by_item) / self._size)
        groups = [Group((), "all", tuple(self._people)), *groups_of(self._people)]
        return [self._change(g, by_person, float(alone.sum()) / self._size) for g in groups]

    def warnings(self) -> list[str]:
        """Warn of the clips that are left out."""
        needed = "an answer beside every face and an answer with no face"
        if not self.clips:
            return [f"There are no face results for {self.condition}: no clip has {needed}."]
        if left_out := self._asked - self.clips:
            return [
                f"The face results for {self.condition} leave out {left_out:,} clips. A clip "
                f"needs {needed}."
            ]
        return []

    def _change(self, group: Group, changes: pd.DataFrame, without_face: float) -> FaceChange:
        estimate = table_mean(changes[[*group.members]].to_numpy())
        return FaceChange(
            condition=self.condition,
            attributes=group.attributes,
            group=group.name,
            people=len(group.members),
            clips=self.clips,
            without_face=without_face,
            with_face=None if estimate.value is None else without_face + estimate.value,
            change=estimate.value,
            ci=estimate.interval(floor=POINTS),
            reason=_ONE_PERSON if len(group.members) < 2 else estimate.reason,
        )
