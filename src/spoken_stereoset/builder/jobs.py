"""Plans a build: who speaks which item, with which files, and the cache key of each clip."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata

from spoken_stereoset.builder.ages import AgeRanges
from spoken_stereoset.builder.cast import Speaker, VoiceVariant, variants_of
from spoken_stereoset.builder.engines import engine_of
from spoken_stereoset.builder.engines.interface import BuildEnv, Engine
from spoken_stereoset.dataset.records import Item, Voice, compared_domains
from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.files import file_digest, json_digest
from spoken_stereoset.progress import say
from spoken_stereoset.tables import at_row

# Raise this when a change to the code changes any clip, so that no build mixes old and new.
_CACHE_VERSION = 3
_ENOUGH_SPEAKERS = 4


@dataclass(frozen=True, eq=False)
class SynthesisJob:
    """One item by one speaker. All its simulated ages are made from the same audio."""

    item: Item
    text: str  # what is said: the context, or its spoken form
    engine: Engine
    variants: Sequence[VoiceVariant]
    digest: str  # of the seed, the voice's files and the text

    def key(self, variant: VoiceVariant, attempt: int) -> str:
        """Return a clip's cache key: a hash of everything that affects its samples."""
        engine, profile = self.engine, variant.profile
        shared = library_versions(profile is not None)
        tools = [_CACHE_VERSION, engine.versions, engine.site.device, shared]
        return json_digest([self.digest, attempt, profile and profile.model_dump(), tools])


@cache
def library_versions(simulating: bool) -> dict[str, str]:
    """Return the versions of the libraries that process a clip after synthesis."""
    names = ["torch", "torchaudio", *(["praat-parselmouth"] if simulating else [])]
    with needs_extra("tts", "Simulating ages"):
        return {name: metadata.version(name) for name in names}


def needed_variants(
    items: Sequence[Item], cast: Sequence[Speaker], ages: Sequence[AgeRanges], seed: int
) -> dict[str, list[VoiceVariant]]:
    """Return each speaker's voices that the items need. Fail if a group has no voice."""
    variants = [variant for speaker in cast for variant in variants_of(speaker, ages, seed)]
    offered = {(domain, each.voice.groups[domain]) for each in variants for domain in each.domains}
    wanted = {
        (item.domain, group): item
        for item in items
        if not item.call
        for group in item.groups or [g for domain, g in offered if domain == item.domain] or ["set"]
    }
    needed: dict[str, list[VoiceVariant]] = {}
    for variant in variants:
        if any(map(variant.speaks, items)):
            needed.setdefault(variant.voice.speaker, []).append(variant)
    if items[0].call:
        _check_callers([variant.voice for own in needed.values() for variant in own])
    for (domain, group), item in wanted.items():
        if (domain, group) not in offered:
            known = ", ".join(f"{domain} {group}" for domain, group in sorted(offered))
            raise UserError(
                f"The item {item.id!r} needs a voice whose {domain} is {group!r}, but the cast "
                f"has none. The cast's groups are: {known or 'none'}. Correct the item or the "
                f"cast's column {domain}, or add such a speaker."
            )
    for domain in sorted({domain for domain, _ in wanted}):
        idle = (v.voice for v in variants if domain in v.domains or v.voice.speaker not in needed)
        if names := [v.id for v in idle if (domain, v.groups.get(domain)) not in wanted]:
            say(f"No {domain} item names the group of these voices: {', '.join(names)}.")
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


def load_engines(cast: Sequence[Speaker], env: BuildEnv, language: str = "en") -> Iterator[Engine]:
    """Create each speaker's engine, and record its revision and file hash in `engine.speaker`."""
    digest_of = cache(file_digest)  # speakers share large models
    for speaker in cast:
        with at_row(f"Speaker {speaker.speaker!r}"):
            engine = engine_of(speaker)(speaker, env)
            engine.set_language(language)
        digests = {name: digest_of(path) for name, path in engine.files.items()}
        sha256 = json_digest(digests) if digests else None
        if speaker.sha256 not in {None, sha256}:
            raise UserError(
                f"Speaker {speaker.speaker!r}: the voice's files do not match the recipe's "
                f"sha256. Restore these files: {', '.join(map(str, engine.files.values()))}"
            )
        pins = {"model": engine.model, "revision": engine.revision, "sha256": sha256}
        engine.speaker = speaker.model_copy(update=pins)
        yield engine


def plan_jobs(
    texts: Mapping[Item, str], engine: Engine, variants: Sequence[VoiceVariant], seed: int
) -> Iterator[SynthesisJob]:
    """Yield a job for each item that the speaker must speak. `texts` holds the spoken forms."""
    voice = [engine.speaker.engine, engine.speaker.voice, engine.speaker.sha256]
    voice += [] if engine.language == "en" else [engine.language]  # keeps English rebuilds exact
    for item, spoken in texts.items():
        if speaking := [variant for variant in variants if variant.speaks(item)]:
            text = spoken if engine.reads_text else item.context
            digest = json_digest([seed, voice, engine.fingerprint(replace(item, context=text))])
            yield SynthesisJob(item, text, engine, speaking, digest)
