"""The interface of a speech corpus, and the options that say how to read one."""

import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from spoken_stereoset.audio import Recording
from spoken_stereoset.dataset.recordings import without_tags
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.escaping import one_line
from spoken_stereoset.files import StrPath, seed_from
from spoken_stereoset.settings import MAX_TEXT_CHARACTERS, plain_name
from spoken_stereoset.tables import is_remark

CORE_COLUMNS = ("audio", "transcript", "speaker")
USUAL_COLUMNS = {
    "audio": ("audio", "file", "path", "wav", "flac", "mp3", "audio_file"),
    "transcript": ("transcript", "sentence", "text", "transcription", "normalized_text"),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id", "speakerid"),
    "gender": ("gender", "sex", "speaker_gender"),
    "age": ("age", "age_group", "speaker_age"),
    "accent": ("accent", "accents"),
}
# The recordings are CC0, but whoever downloads them agrees not to host them elsewhere.
COMMON_VOICE_TERMS = "common-voice-terms"
COMMON_VOICE_CREDIT = (
    "The recordings are from Mozilla's Common Voice, given by its volunteers under CC0. Its terms "
    "forbid hosting them elsewhere, and trying to identify the speakers."
)
TABLE_ADVICE = (
    "To use a corpus of any layout, save a CSV file in its top folder, with a row for each "
    "recording and the columns file (a path from that folder), transcript, speaker, gender and "
    "age. Give that CSV file as the corpus."
)
_UTTERANCES_KEPT = 100  # of each speaker


class CorpusReadError(UserError):
    """The corpus could not be fetched or read. Skipping recordings would change the draw."""


@dataclass(frozen=True)
class CorpusOptions:
    columns: Mapping[str, str] = field(default_factory=dict)  # our name: the corpus's
    subset: str | None = None  # a config of `datasets`, or a language folder of Common Voice
    split: str | None = None
    groups: StrPath | None = None  # a table that turns labels into groups


@dataclass(frozen=True, slots=True)
class Utterance:
    speaker: str
    text: str
    load: Callable[[], Recording]


class Corpus(ABC):
    """A corpus is read twice: for all speakers' labels, then for the drawn speakers' utterances."""

    source: str  # the path or repository, for messages
    name = "corpus"  # stored in datasets and runs, so never the name of a user's file or folder
    columns: Mapping[str, str]  # our name: the corpus's
    licence: str | None = None  # a Hub licence id; None: unknown
    credit = "The recordings are from a local corpus."
    language: str | None = None  # a BCP 47 tag

    @abstractmethod
    def labels(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        """Yield speakers with their attributes as the corpus spells them. Speakers may repeat."""

    @abstractmethod
    def utterances(self, speakers: Container[str]) -> Iterator[Utterance]:
        """Yield these speakers' utterances, without loading any audio."""

    def sample(self, speakers: Container[str], seed: int) -> dict[str, list[Utterance]]:
        """Sample each speaker's utterances by a hash of the text, so speakers share sentences."""
        found: dict[str, list[tuple[bool, int, Utterance]]] = defaultdict(list)
        for utterance in self.utterances(speakers):
            written = " ".join(one_line(unicodedata.normalize("NFC", utterance.text)).split())
            text, has_overlap = without_tags(written), "<overlap>" in written.lower()
            if (key := words_key(text)) and len(text) <= MAX_TEXT_CHARACTERS:
                kept = found[utterance.speaker]
                kept.append((has_overlap, seed_from(seed, key), replace(utterance, text=text)))
                kept.sort(key=lambda ranked: ranked[:2])
                del kept[_UTTERANCES_KEPT:]
        # A recording in which a second person talks is used only if the speaker has no other.
        return {
            speaker: [utterance for has_overlap, _, utterance in kept if has_overlap == kept[0][0]]
            for speaker, kept in found.items()
        }

    def _labels_in(self, row: Mapping[str, str]) -> tuple[str, dict[str, str]]:
        """Return a row's speaker, and the cells that describe the speaker, by attribute."""
        cells = {n: row.get(c, "") for n, c in self.columns.items() if n not in CORE_COLUMNS}
        return row[self.columns["speaker"]], cells


def language_tag(name: str) -> str | None:
    """Return the language that a subset such as `german`, `de` or `de_de` names, if any."""
    if not name:
        return None
    from transformers.models.whisper.tokenization_whisper import LANGUAGES, TO_LANGUAGE_CODE

    word = plain_name(name).partition("_")[0]
    return word if word in LANGUAGES else TO_LANGUAGE_CODE.get(word)


def words_key(text: str) -> str:
    """Return a transcript without its case and ASCII punctuation."""
    return " ".join("".join(c for c in text.casefold() if c not in "!\"'(),.:;?").split())


def find_columns(
    source: object, present: Collection[str], named: Mapping[str, str], others: Iterable[str] = ()
) -> dict[str, str]:
    """Find the column for each of our names: from `named`, else by its usual names.

    Each remaining column in `others` becomes an attribute.
    """
    spellings = {plain_name(column): column for column in present}
    found: dict[str, str] = {}
    for name, column in named.items():
        if column and plain_name(column) not in spellings:
            raise UserError(f"{source}: {unknown_name('column', column, present)}")
        found[name] = spellings.get(plain_name(column), "")
    for name, usual in USUAL_COLUMNS.items():
        for column in (spellings[n] for n in usual if n in spellings):
            if column not in found.values():
                found.setdefault(name, column)
    for name in CORE_COLUMNS:
        if not found.get(name):
            raise UserError(
                f"{source} has no {name} column. If it has another name, add --column "
                f"{name}=COLUMN. Its columns are: {', '.join(present):.300}. {TABLE_ADVICE}"
            )
    core = {spelling for name in CORE_COLUMNS for spelling in USUAL_COLUMNS[name]}
    for column in others:
        is_attribute = plain_name(column) not in core and not is_remark(column)
        if is_attribute and column not in found.values():
            found.setdefault(plain_name(column), column)
    return {name: column for name, column in found.items() if column}  # `age=` leaves age out


def parse_columns(pairs: Iterable[str]) -> dict[str, str]:
    """Read `--column NAME=COLUMN`."""
    parts = [pair.partition("=") for pair in pairs]
    if wrong := [name for name, equals, _ in parts if not equals]:
        raise UserError(f"--column {wrong[0]}: write NAME=COLUMN, as in speaker=client_id.")
    return {name: column for name, _, column in parts}
