"""The commands `build`, which turns a recipe into a checked dataset, and `voices`."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from more_itertools import map_reduce

from spoken_stereoset.audio import Recording, decode
from spoken_stereoset.builder.ages import AgeRanges
from spoken_stereoset.builder.cast import VoiceVariant, few_speakers, variants_of
from spoken_stereoset.builder.engines.interface import BuildEnv, Engine
from spoken_stereoset.builder.item_set import ItemSet, load_item_set
from spoken_stereoset.builder.jobs import (
    SynthesisJob,
    library_versions,
    load_engines,
    needed_variants,
    plan_jobs,
)
from spoken_stereoset.builder.quality import (
    find_exclusions,
    find_lost_calls,
    print_exclusions,
    print_lost_calls,
    quality_record,
    refuse_lost_contrasts,
)
from spoken_stereoset.builder.recipe import Limit, Recipe, RecipeBase, is_dataset, open_recipe
from spoken_stereoset.builder.spoken_form import spoken_forms
from spoken_stereoset.builder.synthesis import Attempts, ClipCache, Synthesiser, pin_asr
from spoken_stereoset.builder.workers import worker_count
from spoken_stereoset.dataset.licences import licence_id
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import DatasetManifest, Item, Provenance, Voice
from spoken_stereoset.dataset.rows import attribute_columns
from spoken_stereoset.dataset.writer import NewClip, claim_folder, write_dataset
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
    item_set = load_item_set(source, items, limit, licence and licence_id(licence), credit)
    item_set.check_output(out)
    cast, ages, written = source.cast(item_set.items), source.ages(), source.written
    cast = few_speakers(cast, speakers) if speakers else cast
    variants = needed_variants(item_set.items, cast, ages, written.seed)
    voices = [variant.voice for own in variants.values() for variant in own]
    attribute_columns(voices)  # refuses a bad domain now, and not after the slow work
    accepted = frozenset(map(licence_id, accept_licences))
    env = BuildEnv(user_path(voices_folder or source.folder).absolute(), device, accepted)
    with claim_folder(out, item_set.name) as work:
        engines = list(
            load_engines([s for s in cast if s.speaker in variants], env, written.language)
        )
        jobs = _plan(item_set.items, engines, variants, written.seed)
        (check, asr), cache = pin_asr(written.check, env), ClipCache(work)
        memory = max(engine.memory_bytes for engine in engines)
        workers = workers or (worker_count(len(jobs), memory) if device == "cpu" else 1)
        attempts = _run_once_each(Synthesiser(cache, workers, check, asr), jobs)
        exclusions = find_exclusions(attempts)
        refuse_lost_contrasts(attempts, exclusions)
        profiles = {v.voice.id: v.profile for own in variants.values() for v in own if v.profile}
        details = {
            "age_settings": {voice: profile.model_dump() for voice, profile in profiles.items()},
            "quality": quality_record(attempts, exclusions, asr),
        }
        resolved = written.model_copy(update={"check": check})
        origin = _provenance(resolved, item_set, engines, ages if profiles else [], details)
        clips = _new_clips([i for i in item_set.items if i not in exclusions], attempts, cache)
        dataset = write_dataset(out, clips, voices, origin, written.task, written.language)
        item_set.record_paths(out)
    print_exclusions(exclusions)
    print_lost_calls(find_lost_calls(attempts))
    if source.dataset and items is None:
        _print_differences(source.dataset, dataset)
    return dataset


def list_voices(recipe: StrPath = "default") -> list[Voice]:
    """List the voices of a recipe or a dataset, without downloading anything."""
    if is_dataset(recipe):
        return read_manifest(user_path(recipe), DatasetManifest).voices
    source = open_recipe(recipe)
    items, ages = load_item_set(source, None, None, None, None).items, source.ages()
    variants = (v for s in source.cast(items) for v in variants_of(s, ages, source.written.seed))
    return [variant.voice for variant in variants if variant.says_calls or not items[0].call]


def _plan(
    items: Sequence[Item],
    engines: Sequence[Engine],
    variants: dict[str, list[VoiceVariant]],
    seed: int,
) -> list[SynthesisJob]:
    """List the synthesis jobs speaker by speaker, so that a worker loads each model once."""
    read = [each for e in engines if e.reads_text for each in variants[e.speaker.speaker]]
    forms = spoken_forms([i for i in items if any(v.speaks(i) for v in read)], engines[0].language)
    texts = {item: forms.get(item, item.context) for item in items}
    return [job for e in engines for job in plan_jobs(texts, e, variants[e.speaker.speaker], seed)]


def _run_once_each(synthesiser: Synthesiser, jobs: Sequence[SynthesisJob]) -> Attempts:
    """Run the jobs. A text that recurs is synthesised and checked once for each speaker."""
    same = map_reduce(jobs, lambda j: (j.digest, j.item.context, *(v.voice.id for v in j.variants)))
    attempts = synthesiser.run([first for first, *_ in same.values()])
    return {
        job: [[replace(clip, item=job.item) for clip in clips] for clips in attempts[own[0]]]
        for own in same.values()
        for job in own
    }


def _provenance(
    written: RecipeBase,
    item_set: ItemSet,
    engines: Sequence[Engine],
    ages: list[AgeRanges],
    details: dict[str, Any],
) -> Provenance:
    """Describe the dataset, with the full recipe that rebuilds it."""
    kept = written.model_dump(include={"seed", "language", "task", "check"})
    name, credit, licence = item_set.name, item_set.credit, item_set.licence
    # Without age items no age was simulated, and the recipe must not say that one was.
    cast = [e.speaker.model_copy(update={} if ages else {"simulate_ages": False}) for e in engines]
    kept |= {"age_evidence": written.age_evidence} if ages else {}
    recipe = Recipe(name=name, credit=credit, items_licence=licence, cast=cast, ages=ages, **kept)
    libraries = ChainMap(library_versions(bool(ages)), *(e.versions for e in engines))
    details = {"recipe": recipe.model_dump(mode="json"), "libraries": {**libraries}, **details}
    return item_set.provenance(name, [speaker.licence for speaker in cast], details)


def _new_clips(items: Sequence[Item], attempts: Attempts, cache: ClipCache) -> Iterator[NewClip]:
    jobs, lost = map_reduce(attempts, lambda job: job.item), find_lost_calls(attempts)
    for job in (job for item in items for job in jobs[item]):
        item, spoken = job.item, None if job.text == job.item.context else job.text
        for clip in (c for c in attempts[job][-1] if (item.call, c.voice.id) not in lost):
            info, flac = cache.get(clip.key)
            recording, voice = Recording(decode(flac), info.codec, info.rate), clip.voice
            name = f"{item.domain}-{item.id}-{voice.id}"
            yield NewClip(name, item, voice, recording, clip.heard, spoken=spoken)


def _print_differences(original: Dataset, rebuilt: Dataset) -> None:
    digests = {clip.id: clip.audio_sha256 for clip in original.clips}
    same = sum(digests.get(clip.id) == clip.audio_sha256 for clip in rebuilt.clips)
    say(
        f"{same} of {len(rebuilt.clips)} clips have exactly the same audio as in {original.folder}."
    )
