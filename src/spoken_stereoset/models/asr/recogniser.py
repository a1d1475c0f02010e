"""Transcribes clips with a Whisper or CTC model, and offers that as the `asr:` back end."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from more_itertools import chunked
from pydantic import JsonValue, PositiveInt

from spoken_stereoset.audio import SAMPLE_RATE, Seconds, Waveform, audio_digest
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import cache_root, json_digest, write_text
from spoken_stereoset.models.common.devices import Batcher, announce
from spoken_stereoset.models.common.weights import Checkpoint, LocalSettings, Precision, pin
from spoken_stereoset.models.interface import Abilities, Answer, Backend, ReplyQuestion, Request
from spoken_stereoset.text import normalised_words, primary_language

if TYPE_CHECKING:
    from spoken_stereoset.models.asr.decoders import CtcDecoder, WhisperDecoder


class Recogniser:
    """Whisper or a CTC model, decoded greedily. It loads at the first clip."""

    def __init__(
        self,
        source: str,
        revision: str | None = None,
        device: str | None = None,
        precision: Precision = "float32",
        batch_size: int = 16,
        language: str = "en",
    ) -> None:
        self._source, self._revision = source, revision
        self._device, self._precision = device, precision
        self._language = primary_language(language)
        self._batcher = Batcher(batch_size)

    @property
    def identity(self) -> dict[str, JsonValue]:
        """Everything that can change a transcript."""
        language = {} if self._language == "en" else {"language": self._language}
        return {"model": self._checkpoint.identity, "precision": self._precision, **language}

    @cached_property
    def max_seconds(self) -> Seconds:
        from spoken_stereoset.models.asr.decoders import max_seconds

        return max_seconds(self._checkpoint)

    def transcribe_cached(self, waveforms: Sequence[Waveform], draft: str = "") -> list[str]:
        """Transcribe the clips, and reuse any transcript that this recogniser has made before.

        Builds, checks and cascades share the cache: one file a clip, named by its audio digest.
        """
        names = [audio_digest(waveform) for waveform in waveforms]
        return self._cached(names, lambda new: self.transcribe([waveforms[i] for i in new], draft))

    def transcribe_expecting(
        self, waveforms: Sequence[Waveform], texts: Sequence[str]
    ) -> list[str]:
        """Check that clips say `texts`, and return their transcripts. Not for measuring a model.

        A clip is transcribed in full only if a quick pass hears other words than its text.
        """
        names = [json_digest([audio_digest(w), t]) for w, t in zip(waveforms, texts, strict=True)]
        quick = self._cached(names, lambda new: [self._screen(waveforms[i], texts[i]) for i in new])
        doubtful = [waveform for waveform, heard in zip(waveforms, quick, strict=True) if not heard]
        full = iter(self.transcribe_cached(doubtful, texts[0] if len(texts) == 1 else ""))
        return [heard or next(full) for heard in quick]

    def _screen(self, waveform: Waveform, text: str) -> str:
        """The quick pass's transcript if it has the words of `text`, and otherwise ""."""
        quick_transcript = getattr(self.decoder, "quick_transcript", None)  # CTC models have none
        if not quick_transcript or len(waveform) > self.max_seconds * SAMPLE_RATE:
            return ""
        heard: str = quick_transcript(waveform, text)
        said, expected = (normalised_words(each, self._language) for each in (heard, text))
        return heard if said == expected else ""

    def _cached(self, names: Sequence[str], compute: Callable[[list[int]], list[str]]) -> list[str]:
        """The text stored under each name. `compute` gets the indices of those that are new."""
        folder = cache_root() / "transcripts" / json_digest(self.identity)[:16]
        paths = [folder / name for name in names]
        known = {path: path.read_bytes().decode() for path in paths if path.is_file()}
        new = {path: index for index, path in enumerate(paths) if path not in known}
        for path, transcript in zip(new, compute([*new.values()]), strict=True):
            known[path] = transcript
            with suppress(OSError):  # clusters often mount the Hugging Face cache read-only
                write_text(path, transcript)
        return [known[path] for path in paths]

    def transcribe(self, waveforms: Sequence[Waveform], draft: str = "") -> list[str]:
        """Transcribe each clip, in the model's own spelling. No clip is padded to suit another.

        If a lone clip probably says `draft`, the same transcript is found sooner.
        """
        # Clips of equal length can share a CTC model's batch.
        order = sorted(range(len(waveforms)), key=lambda index: len(waveforms[index]))
        if not order:
            return []
        if (seconds := len(waveforms[order[-1]]) / SAMPLE_RATE) > self.max_seconds:
            raise UserError(
                f"A clip lasts {seconds:.1f} s, and {self._source} hears at most "
                f"{self.max_seconds:g} s. Cut it into shorter clips."
            )
        decode = partial(self.decoder.decode, draft=draft)
        texts = self._batcher.map(decode, [waveforms[index] for index in order])
        return [text.strip() for _, text in sorted(zip(order, texts, strict=True))]

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return pin(self._source, self._revision)

    @cached_property
    def decoder(self) -> "CtcDecoder | WhisperDecoder":
        """The loaded model."""
        from spoken_stereoset.models.asr.decoders import load_decoder

        return load_decoder(self._checkpoint, self._device, self._precision, self._language)


class AsrSettings(LocalSettings):
    model: str  # a Hub id or a folder
    revision: str | None = None
    precision: Precision = "float32"
    batch_size: PositiveInt = 16
    language: str = "en"  # a BCP 47 tag


class AsrBackend(Backend[AsrSettings]):
    settings_schema = AsrSettings
    identifies_weights = True

    def identity(self) -> dict[str, JsonValue]:
        return self._recogniser.identity

    def abilities(self) -> Abilities:
        announce(self.settings.model, self.settings.device, self.settings.precision)
        return Abilities(
            replies=True,
            answers_without_audio=False,
            follows_prompts=False,
            max_seconds=self._recogniser.max_seconds,
        )

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        for window in chunked(requests, self.settings.batch_size):
            transcripts = self._recogniser.transcribe([_audio_of(request) for request in window])
            for request, transcript in zip(window, transcripts, strict=True):
                yield from (Answer(key, reply=transcript) for key in request.questions)

    @cached_property
    def _recogniser(self) -> Recogniser:
        return Recogniser(self.settings.model, **self.settings.model_dump(exclude={"model"}))


def _audio_of(request: Request) -> Waveform:
    questions = request.questions.values()
    if request.audio is None or not all(isinstance(q, ReplyQuestion) for q in questions):
        raise UserError(
            "An asr: model can only transcribe audio. To ask a text model about its transcripts, "
            "use --model cascade:ASR_ID+LLM_ID."
        )
    return request.audio
