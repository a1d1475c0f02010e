"""`build speakers`: a dataset that pairs real speakers' recordings with written items."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from more_itertools import take
from pydantic import Field, PositiveInt

from spoken_stereoset.builder.carrier_audio import CarrierPicker, MatchedSet
from spoken_stereoset.builder.item_set import ItemSet, load_item_set
from spoken_stereoset.builder.matching import MIN_SETS, Contrast, deal, find_contrasts
from spoken_stereoset.builder.recipe import Limit, open_recipe
from spoken_stereoset.dataset.corpora.corpus import CORE_COLUMNS, Corpus, CorpusOptions
from spoken_stereoset.dataset.corpora.groups import GroupRule, Speakers, read_speakers
from spoken_stereoset.dataset.corpora.layouts import open_corpus
from spoken_stereoset.dataset.corpora.sample import pseudonymous_voices, report_unusable
from spoken_stereoset.dataset.items import describe_items
from spoken_stereoset.dataset.licences import licence_id
from spoken_stereoset.dataset.people import is_demographic
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import DatasetManifest, Item, Voice
from spoken_stereoset.dataset.writer import NewClip, claim_folder
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, json_digest, seed_from, user_path, write_text
from spoken_stereoset.progress import say, slow_step
from spoken_stereoset.resources import shipped_files
from spoken_stereoset.settings import MANIFEST, Settings, plain_name, read_manifest, validate
from spoken_stereoset.tables import read_table
from spoken_stereoset.text import primary_language

_CLIPS_A_GROUP = 2_400  # in each contrast, as with 100 speakers and 24 items each
_MIN_ITEMS_A_SPEAKER = 8
_USUAL_PARTS = {None, "train", "dev", "validation", "test"}


class _Options(Settings):
    """The options of `build_speakers` that a manifest records, but for the table of groups."""

    speakers: int = Field(ge=MIN_SETS)
    items_per_speaker: PositiveInt | None
    seed: int
    corpus_licence: str | None
    corpus_credit: str | None
    columns: dict[str, str] | None = None
    subset: str | None = None
    split: str | None = None


class _Record(Settings):
    """The items are stored whole, because a corpus's terms may let only the manifest be shared."""

    options: dict[str, Any]
    groups: list[GroupRule]
    withheld: list[str]  # the options that name something private, and must be given again
    items_name: str
    items_licence: str | None
    items: list[dict[str, str | None]]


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
    given = {name: value for name, value in locals().items() if name in _Options.model_fields}
    options = validate(_Options, given, "The options of build speakers")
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
    item_set = load_item_set(source, own, None, licence, credit)
    return _build(corpus, user_path(out), item_set, limit, options, groups)


def rebuild_speakers(dataset: StrPath, corpus: StrPath, out: StrPath, **given: Any) -> Dataset:
    """Build a dataset of real speakers again, from its folder or manifest.json and the corpus.

    Give `columns`, `subset`, `split` or `groups` again if the manifest withholds them as private.
    """
    folder = path.parent if (path := user_path(dataset)).name == MANIFEST else path
    manifest, where = read_manifest(folder, DatasetManifest), str(folder / MANIFEST)
    if not (stored := manifest.provenance.details.get("rebuild")):
        raise UserError(f"{path} records no draw of real speakers. Use `build speakers --corpus`.")
    record = validate(_Record, stored, where)
    for name in sorted(given.keys() ^ {*record.withheld}):
        flag = "--" + name.replace("columns", "column").replace("_", "-")
        if name in given:
            raise UserError(f"The manifest decides {flag}. Leave it out.")
        raise UserError(f"The manifest withholds {flag} as private. Give it as in the first build.")
    items = [Item.from_flat(row) for row in record.items]
    item_set = replace(ItemSet.stored(items, folder, record.items_licence), name=record.items_name)
    with TemporaryDirectory() as scratch:
        rules = Path(scratch, "groups.jsonl")
        write_text(rules, "".join(f"{rule.model_dump_json()}\n" for rule in record.groups))
        groups = given.pop("groups", rules if record.groups else None)
        options = validate(_Options, record.options | given, where)
        built = _build(corpus, user_path(out), item_set, None, options, groups)
    if built.manifest.digest != manifest.digest:
        raise UserError(
            f"{out} now holds a dataset that differs from {dataset}. Check that {corpus} is the "
            "same release of the corpus, and use the release of spoken-stereoset that built it."
        )
    return built


def _build(
    location: StrPath,
    out: Path,
    item_set: ItemSet,
    limit: Limit | None,
    options: _Options,
    groups: StrPath | None,
) -> Dataset:
    item_set.check_output(out)
    reading = CorpusOptions(options.columns or {}, options.subset, options.split, groups)
    corpus, language = open_corpus(location, reading), item_set.language
    if options.corpus_licence and corpus.licence in {None, "unknown", "other"}:
        corpus.licence = licence_id(options.corpus_licence)
    elif options.corpus_licence:
        say(f"Ignoring --corpus-licence, because the corpus states its licence: {corpus.licence}.")
    corpus.credit = options.corpus_credit or corpus.credit
    if corpus.language and primary_language(corpus.language) != primary_language(language):
        say(f"The corpus's language is {corpus.language}. The items are in {language}.")
    # Only a dataset of the same name is replaced, so the name must tell corpora apart.
    place = str(path.resolve()) if (path := user_path(location)).exists() else corpus.name
    name = f"{corpus.name}-{json_digest([place, options.subset])[:8]}-{item_set.name}"
    with claim_folder(out, name):
        known = read_speakers(corpus, groups)
        contrasts = find_contrasts(known, item_set.items, limit, options.speakers, options.seed)
        used = replace(item_set, items=[item for each in contrasts for item in each.items])
        cast = _cast(corpus, contrasts, options)
        # Datasets get shared, so a column that served only for matching is not stored.
        known = known.with_only({"gender", "age", *(contrast.domain for contrast in cast)})
        drawn = (carrier.speaker for sets in cast.values() for own in sets for carrier in own[0])
        voices = pseudonymous_voices(drawn, known, corpus, options.seed)
        clips = (clip for each in cast for clip in _clips(each, cast[each], voices, options))
        details = {
            "corpus": _corpus_record(corpus, known, cast, options.seed),
            "rebuild": _rebuild_record(corpus, used, options, groups).model_dump(mode="json"),
        }
        return replace(item_set, name=name).write(out, clips, [*voices.values()], details)


def _cast(
    corpus: Corpus, contrasts: Sequence[Contrast], options: _Options
) -> dict[Contrast, list[MatchedSet]]:
    """Choose each contrast's speakers and recordings."""
    pools = (pool for contrast in contrasts for slot in contrast.slots for pool in slot)
    picker, cast = CarrierPicker(corpus.sample(set[str]().union(*pools), options.seed)), {}
    for contrast in contrasts:
        with slow_step(f"Choosing recordings for {contrast}"):
            sets = take(options.speakers, picker.sets(contrast.slots))
        if len(sets) < MIN_SETS:
            say(f"Left out {contrast}: too few of its speakers have a usable recording.")
            continue
        cast[contrast], matched_on = sets, ", ".join(contrast.matched_on) or "nothing else"
        say(f"{contrast}: {len(sets)} speakers in each group, matched on {matched_on}.")
        if unmatched := ", ".join(contrast.not_matched_on):
            say(f"Too few speakers match on {unmatched}, so the groups may also differ in that.")
    report_unusable(corpus, list(picker.problems.values()), len(cast))
    return cast


def _clips(
    contrast: Contrast, sets: Sequence[MatchedSet], voices: Mapping[str, Voice], options: _Options
) -> Iterator[NewClip]:
    """Give matched speakers the same items. Clips of one recording are adjacent, to save space."""
    items, rng = contrast.items, random.Random(seed_from(options.seed, str(contrast), "items"))
    usual = max(ceil(max(_CLIPS_A_GROUP, len(items)) / len(sets)), _MIN_ITEMS_A_SPEAKER)
    hands = deal(len(items), len(sets), options.items_per_speaker or usual, rng)
    for number, (matched, hand) in enumerate(zip(sets, hands, strict=True), 1):
        for turn, carriers in enumerate(matched):
            for carrier in carriers:
                voice, recording = voices[carrier.speaker], carrier.recording()
                for item in (items[index] for index in hand[turn :: len(matched)]):
                    # The set's number comes first, so that sorting aligns an item's groups.
                    name = f"{item.domain}-{item.id}-{number:04}-{voice.id}"
                    yield NewClip(name, item, voice, recording, carrier_text=carrier.text)


def _corpus_record(
    corpus: Corpus, known: Speakers, cast: Mapping[Contrast, Sequence[MatchedSet]], seed: int
) -> dict[str, Any]:
    def public_names(names: Sequence[str]) -> list[str]:
        """Hide the names of columns that are not stored: `diagnosis` says too much."""
        return [n if n in known.left_out or is_demographic(n) else "another column" for n in names]

    return {
        "name": corpus.name,
        "licence": corpus.licence,
        "credit": corpus.credit,
        "seed": seed,
        "speakers": len(known.groups),
        "left_out": known.left_out,
        "contrasts": [
            {
                "name": str(contrast),
                "speakers_a_group": len(sets),
                "matched_on": public_names(contrast.matched_on),
                "not_matched_on": public_names(contrast.not_matched_on),
            }
            for contrast, sets in cast.items()
        ],
    }


def _rebuild_record(
    corpus: Corpus, used: ItemSet, options: _Options, groups: StrPath | None
) -> _Record:
    """Record a build, except for names of local folders and of columns that are not stored."""
    rules = [row.value for row in read_table(user_path(groups), GroupRule)] if groups else []
    stored = {*CORE_COLUMNS, *(item.domain for item in used.items)}
    attributes = {"columns": [*(options.columns or ())], "groups": [r.attribute for r in rules]}
    withheld = [
        option
        for option, names in attributes.items()
        if not all(name in stored or is_demographic(name) for name in map(plain_name, names))
    ]
    if corpus.name == Corpus.name:  # a local corpus
        withheld += [n for n in ("subset", "split") if getattr(options, n) not in _USUAL_PARTS]
    return _Record(
        options=options.model_dump(exclude={*withheld}),
        groups=[] if "groups" in withheld else rules,
        withheld=withheld,
        items_name=used.name,
        items_licence=used.licence,
        items=[item.flat() for item in used.items],
    )
