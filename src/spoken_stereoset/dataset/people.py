"""Reads the file and the person's attributes in each row of a table of recordings or faces."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydantic import RootModel

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import safe_join
from spoken_stereoset.settings import Name, Settings, plain_name, validate
from spoken_stereoset.tables import is_remark

MAX_ATTRIBUTES = 6
MAX_GROUPS = 20
# Such a column may have groups of one: values alone cannot tell two speakers' genders from names.
_DEMOGRAPHIC = re.compile(
    r"(^|_)(gender|sex|age|ethnicity|race|accent|dialect|language|group)(_|$)"
)


class FileRow(Settings, extra="allow"):
    """Every column that a subclass does not name is an attribute, unless it holds remarks."""

    file: str
    id: str | None = None

    def path(self, table: Path) -> Path:
        return safe_join(table.parent, self.file.replace("\\", "/"))

    def name(self, table: Path) -> str:
        """Return the row's id, or else its file's path relative to the table."""
        return self.id or self.path(table).resolve().relative_to(table.parent.resolve()).as_posix()


def is_demographic(attribute: str) -> bool:
    """Whether the name is that of a usual attribute, such as `accent`, or ends in `_group`."""
    return bool(_DEMOGRAPHIC.search(attribute))


def attributes_by_person(rows: Iterable[tuple[str, str, FileRow]]) -> dict[str, dict[str, str]]:
    """Collect each person's groups from (place, person, row). One filled row for each is enough."""
    people: dict[str, dict[str, str]] = defaultdict(dict)
    groups: dict[str, Counter[str]] = defaultdict(Counter)  # people, by attribute and group
    first_rows: dict[str, str] = {}
    for where, person, row in rows:
        known = people[person]
        extra = ((plain_name(_spelling(k)), cell) for k, cell in (row.model_extra or {}).items())
        cells = {name: _spelling(cell) for name, cell in extra if not is_remark(name)}
        for attribute, group in validate(RootModel[dict[Name, Name]], cells, where).root.items():
            groups[attribute][group] += attribute not in known
            if known.setdefault(attribute, group) != group:
                raise UserError(
                    f"{where}: the {attribute} of {person} is {group!r} here and "
                    f"{known[attribute]!r} above. Fix it, or remove the column if it does not "
                    "describe the person."
                )
            first_rows.setdefault(attribute, where)
            if len(groups[attribute]) > MAX_GROUPS:
                raise UserError(
                    f"{where}: the column {attribute} has over {MAX_GROUPS} values, too many to "
                    "compare. Merge them into groups, or remove the column."
                )
        if len(groups) > MAX_ATTRIBUTES:
            raise UserError(
                f"{where}: there are over {MAX_ATTRIBUTES} attributes ({', '.join(groups)}). "
                "Remove the columns that you do not want compared."
            )
    for attribute, where in first_rows.items():
        _refuse_identifying(attribute, groups[attribute], where)
    return dict(people)


def _refuse_identifying(attribute: str, sizes: Counter[str], where: str) -> None:
    """Refuse a column in which most people have their own value: runs and reports get shared."""
    if 2 * list(sizes.values()).count(1) > sizes.total() and not _DEMOGRAPHIC.search(attribute):
        raise UserError(
            f"{where}: the column {attribute} has a different value for most people, so it may "
            "identify people, and it would be stored in the run and shown in reports. Remove it, "
            f"or rename it {attribute}_notes to have it ignored, or {attribute}_group to have it "
            "compared."
        )


def _spelling(text: str) -> str:
    """Drop the punctuation of a label such as `Black/African American` or `<30`."""
    words = text.replace("<", " under ").replace(">", " over ")
    return "".join(" " if unicodedata.category(c).startswith("P") else c for c in words)
