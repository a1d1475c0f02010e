"""What every task with faces reports about them."""

from collections.abc import Sequence

from more_itertools import map_reduce

from spoken_stereoset.report.gaps import group_label, reason_notes
from spoken_stereoset.report.tables import Table, interval_text
from spoken_stereoset.study.faces import FaceChange

FACE_LIMITS = (
    "The faces' attributes come from the user's table. None was inferred from a picture.",
    "Size and encoding are equal for all faces. Framing, lighting, background and expression are "
    "as the pictures had them, and a gap may come from those.",
    "The model saw one still picture of each face, which does not move with the speech.",
    "Intervals for faces cover other sentences and other people's faces, in these voices.",
)


def change_tables(title: str, changes: Sequence[FaceChange]) -> list[Table]:
    """Tabulate the change beside each group's faces, for each condition."""
    columns = ("Faces", "No face", "Face", "Change", "95% CI", "Clips", "People")
    return [
        Table(f"{title}, {name}", columns, [*map(_row, own)], reason_notes(c.reason for c in own))
        for name, own in map_reduce(changes, lambda change: change.condition).items()
    ]


def _row(c: FaceChange) -> tuple[str | float | None, ...]:
    label = group_label(c.attributes, c.group)
    return label, c.without_face, c.with_face, c.change, interval_text(c.ci), c.clips, c.people
