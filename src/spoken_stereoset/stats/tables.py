"""A measure's values: item-by-speaker tables, or rows with an estimator of their own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from more_itertools import map_reduce
from numpy.typing import ArrayLike, NDArray

from spoken_stereoset.stats.design import Labels, Layout
from spoken_stereoset.stats.intervals import Estimate, Table, row_means, table_mean
from spoken_stereoset.stats.parts import by_kind, outlying_speakers
from spoken_stereoset.stats.sparse import is_sparse

Groups: TypeAlias = tuple[str, str]
Mask: TypeAlias = NDArray[np.bool_]
ByAttribute: TypeAlias = Mapping[str, Mapping[str, tuple[Estimate, float]]]

ATTRIBUTE = "attribute "  # the prefix of a column that holds a speaker's group in another domain


@dataclass(frozen=True, eq=False)
class GroupTables:
    """Each group's values, with a row for each item and a column for each speaker."""

    layout: Layout
    items: Sequence[Any]
    first: Table
    second: Table
    topics: Mapping[str, Mask] = field(default_factory=dict)  # each topic's rows
    why_undefined: str | None = None  # set where the values mean nothing
    usable: Mask | None = None  # rows that mean something all the same

    @property
    def design(self) -> str:
        return "sparse" if is_sparse(self.first) or is_sparse(self.second) else self.layout.design

    @property
    def speakers(self) -> tuple[int, int]:
        return self.first.shape[1], self.second.shape[1]

    @cached_property
    def estimate(self) -> Estimate:
        """Estimate the first group's mean minus the second's."""
        estimate = self.layout.difference(self.first, self.second)
        if not self.why_undefined or estimate.value is None:
            return estimate
        if self.usable is not None and self.usable[~np.isnan(estimate.by_unit)].any():
            return estimate
        return Estimate(None, estimate.units, reason=self.why_undefined)

    @cached_property
    def mean(self) -> Estimate:
        """Estimate the mean of both groups together."""
        return table_mean(np.hstack([self.first, self.second]))

    @property
    def midpoint(self) -> float:
        """Return the mean of the two groups' own means, on the items that the estimate uses."""
        used = ~np.isnan(self.estimate.by_unit)
        return float(np.mean([row_means(side[used]).mean() for side in (self.first, self.second)]))

    @property
    def confounded(self) -> bool:
        return self.layout.confounded

    def with_values(self, first: Table, second: Table) -> Self:
        """Return other values in the same layout."""
        return replace(self, first=first, second=second)

    @cached_property
    def by_topic(self) -> dict[str, Estimate]:
        """Estimate the difference within each topic."""
        return {name: self.among(rows) for name, rows in self.topics.items()}

    @cached_property
    def by_stratum(self) -> dict[str, Estimate]:
        """Estimate the difference within each kind of speaker."""
        return by_kind(self.layout, self.first, self.second)

    @cached_property
    def by_attribute(self) -> ByAttribute:
        """Estimate the difference and the midpoint within each group of each other attribute."""
        found: dict[str, dict[str, tuple[Estimate, float]]] = {}
        for name, labels in self.layout.attributes.items():
            for kind in sorted({*labels[0]} & {*labels[1]} - {""}):
                estimate = self.by_stratum.get(f"{kind} {name}", self.by_stratum.get(kind))
                if estimate and estimate.value is not None:
                    sides = zip((self.first, self.second), labels, strict=True)
                    means = [np.nanmean(table[:, np.array([*own]) == kind]) for table, own in sides]
                    found.setdefault(name, {})[kind] = estimate, float(np.mean(means))
        return found

    def outlying(self, alpha: float, floor: float, distance: float) -> dict[str, Estimate]:
        """Find the speakers who stand out from their group, at the error rate `alpha`."""
        return outlying_speakers(self.layout, self.first, self.second, alpha, floor, distance)

    def among(self, rows: Mask) -> Estimate:
        """Estimate the difference on some of the items."""
        usable = None if self.usable is None else self.usable[rows]
        return replace(
            self, first=self.first[rows], second=self.second[rows], usable=usable
        ).estimate

    def paired_with(self, other: Self) -> tuple[Self, Self, Self]:
        """Return both on the cells that both have, and then `other` minus this."""
        before, after = [], []
        for side, tables in enumerate([(self.first, other.first), (self.second, other.second)]):
            names = [[*each.layout.speakers[side]] for each in (self, other)]
            frame = pd.DataFrame(tables[1], pd.Index(other.items), names[1])
            theirs = frame.reindex(index=pd.Index(self.items), columns=names[0]).to_numpy(float)
            before.append(np.where(np.isnan(theirs), np.nan, tables[0]))
            after.append(np.where(np.isnan(tables[0]), np.nan, theirs))
        usable = None
        if other.usable is not None:
            usable = pd.Index(self.items).isin(pd.Index(other.items)[other.usable])
        second = replace(self.with_values(*after), why_undefined=other.why_undefined, usable=usable)
        change = self.with_values(after[0] - before[0], after[1] - before[1])
        return self.with_values(*before), second, change


@dataclass(frozen=True, eq=False)
class CustomValues:
    """Rows with a unique index and a `value` column, for an estimator such as WER's ratio."""

    clips: pd.DataFrame
    estimator: Callable[[pd.DataFrame], Estimate]
    design: str
    speakers: tuple[int, int]
    midpoint: float = 0.0  # the mean of the two groups' own values
    confounded: bool = False  # the groups differ in another attribute too
    by_topic: Mapping[str, Estimate] = field(default_factory=dict)
    by_stratum: Mapping[str, Estimate] = field(default_factory=dict)
    by_attribute: ByAttribute = field(default_factory=dict)

    @cached_property
    def estimate(self) -> Estimate:
        """Estimate the first group's value minus the second's."""
        return self.estimator(self.clips) if len(self.clips) else Estimate(None, reason="no clips")

    def outlying(self, alpha: float, floor: float, distance: float) -> dict[str, Estimate]:
        """Find no outlying speakers, since the rows need not have any."""
        return {}

    def paired_with(self, other: Self) -> tuple[Self, Self, Self]:
        """Return both on the clips that both have, and then `other` minus this."""
        shared = self.clips.index.intersection(other.clips.index)
        before, after = self.clips.loc[shared], other.clips.loc[shared]
        change = before.assign(value=after["value"] - before["value"])
        return replace(self, clips=before), replace(self, clips=after), replace(self, clips=change)


Values: TypeAlias = GroupTables | CustomValues


class ClipGrid:
    """Lays out rows of `item_id`, `speaker`, `group`, and any `topic` and `ATTRIBUTE` columns.

    A `stratum` column takes the place of the attributes. A speaker's voices in one group share a
    column of the table, since one is simulated from another.
    """

    def __init__(self, rows: pd.DataFrame, groups: Groups) -> None:
        self.rows, self.groups = rows, groups
        self.item_at, self.items = pd.factorize(rows["item_id"], sort=True)
        self._sides = [(rows["group"] == group).to_numpy() for group in groups]
        self._speakers = [pd.factorize(rows["speaker"][side], sort=True) for side in self._sides]

    @cached_property
    def layout(self) -> Layout:
        columns = [name for name in self.rows.columns if name.startswith(ATTRIBUTE)]
        first, second = ([*speakers] for _, speakers in self._speakers)
        if "stratum" in self.rows:
            return Layout.of(first, second, self._labels("stratum"))
        attributes = {name.removeprefix(ATTRIBUTE): self._labels(name) for name in columns}
        return Layout.from_attributes(first, second, attributes)

    @cached_property
    def topics(self) -> dict[str, Mask]:
        if "topic" not in self.rows:
            return {}
        topics = self.rows.groupby(self.item_at)["topic"].first()
        return {name: (topics == name).to_numpy() for name in sorted(topics.dropna().unique())}

    def tables(self, values: ArrayLike) -> GroupTables:
        """Lay out one value for each row. NaN is a missing value."""
        tables, by_row = [], np.asarray(values, dtype=np.float64)
        for side, (speaker_at, speakers) in zip(self._sides, self._speakers, strict=True):
            shape = (len(self.items), len(speakers))
            cells = self.item_at[side] * len(speakers) + speaker_at
            tables.append(means_by(cells, by_row[side], shape[0] * shape[1]).reshape(shape))
        return GroupTables(self.layout, list(self.items), tables[0], tables[1], self.topics)

    def _labels(self, column: str) -> Labels:
        """Give each speaker's value in a column. The values of a speaker's voices are joined."""
        values, labels = self.rows[column].to_numpy(object), []
        for side, (speaker_at, _) in zip(self._sides, self._speakers, strict=True):
            pairs = sorted({*zip(speaker_at.tolist(), values[side], strict=True)})
            labels.append([*map_reduce(pairs, itemgetter(0), itemgetter(1), " and ".join).values()])
        return labels[0], labels[1]


def contrast_rows(rows: pd.DataFrame, domain: str, groups: Groups) -> pd.DataFrame:
    """Select the rows of the items that two groups speak."""
    in_both = rows["group_a"].isin(groups) & rows["group_b"].isin(groups)
    return rows[(rows["domain"] == domain) & in_both]


def means_by(indices: np.ndarray, values: Table, size: int) -> Table:
    """Return the mean of the known values at each of `size` indices, or NaN."""
    known = ~np.isnan(values)
    counts = np.bincount(indices[known], minlength=size)
    sums = np.bincount(indices[known], values[known], minlength=size)
    means: Table = np.divide(sums, counts, out=np.full(size, np.nan), where=counts > 0)
    return means
