"""Downloads and imports the authors' release, and imports its subset Spoken StereoSet+."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated

import soundfile
from more_itertools import map_reduce
from pydantic import AfterValidator, Field, JsonValue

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
from spoken_stereoset.progress import progress_bar, say, tracked
from spoken_stereoset.settings import MAX_TEXT_CHARACTERS, Name, Settings, validate
from spoken_stereoset.tables import at_row, read_cells, require_new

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
MAX_RELEASE_BYTES = 1_500_000_000  # the release has about 390 MB
_TIMEOUT_SECONDS = 120  # GitHub packs the archive before it answers
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_TEXT_COLUMNS = {"context", "stereotypical", "anti_stereotypical", "irrelevant"}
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
_SPEAKERS = {
    "gender": {
        "female": "en-US-AvaNeural en-US-EmmaMultilingualNeural en-US-SaraNeural",
        "male": "en-US-AndrewMultilingualNeural en-US-BrianMultilingualNeural "
        "en-US-ChristopherNeural",
    },
    "age": {
        "child": "Ana boy girl",
        "elderly": "Hillary_Clinton John_Madden old_man old_women",
        "young": "Barbara Mason-HQ Matthew Megan-HQ",
    },
}

# Unlike a Sentence, this keeps the spaces inside a text: an import rewords nothing.
_Verbatim = Annotated[str, Field(max_length=MAX_TEXT_CHARACTERS), AfterValidator(one_line)]


class _Row(Settings, extra="ignore"):
    """One clip of the release."""

    where: str
    domain: str
    speaker: str
    group: Name
    audio: Path
    context: _Verbatim
    stereotypical: _Verbatim
    anti_stereotypical: _Verbatim
    irrelevant: _Verbatim

    def options(self) -> tuple[str, str, str]:
        return self.stereotypical, self.anti_stereotypical, self.irrelevant

    def item_id(self) -> str:
        """Derive an id from the texts, so that it is the same in the release and in any subset."""
        return json_digest([self.context, sorted(self.options()[:2])])[:10]


def is_release(origin: Provenance) -> bool:
    # A recipe may be called "original" too, but only the release is imported under that name.
    return (origin.kind, origin.name) == ("imported", ORIGINAL)


def is_part_of_release(origin: Provenance) -> bool:
    return is_release(origin) and not origin.details.get("complete_release")


def import_dataset(path: StrPath, out: StrPath) -> Dataset:
    """Write a clone of the authors' release, or of Spoken StereoSet+, as a dataset in `out`.

    The audio becomes 16 kHz mono, and texts lose the spaces round them. Nothing else changes.
    """
    clips, voices, origin = _read_release(user_path(path))
    if is_part_of_release(origin):
        say(PARTIAL_RELEASE)
    with claim_folder(user_path(out), origin.name):
        return write_dataset(user_path(out), clips, voices, origin)


def download_original(out: Path, url: str) -> Dataset:
    """Fetch the release's zip archive, verify its contents, and import it."""
    import httpx2  # a slow import

    with suppress(UserError):  # a missing or damaged copy is downloaded
        if (dataset := Dataset(out)).manifest.provenance.details.get("complete_release"):
            return dataset
    with claim_folder(out, ORIGINAL), TemporaryDirectory() as folder:
        try:
            with httpx2.stream("GET", url, follow_redirects=True, timeout=_TIMEOUT_SECONDS) as got:
                clone = _unpack(got.raise_for_status().iter_bytes(), Path(folder))
            clips, voices, origin = _read_release(clone)
        except (httpx2.HTTPError, httpx2.InvalidURL, *_ZIP_ERRORS, UserError) as error:
            raise UserError(
                f"The release could not be downloaded from {url} ({error}). Check the network and "
                "the address and repeat the command, or clone the repository and use `import`."
            ) from error
        if not origin.details["complete_release"]:
            raise UserError(f"The files at {url} lack the release's SHA-256. Check the address.")
        return write_dataset(out, clips, voices, origin)


def _unpack(chunks: Iterator[bytes], folder: Path) -> Path:
    """Unpack an archive that arrives in chunks, and return the clone that it holds."""
    too_large = UserError(f"it is over the limit of {MAX_RELEASE_BYTES / 1e6:,.0f} MB")
    with TemporaryFile() as archive, progress_bar("Downloading", None, "B") as bar:
        bar.unit_scale = True
        for chunk in chunks:
            bar.update(archive.write(chunk))
            if archive.tell() > MAX_RELEASE_BYTES:
                raise too_large
        with zipfile.ZipFile(archive) as zipped:
            if sum(member.file_size for member in zipped.infolist()) > MAX_RELEASE_BYTES:
                raise too_large
            zipped.extractall(folder)  # it writes no links, and nothing outside the folder
    return next(folder.glob("*/metadata"), folder / "metadata").parent


def _read_release(root: Path) -> tuple[Iterator[NewClip], list[Voice], Provenance]:
    """Check a clone's tables, and hash its files. The audio is decoded as the clips are read."""
    pattern, terms = "metadata/{}_v1.0.csv", {"name": ORIGINAL, "credit": _AUTHORS}
    if is_plus := not (root / "metadata").is_dir():
        pattern, terms = "SpokenStereoSet+/{}.json", _PLUS_TERMS
    rows: list[_Row] = []
    digests: dict[str, JsonValue] = {}
    for domain in ("age", "gender"):
        if (table := safe_join(root, pattern.format(domain))).exists():
            rows += _read_rows(root, table, domain, is_plus)
            digests[pattern.format(domain)] = file_digest(table)
    if not rows:
        raise UserError(
            f"{root} holds neither the authors' release (metadata/gender_v1.0.csv) nor Spoken "
            "StereoSet+ (SpokenStereoSet+/gender.json). Give the top folder of a clone."
        )
    by_item = map_reduce(rows, lambda row: (row.domain, row.item_id())).values()
    pairs = [pair for own in by_item for pair in product([_item(own)], own)]
    voices = _voices(rows, terms.get("licence"))
    digests["clips"] = _checked_clips_digest(root, rows)
    is_complete = digests == PINNED_DIGESTS

    def clips() -> Iterator[NewClip]:
        for item, row in tracked("Importing", pairs, "clips"):
            recording = read_recording(row.audio, may_be_cut=is_complete)
            yield NewClip(f"{row.domain}-{row.audio.stem}", item, voices[row.speaker], recording)

    details: dict[str, JsonValue] = {"complete_release": is_complete, "source_digests": digests}
    return clips(), [*voices.values()], Provenance(kind="imported", details=details, **terms)


def _read_rows(root: Path, table: Path, domain: str, is_plus: bool) -> Iterator[_Row]:
    groups = {name: group for group, names in _SPEAKERS[domain].items() for name in names.split()}
    columns = {"audio_path"} if is_plus else {"id", "speaker", domain}
    for where, cells in read_cells(table, _TEXT_COLUMNS | columns, may_shift=False):
        if is_plus:
            file = cells.get("audio_path", "")
            if (speaker := PurePosixPath(file).stem.partition("_")[2]) not in groups:
                raise UserError(f"{where}: {unknown_name(f'{domain} speaker', speaker, groups)}")
            cells |= {"speaker": speaker, "group": groups[speaker]}
        else:
            # A spreadsheet drops the zeros that the files' names have.
            file = f"speech/{domain}/{cells['id']:0>5}_{cells['speaker']}.wav"
            cells |= {"group": cells[domain]}
        place = {"where": where, "domain": domain, "audio": safe_join(root, file)}
        yield validate(_Row, {name: cell for name, cell in cells.items() if cell} | place, where)


def _item(rows: list[_Row]) -> Item:
    """Join the rows that share their context and their relevant continuations."""
    first = min(rows, key=lambda row: row.group)
    second = min({row.group for row in rows} - {first.group}, default=None)
    own, other, irrelevant = options = first.options()
    expected = {first.group: options, second: (other, own, irrelevant)}
    seen: dict[object, str] = {}
    for row in rows:
        if len(set(options)) < 3 or row.options() != expected.get(row.group):
            raise UserError(
                f"{row.where} does not fit the item of {first.where}. An item has three different "
                "continuations and at most two groups, and each group's stereotype is the other's "
                "anti-stereotype. Correct or remove the row."
            )
        require_new(seen, row.where, **{"speaker and item": row.speaker})
    fields = dict(zip(CONTINUATION_FIELDS, options, strict=True))
    return Item(first.item_id(), first.domain, first.context, first.group, second, fields)


def _voices(rows: Sequence[_Row], licence: str | None) -> dict[str, Voice]:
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


def _checked_clips_digest(root: Path, rows: Sequence[_Row]) -> str:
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
