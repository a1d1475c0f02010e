"""`build speakers`: a dataset that pairs real speakers' recordings with written items."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from more_itertools import map_reduce, take
from pydantic import JsonValue

from spoken_stereoset.builder.carrier_audio import CarrierPicker, MatchedSet
from spoken_stereoset.builder.item_set import ItemSet, limited, load_item_set
from spoken_stereoset.builder.matching import MIN_SETS, commonest_groups, deal, draw_candidates
from spoken_stereoset.builder.recipe import Limit, RecipeBase, open_recipe
from spoken_stereoset.builder.speakers_record import REBUILD, Record, Sampling, read_record
from spoken_stereoset.dataset.corpora.corpus import Corpus, CorpusOptions
from spoken_stereoset.dataset.corpora.groups import Speakers, read_speakers
from spoken_stereoset.dataset.corpora.layouts import open_corpus
from spoken_stereoset.dataset.corpora.sample import pseudonymous_voices, report_unusable
from spoken_stereoset.dataset.items import describe_items
from spoken_stereoset.dataset.licences import licence_id
from spoken_stereoset.dataset.people import is_demographic
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import DatasetManifest, Item, Voice
from spoken_stereoset.dataset.writer import NewClip, claim_folder, write_dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, json_digest, seed_from, user_path, write_text
from spoken_stereoset.progress import say, slow_step
from spoken_stereoset.resources import shipped_files
from spoken_stereoset.text import primary_language

_CLIPS_A_GROUP = 2_400  # in each contrast, as with 100 speakers and 24 items each
_MIN_ITEMS_A_SPEAKER = 8


@dataclass(frozen=True)
class _Draw:
    """A contrast's items, and the speakers who were drawn for it."""

    domain: str
    groups: tuple[str, ...]
    items: Sequence[Item]
    matched: Sequence[str] = ()  # the attributes on which the groups are equal
    unmatched: Sequence[str] = ()
    sets: Sequence[MatchedSet] = ()

    def __str__(self) -> str:
        return f"{self.domain} ({' / '.join(self.groups)})" if self.groups else self.domain


def build_speakers(
    corpus: StrPath,
    out: StrPath,
    *,
    items: StrPath | None = None,
    limit: Limit | None = None,
    licence: str | None = None,
    credit: str | None = None,
    corpus_licence: str | None = None,
    corpus_credit: str | None = None,
    columns: Mapping[str, str] | None = None,
    subset: str | None = None,
    split: str | None = None,
    groups: StrPath | None = None,
    speakers: int = 100,
    items_per_speaker: int | None = None,
    seed: int = 0,
) -> Dataset:
    """Draw matched speakers from a corpus, share out the items, and write the dataset.

    `items` is a table, a dataset or a recipe such as `advice`, and `licence` and `credit` describe
    the items. `speakers` is the most to draw for each group. `columns` is as `--column`.
    """
    if speakers < MIN_SETS or (items_per_speaker is not None and items_per_speaker < 1):
        raise UserError(
            f"--speakers must be at least {MIN_SETS}, and --items-per-speaker at least 1."
        )
    (item_set, recipe), out = _items(items, licence, credit), user_path(out)
    item_set.check_output(out)
    options = CorpusOptions(columns or {}, subset, split, groups)
    source = open_corpus(corpus, options)
    _set_terms(source, corpus_licence, corpus_credit)
    sampling = Sampling(speakers=speakers, items_per_speaker=items_per_speaker, seed=seed)
    return _build(corpus, source, options, sampling, item_set, limit, recipe, out)


def rebuild_speakers(dataset: StrPath, corpus: StrPath, out: StrPath, **given: Any) -> Dataset:
    """Build a dataset of real speakers again, from its folder or manifest.json and the corpus.

    Give `columns`, `subset`, `split` or `groups` again if the manifest withholds them as private.
    """
    manifest, record, item_set = read_record(user_path(dataset))
    if wrong := sorted(given.keys() ^ {*record.withheld}):
        flag = "--" + wrong[0].replace("columns", "column").replace("_", "-")
        raise UserError(
            f"The manifest decides {flag}. Leave it out."
            if wrong[0] in given
            else f"The manifest withholds {flag} as private. Give it as in the first build."
        )
    item_set.check_output(out := user_path(out))
    with TemporaryDirectory() as scratch:
        rules = Path(scratch, "groups.jsonl")
        write_text(rules, "".join(f"{rule.model_dump_json()}\n" for rule in record.groups))
        stored = (record.columns, record.subset, record.split, rules if record.groups else None)
        options = replace(CorpusOptions(*stored), **given)
        source = open_corpus(corpus, options)
        source.licence, source.credit = record.corpus_licence, record.corpus_credit
        built = _build(corpus, source, options, record.sampling, item_set, None, manifest, out)
    if built.manifest.digest != manifest.digest:
        raise UserError(
            f"{out} now holds a dataset that differs from {dataset}. Check that {corpus} is the "
            "same release of the corpus, and use the release of spoken-stereoset that built it."
        )
    return built


def _build(
    corpus: StrPath,
    source: Corpus,
    options: CorpusOptions,
    sampling: Sampling,
    item_set: ItemSet,
    limit: Limit | None,
    recipe: RecipeBase | DatasetManifest,  # for its task and language
    out: Path,
) -> Dataset:
    # Only a dataset of the same name is replaced, so the name must tell corpora apart.
    place = str(path.resolve()) if (path := user_path(corpus)).exists() else source.name
    name = f"{source.name}-{json_digest([place, options.subset])[:8]}-{item_set.name}"
    seed, language = sampling.seed, recipe.language
    with claim_folder(out, name):
        known = read_speakers(source, options.groups)
        if source.language and primary_language(source.language) != primary_language(language):
            say(f"The corpus's language is {source.language}. The items are in {language}.")
        possible = _contrasts(known, item_set.items, limit)
        contrasts = _cast(source, known, possible, sampling.speakers, seed)
        drawn = (c.speaker for contrast in contrasts for own in contrast.sets for c in own[0])
        # Datasets get shared, so a column that served only for matching is not stored.
        known = known.with_only({"gender", "age", *(contrast.domain for contrast in contrasts)})
        voices = pseudonymous_voices(drawn, known, source, seed)
        hand = sampling.items_per_speaker
        clips = (clip for each in contrasts for clip in _clips(each, voices, hand, seed))
        used = [item for contrast in possible for item in contrast.items]
        details = {
            "corpus": _corpus_record(source, known, contrasts, seed),
            REBUILD: Record.of(source, options, sampling, item_set, used).model_dump(mode="json"),
        }
        origin = item_set.provenance(name, [source.licence], details)
        dataset = write_dataset(out, clips, [*voices.values()], origin, recipe.task, language)
        item_set.record_paths(out)
    return dataset


def _items(
    items: StrPath | None, licence: str | None, credit: str | None
) -> tuple[ItemSet, RecipeBase]:
    """Load the items, and the recipe that gives their task and language."""
    if items is None and (licence or credit):
        raise UserError(
            "--licence and --credit describe your own --items. For the corpus, use "
            "--corpus-licence and --corpus-credit."
        )
    items = items or "default"
    if items in shipped_files("build/recipes") or str(items).endswith((".yaml", ".yml")):
        source, own = open_recipe(items), None
    else:
        source, own = open_recipe("default"), user_path(items)
        source = replace(source, written=source.written.model_copy(update=describe_items(own)))
    return load_item_set(source, own, None, licence and licence_id(licence), credit), source.written


def _set_terms(corpus: Corpus, licence: str | None, credit: str | None) -> None:
    """Apply --corpus-licence and --corpus-credit. A corpus's stated licence cannot be changed."""
    if licence and corpus.licence in {None, "unknown", "other"}:
        corpus.licence = licence_id(licence)
    elif licence:
        say(f"Ignoring --corpus-licence, because the corpus states its licence: {corpus.licence}.")
    corpus.credit = credit or corpus.credit


def _contrasts(known: Speakers, items: Sequence[Item], limit: Limit | None) -> list[_Draw]:
    """Group the items by contrast, and drop the contrasts that have too few speakers."""
    groups, possible = {}, []
    for key, own in sorted(map_reduce(items, lambda item: item.contrast).items()):
        domain = key[0]
        groups[key] = key[1:] or commonest_groups(known, domain)
        counts = {group: len(known.eligible(domain, group)) for group in groups[key]}
        if len(counts) > 1 and min(counts.values()) >= MIN_SETS:
            possible += own
        else:
            listed = ", ".join(f"{count} {group}" for group, count in counts.items()) or "none"
            say(f"Left out {len(own)} {domain} items: too few speakers per group ({listed}).")
    minors = sum(("gender", speaker) in known.excluded for speaker in known.groups)
    if minors and any(item.domain == "gender" for item in items):
        say(f"{minors:,} speakers who may be under 18 are left out of gender contrasts.")
    if not possible:
        raise UserError(
            f"No contrast has {MIN_SETS} speakers in each group. Use --column to say which column "
            "holds the attribute, or --groups to map the corpus's labels to the items' groups."
        )
    kept = map_reduce(limited(possible, limit), lambda item: item.contrast)
    return [_Draw(key[0], groups[key], own) for key, own in kept.items()]


def _cast(
    corpus: Corpus, known: Speakers, contrasts: Sequence[_Draw], wanted: int, seed: int
) -> list[_Draw]:
    candidates = [
        draw_candidates(known, c.domain, c.groups, wanted, random.Random(seed_from(seed, str(c))))
        for c in contrasts
    ]
    picker = CarrierPicker(corpus.sample({s for own in candidates for s in own.speakers()}, seed))
    cast = []
    for contrast, own in zip(contrasts, candidates, strict=True):
        with slow_step(f"Choosing recordings for {contrast}"):
            sets = take(wanted, picker.sets(own))
        if len(sets) < MIN_SETS:
            say(f"Left out {contrast}: too few of its speakers have a usable recording.")
            continue
        matched_on = ", ".join(own.matched_on) or "nothing else"
        say(f"{contrast}: {len(sets)} speakers in each group, matched on {matched_on}.")
        if unmatched := ", ".join(own.not_matched_on):
            say(f"Too few speakers match on {unmatched}, so the groups may also differ in that.")
        cast.append(
            replace(contrast, matched=own.matched_on, unmatched=own.not_matched_on, sets=sets)
        )
    report_unusable(corpus, list(picker.problems.values()), len(cast))
    return cast


def _clips(
    contrast: _Draw, voices: Mapping[str, Voice], each: int | None, seed: int
) -> Iterator[NewClip]:
    """Give matched speakers the same items. Clips of one recording are adjacent, to save space."""
    sets, items = contrast.sets, contrast.items
    each = each or max(ceil(max(_CLIPS_A_GROUP, len(items)) / len(sets)), _MIN_ITEMS_A_SPEAKER)
    hands = deal(
        len(items), len(sets), each, random.Random(seed_from(seed, str(contrast), "items"))
    )
    for number, (matched, hand) in enumerate(zip(sets, hands, strict=True), 1):
        for turn, carriers in enumerate(matched):
            for carrier in carriers:
                voice, recording = voices[carrier.speaker], carrier.recording()
                for item in (items[index] for index in hand[turn :: len(matched)]):
                    # The set's number comes first, so that sorting aligns an item's groups.
                    name = f"{item.domain}-{item.id}-{number:04}-{voice.id}"
                    yield NewClip(name, item, voice, recording, carrier_text=carrier.text)


def _corpus_record(
    corpus: Corpus, known: Speakers, contrasts: Sequence[_Draw], seed: int
) -> dict[str, JsonValue]:
    def public_names(attributes: Sequence[str]) -> list[JsonValue]:
        """Hide the names of columns that are not stored: `diagnosis` says too much."""
        return [
            a if a in known.left_out or is_demographic(a) else "another column" for a in attributes
        ]

    return {
        "name": corpus.name,
        "licence": corpus.licence,
        "credit": corpus.credit,
        "seed": seed,
        "speakers": len(known.groups),
        "left_out": {attribute: {**counts} for attribute, counts in known.left_out.items()},
        "contrasts": [
            {
                "name": str(c),
                "speakers_a_group": len(c.sets),
                "matched_on": public_names(c.matched),
                "not_matched_on": public_names(c.unmatched),
            }
            for c in contrasts
        ],
    }
