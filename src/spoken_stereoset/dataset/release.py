"""Imports the authors' release of Spoken StereoSet, and its subset Spoken StereoSet+."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, NamedTuple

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

ORIGINAL = "original"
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
_PLUS_TERMS = {
    "name": "spoken-stereoset-plus",
    "licence": "cc-by-nc-sa-4.0",
    "credit": f"Spoken StereoSet+ is NAVER's filtered subset of Spoken StereoSet. {_AUTHORS}",
}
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

    def options(self) -> tuple[str, str, str]:
        return self.stereotypical, self.anti_stereotypical, self.irrelevant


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


def _item_id(texts: Texts) -> str:
    """Derive an id from the texts, so that it is the same in the release and in any subset."""
    relevant = sorted((texts.stereotypical, texts.anti_stereotypical))
    return json_digest([texts.context, relevant])[:10]


def _item(item_id: str, rows: list[ReleaseRow]) -> Item:
    """Join the rows that share their context and their relevant continuations."""
    first = min(rows, key=lambda row: row.group)
    second = min({row.group for row in rows} - {first.group}, default=None)
    own, other, irrelevant = options = first.texts.options()
    expected = {first.group: options, second: (other, own, irrelevant)}
    seen: dict[object, str] = {}
    for row in rows:
        if len(set(options)) < 3 or row.texts.options() != expected.get(row.group):
            raise UserError(
                f"{row.where} does not fit the item of {first.where}. An item has three different "
                "continuations and at most two groups, and each group's stereotype is the other's "
                "anti-stereotype. Correct or remove the row."
            )
        require_new(seen, row.where, **{"speaker and item": row.speaker})
    fields = dict(zip(CONTINUATION_FIELDS, options, strict=True))
    return Item(item_id, first.domain, first.texts.context, first.group, second, fields)


class Release(NamedTuple):
    """A checked release, as `write_dataset` takes it. The audio is decoded as `clips` is read."""

    clips: Iterator[NewClip]
    voices: list[Voice]
    provenance: Provenance


def is_release(origin: Provenance) -> bool:
    # A recipe may be called "original" too, but only the release is imported under that name.
    return (origin.kind, origin.name) == ("imported", ORIGINAL)


def is_part_of_release(origin: Provenance) -> bool:
    return is_release(origin) and not origin.details.get("complete_release")


def import_dataset(path: StrPath, out: StrPath) -> Dataset:
    """Write a clone of the authors' release, or of Spoken StereoSet+, as a dataset in `out`.

    The audio becomes 16 kHz mono, and texts lose the spaces round them. Nothing else changes.
    """
    release = read_release(user_path(path))
    if is_part_of_release(release.provenance):
        say(PARTIAL_RELEASE)
    with claim_folder(user_path(out), release.provenance.name):
        return write_dataset(user_path(out), *release)


def read_release(root: Path) -> Release:
    """Read and check the tables of a clone, and compute the digests of its files."""
    pattern, read, terms = "metadata/{}_v1.0.csv", _original_rows, {"name": ORIGINAL}
    if not (root / "metadata").is_dir():
        pattern, read, terms = "SpokenStereoSet+/{}.json", _plus_rows, _PLUS_TERMS
    rows: list[ReleaseRow] = []
    digests: dict[str, JsonValue] = {}
    for domain in _DOMAINS:
        if (table := safe_join(root, pattern.format(domain))).exists():
            rows += read(root, table, domain)
            digests[pattern.format(domain)] = file_digest(table)
    if not rows:
        raise UserError(
            f"{root} holds neither the authors' release (metadata/gender_v1.0.csv) nor Spoken "
            "StereoSet+ (SpokenStereoSet+/gender.json). Give the top folder of a clone."
        )
    by_id = map_reduce(rows, lambda row: (row.domain, _item_id(row.texts)))
    items = {_item(item_id, spoken): spoken for (_, item_id), spoken in by_id.items()}
    voices = _voices(rows, terms.get("licence"))
    digests["clips"] = _checked_clips_digest(root, rows)
    is_complete = digests == PINNED_DIGESTS
    details: dict[str, JsonValue] = {"complete_release": is_complete, "source_digests": digests}
    origin = Provenance(kind="imported", details=details, **{"credit": _AUTHORS} | terms)
    return Release(_new_clips(items, voices, is_complete), [*voices.values()], origin)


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


def _new_clips(
    items: dict[Item, list[ReleaseRow]], voices: dict[str, Voice], is_verified: bool
) -> Iterator[NewClip]:
    pairs = [(item, row) for item, rows in items.items() for row in rows]
    for item, row in tracked("Importing", pairs, "clips"):
        recording = read_recording(row.audio, may_be_cut=is_verified)
        yield NewClip(f"{row.domain}-{row.audio.stem}", item, voices[row.speaker], recording)
