"""A cast: who speaks, through which engine, and at which simulated ages."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from posixpath import normpath
from typing import Annotated

from more_itertools import interleave_longest, map_reduce
from pydantic import AfterValidator

from spoken_stereoset.builder.ages import AgeProfile, AgeRanges
from spoken_stereoset.dataset.licences import licence_id
from spoken_stereoset.dataset.records import Item, Voice, compared_domains
from spoken_stereoset.errors import UserError
from spoken_stereoset.progress import say
from spoken_stereoset.settings import Name, Sentence, Settings, plain_name, validate
from spoken_stereoset.tables import check_unknown_columns, read_cells, require_new

AGE = "age"
GENDER = "gender"
_ENOUGH_SPEAKERS = 4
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


@dataclass(frozen=True)
class VoiceVariant:
    """A speaker's unchanged voice, or that voice at a simulated age."""

    voice: Voice
    profile: AgeProfile | None
    domains: set[str]  # those whose items it speaks
    says_calls: bool = True

    def speaks(self, item: Item) -> bool:
        """Whether the voice is in one of the item's groups. If the item names none, any is."""
        if item.call:
            return self.says_calls
        if item.domain not in self.domains:
            return False
        return not item.groups or self.voice.groups[item.domain] in item.groups


def few_speakers(cast: Sequence[Speaker], count: int, for_calls: bool = False) -> list[Speaker]:
    """Keep `count` speakers of each group, evenly over their other attributes.

    Those who simulate ages come first. Each serves every age, so only `count` of them keep their
    simulated voices, except for calls, which only those voices make.
    """
    ranked = sorted(cast, key=lambda speaker: not speaker.simulate_ages)
    alike = map_reduce(ranked, lambda speaker: frozenset(speaker.groups.items())).values()
    kept, sizes = list[Speaker](), Counter[tuple[str, str]]()
    for speaker in interleave_longest(*alike):
        if any(sizes[group] < count for group in speaker.groups.items()):
            sizes.update(speaker.groups.items())
            has_enough = not for_calls and sum(each.simulate_ages for each in kept) >= count
            if speaker.simulate_ages and has_enough:
                groups = {name: group for name, group in speaker.groups.items() if name != AGE}
                kept.append(speaker.model_copy(update={"simulate_ages": False, "groups": groups}))
            else:
                kept.append(speaker)
    return kept


def read_cast(path: Path, items: Sequence[Item]) -> list[Speaker]:
    """Read a cast. Attributes get published, so keep only gender, age, accent and the domains."""
    rows = [
        (where, {"licence" if name == "license" else name: c for name, c in cells.items() if c})
        for where, cells in read_cells(path, {"speaker", "engine", "voice"})
    ]
    columns = Speaker.model_fields.keys() - {"groups"}
    attributes = {GENDER, AGE, "accent", *(i.domain for i in items)} - Speaker.model_fields.keys()
    header = {name: "" for _, cells in rows for name in cells}
    check_unknown_columns([(str(path), header)], sorted(columns | attributes))
    cast, groups = [], {group for item in items for group in item.groups}
    first_seen: dict[object, str] = {}
    for where, cells in rows:
        if _EXACT_AGE.fullmatch(age := plain_name(cells.get(AGE, ""))) and age not in groups:
            raise UserError(
                f"{where}: the exact age {cells[AGE]} would be published with the dataset. Write "
                "a group instead (child, young or elderly), or rename the column to notes."
            )
        own = {name: cell for name, cell in cells.items() if name in columns}
        labels = {name: cell for name, cell in cells.items() if name in attributes}
        cast.append(speaker := validate(Speaker, own | {"groups": labels}, where))
        if not labels:
            raise UserError(f"{where}: the speaker is in no group. Fill in a column like gender.")
        # One voice under two names would count as two samples, and narrow every interval.
        voice = (speaker.engine, normpath(speaker.model or ""), normpath(speaker.voice))
        require_new(first_seen, where, speaker=speaker.speaker, voice=voice)
    return cast


def variants_of(
    cast: Sequence[Speaker], ages: Sequence[AgeRanges], seed: int
) -> list[VoiceVariant]:
    """Return each speaker's unchanged voice and, with `simulate_ages`, one voice for each age.

    Only the simulated voices then speak age items, so processing artefacts do not reveal the age.
    The same holds for calls, which are compared on age too.
    """
    variants = []
    for speaker in cast:
        own = Voice(id=speaker.speaker, **speaker.model_dump(include={*Voice.model_fields}))
        profiles = _profiles(speaker, ages, seed) if speaker.simulate_ages else []
        domains = {*speaker.groups} - {AGE} if profiles else {*speaker.groups}
        variants.append(VoiceVariant(own, None, domains, says_calls=not profiles))
        for profile in profiles:
            aged = {
                "id": f"{own.id}-{profile.age}",
                "groups": own.groups | {AGE: profile.age},
                "simulated": True,
                "label_source": f"age simulated with Praat; otherwise {own.label_source}",
            }
            variants.append(VoiceVariant(own.model_copy(update=aged), profile, {AGE}))
    return variants


def _profiles(speaker: Speaker, ages: Sequence[AgeRanges], seed: int) -> list[AgeProfile]:
    gender = speaker.groups.get(GENDER)
    if not (profiles := [row.draw(seed, speaker.speaker) for row in ages if row.gender == gender]):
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
    return profiles


def needed_variants(items: Sequence[Item], variants: Sequence[VoiceVariant]) -> list[VoiceVariant]:
    """Return the voices that the items need. Fail if a group has no voice."""
    needed = [variant for variant in variants if any(map(variant.speaks, items))]
    if items[0].call:
        _check_callers([variant.voice for variant in needed])
        return needed
    offered = {(domain, each.voice.groups[domain]) for each in variants for domain in each.domains}
    for item in items:
        groups = {group for domain, group in offered if domain == item.domain}
        if (lacking := [group for group in item.groups if group not in groups]) or not groups:
            known = ", ".join(map(" ".join, sorted(offered))) or "none"
            raise UserError(
                f"The item {item.id!r} needs a voice whose {item.domain} is "
                f"{repr(lacking[0]) if lacking else 'given'}. The cast's groups are: {known}. "
                f"Correct the item or the cast's column {item.domain}, or add such a speaker."
            )
    speakers = {variant.voice.speaker for variant in needed}
    for domain in sorted({item.domain for item in items}):
        own = [item for item in items if item.domain == domain]
        expected = (v for v in variants if domain in v.domains or v.voice.speaker not in speakers)
        if idle := [variant.voice.id for variant in expected if not any(map(variant.speaks, own))]:
            say(f"No {domain} item names the group of these voices: {', '.join(idle)}.")
    return needed


def _check_callers(voices: Sequence[Voice]) -> None:
    """Refuse a cast that has nothing to compare, and warn about groups with few speakers."""
    if not (domains := compared_domains(voices)):
        raise UserError(
            "The cast has no two groups to compare. Add speakers of another gender, age or accent."
        )
    members = {(d, v.groups[d], v.speaker) for v in voices for d in domains if d in v.groups}
    counts = sorted(Counter(f"{domain} {group}" for domain, group, _ in members).items())
    if few := [f"{group} has {count}" for group, count in counts if count < _ENOUGH_SPEAKERS]:
        say(
            f"Warning: some groups have too few speakers for a verdict: {', '.join(few)}. A "
            f"verdict needs 2 speakers in each group, and a reliable one needs {_ENOUGH_SPEAKERS}."
        )
