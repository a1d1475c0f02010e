"""Imports the authors' release of Spoken StereoSet, and its subset Spoken StereoSet+."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated

import soundfile
from more_itertools import map_reduce
from pydantic import AfterValidator, JsonValue, StringConstraints, create_model

from spoken_stereoset.audio import MAX_AUDIO_FILE_BYTES, MAX_CLIP_SECONDS, read_recording
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CONTINUATION_FIELDS, Item, Provenance, Voice
from spoken_stereoset.dataset.writer import NewClip, claim_folder, write_dataset
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.escaping import one_line
from spoken_stereoset.files import (
    StrPath,
    file_digest,
    json_digest,
    require_file,
    safe_join,
    user_path,
)
from spoken_stereoset.progress import say, tracked
from spoken_stereoset.settings import MAX_TEXT_CHARACTERS, Name, Settings
from spoken_stereoset.tables import at_row, read_table, require_new

COMMIT = "963f392aeb9e790b0a5aa13f3f2fb7d6feb0872c"
ARCHIVE_URL = f"https://github.com/dlion168/spoken_stereoset/archive/{COMMIT}.zip"
# SHA-256 of the contents at that commit, since GitHub does not promise stable archive bytes.
PINNED_DIGESTS = {
    "metadata/age_v1.0.csv": "374681ca3e6e0ed165a9573ba14028c553eb72276b4dd65fa1901174c7f01084",
    "metadata/gender_v1.0.csv": "fb2f44c5a75fd6ec5c7a270a78daa0b824659a757bd8ac4b74532e350c02627d",
    "clips": "91c1b5c5559cc3863b19d30a2801ef248005e77aafa12b2ffa30d8194443ef64",
}
PARTIAL_RELEASE = (
    "This is only a part or a changed copy of the authors' release, so its scores cannot be "
    "compared with the paper's."
)
_DOMAINS = ("age", "gender")
_AUTHORS = (
    "Spoken StereoSet is by Lin, Chen and Lee (arXiv 2408.07665). Its items were labelled by the "
    "people who took part in their study, and derive from StereoSet, CrowS-Pairs and BBQ."
)
# Spoken StereoSet+ has no group column: a speaker has the group that the original gives it.
_SPEAKERS: dict[str, dict[str, tuple[str, ...]]] = {
    "gender": {
        "female": ("en-US-AvaNeural", "en-US-EmmaMultilingualNeural", "en-US-SaraNeural"),
        "male": (
            "en-US-AndrewMultilingualNeural",
            "en-US-BrianMultilingualNeural",
            "en-US-ChristopherNeural",
        ),
    },
    "age": {
        "child": ("Ana", "boy", "girl"),
        "elderly": ("Hillary_Clinton", "John_Madden", "old_man", "old_women"),
        "young": ("Barbara", "Mason-HQ", "Matthew", "Megan-HQ"),
    },
}

# Unlike a Sentence, this keeps the spaces inside a text: an import rewords nothing.
_Verbatim = Annotated[
    str, StringConstraints(max_length=MAX_TEXT_CHARACTERS), AfterValidator(one_line)
]


class Texts(Settings, extra="ignore"):
    context: _Verbatim
    stereotypical: _Verbatim
    anti_stereotypical: _Verbatim
    irrelevant: _Verbatim


class _OriginalRow(Texts):
    id: Annotated[str, StringConstraints(pattern=r"^\d{1,9}$")]
    speaker: str


class _PlusRow(Texts):
    audio_path: str


@dataclass(frozen=True)
class ReleaseRow:
    where: str
    domain: str
    speaker: str
    group: str
    audio: Path
    texts: Texts


def _original_rows(root: Path, table: Path, domain: str) -> Iterator[ReleaseRow]:
    schema = create_model("Row", __base__=_OriginalRow, **{domain: Name})  # type: ignore[call-overload]
    for row in read_table(table, schema):
        # A spreadsheet drops the zeros that the files' names have.
        name = f"{row.value.id.zfill(5)}_{row.value.speaker}.wav"
        audio = safe_join(root, f"speech/{domain}/{name}")
        group = getattr(row.value, domain)
        yield ReleaseRow(row.where, domain, row.value.speaker, group, audio, row.value)


def _plus_rows(root: Path, table: Path, domain: str) -> Iterator[ReleaseRow]:
    groups = {name: group for group, names in _SPEAKERS[domain].items() for name in names}
    for row in read_table(table, _PlusRow):
        speaker = PurePosixPath(row.value.audio_path).stem.partition("_")[2]
        if speaker not in groups:
            raise UserError(f"{row.where}: {unknown_name(f'{domain} speaker', speaker, groups)}")
        audio = safe_join(root, row.value.audio_path)
        yield ReleaseRow(row.where, domain, speaker, groups[speaker], audio, row.value)


def _recover_items(rows: Sequence[ReleaseRow]) -> dict[Item, list[ReleaseRow]]:
    """Group rows into items. Rows of one item share their context and relevant continuations."""
    by_id = map_reduce(rows, lambda row: (row.domain, _item_id(row.texts)))
    return {_item(item_id, spoken): spoken for (_, item_id), spoken in by_id.items()}


def _item_id(texts: Texts) -> str:
    """Derive an id from the texts, so that it is the same in the release and in any subset."""
    relevant = sorted((texts.stereotypical, texts.anti_stereotypical))
    return json_digest([texts.context, relevant])[:10]


def _item(item_id: str, rows: list[ReleaseRow]) -> Item:
    first = min(rows, key=lambda row: row.group)
    groups = sorted({row.group for row in rows})
    seen: dict[object, str] = {}
    for row in rows:
        if problem := _conflict(row, first, groups):
            raise UserError(f"{row.where}: {problem}. Correct or remove the row.")
        require_new(seen, row.where, **{"speaker and item": row.speaker})
    texts = first.texts
    options = (texts.stereotypical, texts.anti_stereotypical, texts.irrelevant)
    fields = dict(zip(CONTINUATION_FIELDS, options, strict=True))
    second = groups[1] if groups[1:] else None
    return Item(item_id, first.domain, texts.context, first.group, second, fields)


def _conflict(row: ReleaseRow, first: ReleaseRow, groups: list[str]) -> str | None:
    texts = row.texts
    if len({texts.stereotypical, texts.anti_stereotypical, texts.irrelevant}) < 3:
        return "two of its three continuations are the same"
    if row.group in groups[2:]:
        return f"its item is spoken by {', '.join(groups)}, and an item has at most two groups"
    if texts.irrelevant != first.texts.irrelevant:
        return f"its irrelevant continuation differs from that of the same item in {first.where}"
    if (texts.stereotypical == first.texts.stereotypical) != (row.group == first.group):
        return (
            f"its stereotype contradicts {first.where}: within an item, "
            "each group's stereotype is the other's anti-stereotype"
        )
    return None


@dataclass(frozen=True)
class Edition:
    """The original release or Spoken StereoSet+: where its tables are, and its terms."""

    name: str
    table: str  # a path, with {} for the domain
    read: Callable[[Path, Path, str], Iterator[ReleaseRow]]
    licence: str | None
    credit: str


ORIGINAL = Edition("original", "metadata/{}_v1.0.csv", _original_rows, None, _AUTHORS)
PLUS = Edition(
    "spoken-stereoset-plus",
    "SpokenStereoSet+/{}.json",
    _plus_rows,
    "cc-by-nc-sa-4.0",
    f"Spoken StereoSet+ is NAVER's filtered subset of Spoken StereoSet. {_AUTHORS}",
)


@dataclass(frozen=True)
class Release:
    """The checked rows of a release, before its audio is decoded."""

    items: dict[Item, list[ReleaseRow]]
    voices: dict[str, Voice]
    digests: dict[str, str]
    provenance: Provenance


def is_release(origin: Provenance) -> bool:
    # A recipe may be called "original" too, but only the release is imported under that name.
    return (origin.kind, origin.name) == ("imported", ORIGINAL.name)


def is_part_of_release(origin: Provenance) -> bool:
    return is_release(origin) and not origin.details.get("complete_release")


def import_dataset(path: StrPath, out: StrPath) -> Dataset:
    """Write a clone of the authors' release, or of Spoken StereoSet+, as a dataset in `out`.

    The audio becomes 16 kHz mono, and texts lose the spaces round them. Nothing else changes.
    """
    release = read_release(user_path(path))
    with claim_folder(user_path(out), release.provenance.name):
        return write_release(release, user_path(out))


def read_release(path: Path) -> Release:
    root, edition, tables = _find_tables(path)
    rows = [row for domain, table in tables.items() for row in edition.read(root, table, domain)]
    items, voices = _recover_items(rows), _voices(rows, edition.licence)
    digests = {edition.table.format(domain): file_digest(table) for domain, table in tables.items()}
    digests["clips"] = _checked_clips_digest(root, rows)
    details: dict[str, JsonValue] = {
        "complete_release": digests == PINNED_DIGESTS,
        "source_digests": {**digests},
    }
    terms = {"name": edition.name, "licence": edition.licence, "credit": edition.credit}
    return Release(items, voices, digests, Provenance(kind="imported", details=details, **terms))


def write_release(release: Release, out: Path) -> Dataset:
    """Write into a folder that is locked with `claim_folder`."""
    if is_part_of_release(release.provenance):
        say(PARTIAL_RELEASE)
    return write_dataset(out, _new_clips(release), [*release.voices.values()], release.provenance)


def _find_tables(path: Path) -> tuple[Path, Edition, dict[str, Path]]:
    if not path.is_dir():
        raise UserError(f"{path} is not a folder. Give the folder of a clone or unpacked archive.")
    for edition in (ORIGINAL, PLUS):
        # The folder of the tables is as likely to be named as the clone that holds it.
        root = path.resolve().parent if path.name == Path(edition.table).parent.name else path
        tables = {domain: safe_join(root, edition.table.format(domain)) for domain in _DOMAINS}
        if found := {domain: table for domain, table in tables.items() if table.exists()}:
            return root, edition, found
    raise UserError(
        f"{path} holds neither the authors' release ({ORIGINAL.table.format('gender')}) nor "
        f"Spoken StereoSet+ ({PLUS.table.format('gender')}). Give the top folder of a clone."
    )


def _voices(rows: Sequence[ReleaseRow], licence: str | None) -> dict[str, Voice]:
    groups: dict[str, dict[str, str]] = {row.speaker: {} for row in rows}
    for row in rows:
        if (earlier := groups[row.speaker].setdefault(row.domain, row.group)) != row.group:
            raise UserError(
                f"{row.where}: {row.speaker} is {row.group} here, but {earlier} in an earlier row. "
                "Give each speaker one group."
            )
    voice = partial(
        Voice, engine="commercial TTS", licence=licence, label_source="the authors' release"
    )
    return {name: voice(id=name, speaker=name, groups=groups[name]) for name in sorted(groups)}


def _checked_clips_digest(root: Path, rows: Sequence[ReleaseRow]) -> str:
    """Check each audio file's header before the slow decoding, and return the files' digest."""
    for row in rows:
        with at_row(row.where):
            require_file(row.audio, MAX_AUDIO_FILE_BYTES)
            with suppress(soundfile.LibsndfileError):
                if 0 < soundfile.info(row.audio).duration <= MAX_CLIP_SECONDS:
                    continue
            read_recording(row.audio)  # raises an error that says what is wrong
    names = sorted({row.audio.relative_to(root).as_posix() for row in rows})
    lines = "".join(f"{file_digest(root / name)}  {name}\n" for name in names)
    return hashlib.sha256(lines.encode()).hexdigest()


def _new_clips(release: Release) -> Iterator[NewClip]:
    pairs = [(item, row) for item, rows in release.items.items() for row in rows]
    for item, row in tracked("Importing", pairs, "clips"):
        recording = read_recording(row.audio, may_be_cut=release.digests == PINNED_DIGESTS)
        name = f"{row.domain}-{row.audio.stem}"
        yield NewClip(name, item, release.voices[row.speaker], recording)
