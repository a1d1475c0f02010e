"""A cast: who speaks, through which engine, and at which simulated ages."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from posixpath import normpath
from typing import Annotated, Any

from more_itertools import interleave_longest, map_reduce
from pydantic import AfterValidator, model_validator

from spoken_stereoset.builder.ages import AgeProfile, AgeRanges
from spoken_stereoset.dataset.licences import licence_id
from spoken_stereoset.dataset.records import Item, Voice
from spoken_stereoset.errors import UserError
from spoken_stereoset.settings import Name, Sentence, Settings, plain_name, validate
from spoken_stereoset.tables import check_unknown_columns, read_table, require_new

AGE = "age"
GENDER = "gender"
_EXACT_AGE = re.compile(r"[\d.]+_?(?:y\w*)?|\d{4}_\d\d_\d\d.*")  # years, or a date of birth


def _relative(text: str) -> str:
    if PureWindowsPath(text).root:  # which knows the roots of both kinds of system
        raise ValueError(
            "an absolute path would be published with the dataset: "
            "write it relative to the voices folder (--voices-folder)"
        )
    return text.replace("\\", "/")


Licence = Annotated[Sentence, AfterValidator(licence_id)]
NameOrPath = Annotated[Sentence, AfterValidator(_relative)]


class Speaker(Settings):
    """A row of a cast. Any other column is a domain, and holds the speaker's group."""

    speaker: Name
    engine: Name
    voice: NameOrPath  # the engine's name for the voice, or a path in the voices folder
    model: NameOrPath | None = None  # a Hub id or ./folder, if not the engine's usual one
    revision: str | None = None
    sha256: str | None = None  # of the voice's files; a build fills it in, a rebuild verifies it
    licence: Licence | None = None
    label_source: Sentence = "stated in the cast"
    consent: Sentence | None = None
    simulate_ages: bool = False
    groups: dict[Name, Name] = {}

    @model_validator(mode="before")
    @classmethod
    def _gather_groups(cls, cells: Any) -> Any:
        if not isinstance(cells, dict) or "groups" in cells:
            return cells
        cells = dict(cells)
        groups = {name: cells.pop(name) for name in list(cells) if name not in cls.model_fields}
        if not groups:
            raise ValueError("the speaker is in no group: fill in a column such as gender")
        return cells | {"groups": groups}


@dataclass(frozen=True)
class VoiceVariant:
    """A speaker's unchanged voice, or that voice at a simulated age."""

    voice: Voice
    profile: AgeProfile | None
    domains: frozenset[str]  # those whose items it speaks
    says_calls: bool = True

    def speaks(self, item: Item) -> bool:
        """Whether the voice is in one of the item's groups. If the item names none, any is."""
        if item.call:
            return self.says_calls
        if item.domain not in self.domains:
            return False
        return not item.groups or self.voice.groups[item.domain] in item.groups


def few_speakers(cast: Sequence[Speaker], count: int) -> list[Speaker]:
    """Keep `count` speakers of each group, evenly over their other attributes.

    Those who simulate ages come first, since they serve more domains.
    """
    ranked = sorted(cast, key=lambda speaker: not speaker.simulate_ages)
    alike = map_reduce(ranked, lambda speaker: frozenset(speaker.groups.items())).values()
    kept, sizes = [], Counter[tuple[str, str]]()
    for speaker in interleave_longest(*alike):
        if any(sizes[group] < count for group in speaker.groups.items()):
            kept.append(speaker)
            sizes.update(speaker.groups.items())
    return [speaker for speaker in cast if speaker in kept]


class _CastRow(Settings, extra="allow"):
    speaker: str
    engine: str
    voice: str


def read_cast(path: Path, items: Sequence[Item]) -> list[Speaker]:
    """Read a cast. Attributes get published, so keep only gender, age, accent and the domains."""
    rows = {row.where: row.value.model_dump() for row in read_table(path, _CastRow)}
    domains = {GENDER, AGE, "accent", *(item.domain for item in items)}
    known = {*Speaker.model_fields, *domains} - {"groups"}
    header = dict.fromkeys((name for cells in rows.values() for name in cells), "")
    if header.pop("license", None) is not None:
        header["licence"] = ""
    check_unknown_columns([(str(path), header)], sorted(known))
    cast, groups = [], {group for item in items for group in item.groups}
    first_seen: dict[object, str] = {}
    for where, cells in rows.items():
        if "license" in cells:
            cells["licence"] = cells["license"]
        if _EXACT_AGE.fullmatch(age := plain_name(cells.get(AGE, ""))) and age not in groups:
            raise UserError(
                f"{where}: the exact age {cells[AGE]} would be published with the dataset. Write "
                "a group instead (child, young or elderly), or rename the column to notes."
            )
        cast.append(speaker := validate(Speaker, {k: cells[k] for k in cells if k in known}, where))
        # One voice under two names would count as two samples, and narrow every interval.
        voice = (speaker.engine, normpath(speaker.model or ""), normpath(speaker.voice))
        require_new(first_seen, where, speaker=speaker.speaker, voice=voice)
    return cast


def variants_of(speaker: Speaker, ages: Sequence[AgeRanges], seed: int) -> list[VoiceVariant]:
    """Return a speaker's unchanged voice and, with `simulate_ages`, one voice for each age.

    Only the simulated voices then speak age items, so processing artefacts do not reveal the age.
    The same holds for calls, which are compared on age too.
    """
    own = Voice(
        id=speaker.speaker,
        speaker=speaker.speaker,
        groups=speaker.groups,
        engine=speaker.engine,
        licence=speaker.licence,
        label_source=speaker.label_source,
    )
    if not speaker.simulate_ages:
        return [VoiceVariant(own, None, frozenset(speaker.groups))]
    profiles = [
        row.draw(seed, speaker.speaker) for row in ages if row.gender == speaker.groups.get(GENDER)
    ]
    if not profiles:
        genders = " or ".join(sorted({row.gender for row in ages}))
        raise UserError(
            f"The speaker {speaker.speaker!r} has simulate_ages, which needs the gender {genders}. "
            "Fill it in, or add their gender to the recipe's table of ages."
        )
    unchanged = [p.age for p in profiles if p == AgeProfile(age=p.age, gender=p.gender)]
    if (age := speaker.groups.get(AGE)) not in {None, *unchanged}:
        raise UserError(
            f"The speaker {speaker.speaker!r} has the age {age!r} and simulate_ages, which would "
            f"label their unchanged voice as {' or '.join(unchanged) or 'another age'}. Leave "
            "simulate_ages empty for this speaker."
        )
    simulated = [
        VoiceVariant(_aged(own, profile), profile, frozenset({AGE})) for profile in profiles
    ]
    unaged = VoiceVariant(own, None, frozenset(speaker.groups) - {AGE}, says_calls=False)
    return [unaged, *simulated]


def _aged(voice: Voice, profile: AgeProfile) -> Voice:
    return voice.model_copy(
        update={
            "id": f"{voice.id}-{profile.age}",
            "groups": voice.groups | {AGE: profile.age},
            "simulated": True,
            "label_source": f"age simulated with Praat; otherwise {voice.label_source}",
        }
    )
