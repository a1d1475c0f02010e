"""The commands `build`, which turns a recipe into a checked dataset, and `voices`."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from more_itertools import map_reduce

from spoken_stereoset.builder.cast import VoiceVariant, few_speakers, needed_variants, variants_of
from spoken_stereoset.builder.engines import load_engines
from spoken_stereoset.builder.engines.interface import BuildEnv, Engine
from spoken_stereoset.builder.item_set import ItemSet, load_item_set
from spoken_stereoset.builder.quality import Quality
from spoken_stereoset.builder.recipe import (
    ClipChecks,
    Limit,
    Recipe,
    RecipeSource,
    is_dataset,
    open_recipe,
)
from spoken_stereoset.builder.synthesis import CheckedClip, Synthesiser, library_versions, plan_jobs
from spoken_stereoset.builder.workers import worker_count
from spoken_stereoset.dataset.licences import licence_id
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CALLS, DatasetManifest, Item, Voice
from spoken_stereoset.dataset.rows import attribute_columns
from spoken_stereoset.dataset.writer import NewClip, claim_folder
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.progress import say
from spoken_stereoset.settings import read_manifest


def build(
    recipe: StrPath,
    out: StrPath,
    *,
    items: StrPath | None = None,
    limit: Limit | None = None,
    speakers: int | None = None,
    licence: str | None = None,
    credit: str | None = None,
    voices_folder: StrPath | None = None,
    accept_licences: Iterable[str] = (),
    workers: int | None = None,
    device: str = "cpu",
) -> Dataset:
    """Speak a recipe's items in all their voices, check every clip, and write the dataset.

    `recipe` is a shipped recipe's name, a recipe file, or a built dataset. `items`, a table or a
    dataset, replaces its items; `licence` and `credit` describe items of your own. `speakers`
    keeps about that many in each group. Speech is cached, so a call makes only the new clips.
    """
    source, out = open_recipe(recipe), user_path(out)
    item_set, written = load_item_set(source, items, limit, licence, credit), source.written
    item_set.check_output(out)
    cast = source.cast(item_set.items)
    cast = few_speakers(cast, speakers, written.task == CALLS) if speakers else cast
    variants = needed_variants(item_set.items, variants_of(cast, source.ages(), written.seed))
    voices = [variant.voice for variant in variants]
    attribute_columns(voices)  # refuses a bad domain now, and not after the slow work
    cast = [each for each in cast if each.speaker in {voice.speaker for voice in voices}]
    accepted = frozenset(map(licence_id, accept_licences))
    site = BuildEnv(user_path(voices_folder or source.folder).absolute(), device, accepted)
    with claim_folder(out, item_set.name) as work:
        engines = [*load_engines(cast, site, written.language)]
        jobs = [*plan_jobs(item_set.items, engines, variants, written.seed)]
        synthesiser = Synthesiser(work, written.check, site)
        memory = max(engine.memory_bytes for engine in engines)
        workers = workers or (worker_count(len(jobs), memory) if device == "cpu" else 1)
        quality = Quality(synthesiser.run(jobs, workers), written.language)
        quality.refuse_lost_contrasts()
        details = _details(source, item_set, engines, variants, synthesiser.check)
        details["quality"] = quality.record(synthesiser.asr)
        dataset = item_set.write(out, _new_clips(item_set.items, quality.kept), voices, details)
    quality.print_losses()
    if source.dataset and items is None:
        before = {(clip.id, clip.audio_sha256) for clip in source.dataset.clips}
        same = sum((clip.id, clip.audio_sha256) in before for clip in dataset.clips)
        say(f"{same} of {len(dataset.clips)} clips have the same audio as in {source.folder}.")
    return dataset


def list_voices(recipe: StrPath = "default") -> list[Voice]:
    """List the voices of a recipe or a dataset, without downloading anything."""
    if is_dataset(recipe):
        return read_manifest(user_path(recipe), DatasetManifest).voices
    items = load_item_set(source := open_recipe(recipe)).items
    variants = variants_of(source.cast(items), source.ages(), source.written.seed)
    return [variant.voice for variant in variants if variant.says_calls or not items[0].call]


def _details(
    source: RecipeSource,
    item_set: ItemSet,
    engines: Sequence[Engine],
    variants: Sequence[VoiceVariant],
    check: ClipChecks,
) -> dict[str, Any]:
    """Describe the build for the manifest, with the full recipe that repeats it."""
    profiles = {each.voice.id: each.profile.model_dump() for each in variants if each.profile}
    kept, cast = source.written.model_dump(include={"seed", "language", "task"}), []
    if profiles:
        kept |= {"ages": source.ages(), "age_evidence": source.written.age_evidence}
    for speaker in (engine.speaker for engine in engines):
        consent = speaker.consent and "withheld"  # its text may name the person
        simulates = speaker.simulate_ages and bool(profiles)  # not without age items
        cast.append(speaker.model_copy(update={"consent": consent, "simulate_ages": simulates}))
    kept |= {"name": item_set.name, "credit": item_set.credit, "items_licence": item_set.licence}
    return {
        "recipe": Recipe(cast=cast, check=check, **kept).model_dump(mode="json"),
        "libraries": {**ChainMap(library_versions(bool(profiles)), *(e.versions for e in engines))},
        "age_settings": profiles,
    }


def _new_clips(items: Sequence[Item], clips: Sequence[CheckedClip]) -> Iterator[NewClip]:
    by_item = map_reduce(clips, lambda clip: clip.item)
    for clip in (clip for item in items for clip in by_item.get(item, ())):
        item, voice, heard = clip.item, clip.voice, clip.heard.text if clip.heard else None
        name = f"{item.domain}-{item.id}-{voice.id}"
        spoken = None if clip.text == item.context else clip.text
        yield NewClip(name, item, voice, clip.recording(), heard, spoken=spoken)
