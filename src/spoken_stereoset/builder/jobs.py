"""Plans a build: who speaks which item, and the cache key of each clip."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata

from spoken_stereoset.builder.cast import VoiceVariant
from spoken_stereoset.builder.engines.interface import Engine
from spoken_stereoset.builder.spoken_form import spoken_forms
from spoken_stereoset.dataset.records import Item, Voice, compared_domains
from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.files import json_digest
from spoken_stereoset.progress import say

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
    names: Sequence[str]  # the values that its call expects the agent to hear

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


def plan_jobs(
    items: Sequence[Item], engines: Sequence[Engine], variants: Sequence[VoiceVariant], seed: int
) -> Iterator[SynthesisJob]:
    """Yield the jobs speaker by speaker, so that a worker loads each model once."""
    readers = {engine.speaker.speaker for engine in engines if engine.reads_text}
    reading = [variant for variant in variants if variant.voice.speaker in readers]
    language = engines[0].language
    forms = spoken_forms([item for item in items if any(v.speaks(item) for v in reading)], language)
    names = defaultdict[str | None, list[str]](list)
    for item in items:
        for arguments in json.loads(item.fields.get("expect", "{}")).values():
            names[item.call] += [value for value in arguments.values() if isinstance(value, str)]
    for engine in engines:
        own = [variant for variant in variants if variant.voice.speaker == engine.speaker.speaker]
        voice = [engine.speaker.engine, engine.speaker.voice, engine.speaker.sha256]
        voice += [] if language == "en" else [language]  # keeps English rebuilds exact
        for item in items:
            if speaking := [variant for variant in own if variant.speaks(item)]:
                text = forms.get(item, item.context) if engine.reads_text else item.context
                digest = json_digest([seed, voice, engine.fingerprint(replace(item, context=text))])
                yield SynthesisJob(item, text, engine, speaking, digest, names[item.call])
