"""Plans a build: who speaks which item, with which files, and the key of each clip."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from itertools import product

from spoken_stereoset.builder.cast import AGE, AgeProfile, Role, Speaker, roles_of
from spoken_stereoset.builder.engines import engine_of
from spoken_stereoset.builder.engines.interface import Engine, Site
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.files import file_digest, json_digest
from spoken_stereoset.progress import say

# Raise this when a change to the code changes any clip, so that no build mixes old and new.
_SOUND_VERSION = 1


@dataclass(frozen=True)
class Performer:
    """A speaker whose files have been found and pinned."""

    speaker: Speaker
    engine: Engine


@dataclass(frozen=True, eq=False)
class Line:
    """One item by one speaker. All its simulated ages are made from the same take."""

    item: Item
    performer: Performer
    roles: Sequence[Role]
    sound: str  # a digest of the seed, the voice's files and the text

    def key(self, role: Role, attempt: int) -> str:
        """A digest of all that decides one clip."""
        engine, profile = self.performer.engine, role.profile
        shared = library_versions(profile is not None)
        tools = [_SOUND_VERSION, engine.versions, engine.site.device, shared]
        return json_digest([self.sound, attempt, profile and profile.model_dump(), tools])


@cache
def library_versions(simulating: bool) -> dict[str, str]:
    """The libraries that touch a clip after its engine."""
    names = ["torch", "torchaudio", *(["praat-parselmouth"] if simulating else [])]
    with needs_extra("tts", "Simulating ages"):
        return {name: metadata.version(name) for name in names}


def cast_roles(
    items: Sequence[Item], cast: Sequence[Speaker], ages: Sequence[AgeProfile]
) -> dict[str, list[Role]]:
    """The roles that these items need, by speaker. Every group must have a voice."""
    wanted = {(item.domain, group): item for item in items for group in item.groups}
    offered: set[tuple[str, str]] = set()
    needed: dict[str, list[Role]] = {}
    for speaker in cast:
        for role in roles_of(speaker, ages):
            places = {(domain, role.voice.groups[domain]) for domain in role.domains}
            offered |= places
            if places & wanted.keys():
                needed.setdefault(speaker.speaker, []).append(role)
    for (domain, group), item in wanted.items():
        if (domain, group) not in offered:
            known = ", ".join(f"{domain} {group}" for domain, group in sorted(offered))
            raise UserError(
                f"The item {item.id!r} needs a voice whose {domain} is {group!r}, and the cast "
                f"has none. It has: {known or 'no group'}. Correct the item or the cast's column "
                f"{domain}, or add such a speaker."
            )
    _tell_idle_speakers(cast, needed, wanted.keys())
    return needed


def _tell_idle_speakers(
    cast: Sequence[Speaker], needed: Collection[str], wanted: Collection[tuple[str, str]]
) -> None:
    """A mistyped or empty group would otherwise cost a speaker without a word."""
    idle: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for speaker, domain in product(cast, sorted({domain for domain, _ in wanted})):
        group, is_aged = speaker.groups.get(domain), speaker.simulate_ages and domain == AGE
        has_stray_group = group and not is_aged and (domain, group) not in wanted
        if has_stray_group or speaker.speaker not in needed:
            idle[domain, group].append(speaker.speaker)
    for (domain, group), names in idle.items():
        why = f"none is for the group {group!r}" if group else f"their {domain} is empty"
        say(f"Left out of the {domain} items, as {why}: {', '.join(names)}.")


def engage(cast: Sequence[Speaker], site: Site) -> Iterator[Performer]:
    """Find each speaker's files, and pin them in the speaker's row."""
    digest_of = cache(file_digest)  # speakers share large models
    for speaker in cast:
        try:
            engine = engine_of(speaker)(speaker, site)
        except UserError as error:
            raise UserError(f"Speaker {speaker.speaker!r}: {error}") from error
        digests = {name: digest_of(path) for name, path in engine.files.items()}
        sha256 = json_digest(digests) if digests else None
        if speaker.sha256 not in {None, sha256}:
            raise UserError(
                f"Speaker {speaker.speaker!r}: the voice's files differ from those that the "
                f"recipe pins. Restore them: {', '.join(map(str, engine.files.values()))}"
            )
        pins = {"model": engine.model, "revision": engine.revision, "sha256": sha256}
        yield Performer(speaker.model_copy(update=pins), engine)


def plan_lines(
    items: Sequence[Item], performers: Sequence[Performer], roles: dict[str, list[Role]], seed: int
) -> list[Line]:
    """Every line, speaker by speaker, so that a worker loads each model once."""
    return [
        line
        for performer in performers
        for line in _lines(items, performer, roles[performer.speaker.speaker], seed)
    ]


def _lines(
    items: Sequence[Item], performer: Performer, roles: Sequence[Role], seed: int
) -> Iterator[Line]:
    speaker, engine = performer.speaker, performer.engine
    voice = [speaker.engine, speaker.voice, speaker.sha256]
    for item in items:
        speaking = [
            role
            for role in roles
            if item.domain in role.domains and role.voice.groups[item.domain] in item.groups
        ]
        if speaking:
            sound = json_digest([seed, voice, engine.fingerprint(item)])
            yield Line(item, performer, speaking, sound)
