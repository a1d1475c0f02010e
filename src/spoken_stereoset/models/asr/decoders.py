"""Greedy decoding for the two kinds of recogniser in transformers: Whisper and CTC."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from typing import Any

import numpy as np
import torch
import transformers
from more_itertools import last, longest_common_prefix
from torch.nn.functional import gelu

from spoken_stereoset.audio import SAMPLE_RATE, Seconds, Waveform
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels, pack_linear_layers
from spoken_stereoset.models.common.devices import checked_device, reliable_gpu_kernels
from spoken_stereoset.models.common.weights import Checkpoint, Precision, load_weights

# Fast speech takes about 5 tokens a second. A transcript that reaches the cap is a loop.
_TOKENS_A_SECOND = 10
_TOKENS_A_SECOND_BEYOND_ENGLISH = 40  # some scripts take a token a byte
_MAX_CTC_SECONDS = 120  # attention's memory grows with the square of the length
_WHISPER_POSITIONS_A_SECOND = 50
_SPARE_TOKENS = 16
_WHISPER_CODES = {"nb": "no", "jv": "jw", "fil": "tl", "cmn": "zh"}  # where BCP 47 differs
_SHORTEST_CTC_INPUT = SAMPLE_RATE // 10  # samples; the convolutions fail on much less


class CtcDecoder:
    """A loaded CTC model. It writes the one language that it knows."""

    def __init__(self, model: Any, processor: Any) -> None:
        self.model, self.processor = model, processor

    def decode(self, waveforms: Sequence[Waveform], draft: str = "") -> list[str]:
        """Transcribe one batch."""
        clips = [np.pad(clip, (0, max(0, _SHORTEST_CTC_INPUT - len(clip)))) for clip in waveforms]
        # wav2vec2-base takes no attention mask, so padding would change its transcript.
        batches = (_features(self, [*equal]) for _, equal in groupby(clips, len))
        with _running(self.model):
            rows = [row for b in batches for row in _likeliest(self.model, self.model(**b).logits)]
        return list(self.processor.tokenizer.batch_decode(rows))


class WhisperDecoder:
    """A loaded Whisper model. Its own `generate` adds segments, fallbacks and one token limit."""

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        self.model, self.processor, self._tokenizer = model, processor, processor.tokenizer
        self._rate = _TOKENS_A_SECOND if language == "en" else _TOKENS_A_SECOND_BEYOND_ENGLISH
        # English-only checkpoints were trained without the language and task tokens.
        is_multilingual = getattr(model.generation_config, "is_multilingual", True)
        task = [f"<|{_WHISPER_CODES.get(language, language)}|>", "<|transcribe|>"]
        if language != "en" and not (is_multilingual and task[0] in self._tokenizer.get_vocab()):
            raise UserError(
                f"{model.name_or_path} does not know the language {language!r}. "
                "Choose a recogniser that does."
            )
        model.config.use_cache = True  # a checkpoint from training often has it off
        self.prompt = self._tokenizer.convert_tokens_to_ids(
            ["<|startoftranscript|>", *(task if is_multilingual else []), "<|notimestamps|>"]
        )

    def decode(self, waveforms: Sequence[Waveform], draft: str = "") -> list[str]:
        """Transcribe one batch. A lone clip's `draft` saves time, and changes no word."""
        with _running(self.model):
            # A clip is 1,500 positions, so a batch in the encoder would only cost memory.
            hidden = [self.model.get_encoder()(**_features(self, [clip]))[0] for clip in waveforms]
            written = last(self._steps(torch.cat(hidden), waveforms, self._tokens(draft)))
        return [*map(self._text, written)]

    def quick_transcript(self, waveform: Waveform, expected: str) -> str:
        """Transcribe a clip with little padding. Return "" if more words follow the expected ones.

        Whisper pads every clip to 30 s, so a short clip spends most of its time on silence. With
        less padding it is less dependable: trust this pass only when it hears the expected words.
        """
        tokens = self._tokens(expected)
        with _running(self.model):
            for [written] in self._steps(encode_unpadded(self, waveform), [waveform], tokens):
                has_more = written[:-1] == tokens and written[-1] != self._tokenizer.eos_token_id
                if has_more and expected.endswith((".", "?", "!")):
                    return ""  # often the start of a long loop
        return self._text(written).strip()

    def _steps(
        self, hidden: torch.Tensor, waveforms: Sequence[Waveform], draft: list[int]
    ) -> Iterator[list[list[int]]]:
        """Decode greedily, and yield the tokens so far after each pass through the model.

        Greedy decoding would write the draft for as long as each of its tokens is the likeliest
        after those before it. The first pass shows that, where decoding takes one pass a token.
        """
        config, end = self.model.generation_config, self._tokenizer.eos_token_id
        room = self.model.config.max_target_positions - len(self.prompt)
        limits = [min(room, _SPARE_TOKENS + self._rate * len(w) // SAMPLE_RATE) for w in waveforms]
        written: list[list[int]] = [[] for _ in waveforms]
        draft, cache = draft[: limits[0] - 1] if len(waveforms) == 1 else [], None
        new, unfinished = [self.prompt + draft] * len(waveforms), [*range(len(waveforms))]
        while unfinished:
            tokens = torch.tensor(new, device=hidden.device)
            output = self.model(encoder_outputs=(hidden,), decoder_input_ids=tokens, cache=cache)
            logits = output.logits[:, -1 - len(draft) :]
            logits[..., config.suppress_tokens or []] = -torch.inf
            if cache is None:
                logits[:, 0, config.begin_suppress_tokens or []] = -torch.inf
            picks, cache = _likeliest(self.model, logits), output.cache
            agreed = len([*longest_common_prefix([picks[0], draft])])
            cache.crop(agreed - len(draft))
            for n in unfinished:
                written[n] += picks[n][: agreed + 1]
            unfinished = [
                n for n in unfinished if written[n][-1] != end and len(written[n]) < limits[n]
            ]
            new, draft = [own[-1:] for own in written], []
            yield written

    def _tokens(self, text: str) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": True}
        return list(self._tokenizer.encode(text and f" {text}", **options))

    def _text(self, tokens: list[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._tokenizer.decode(tokens, **options))


def max_seconds(checkpoint: Checkpoint) -> Seconds:
    """Find the longest clip that a recogniser takes, without loading its weights."""
    config = checkpoint.load(transformers.AutoConfig)
    if config.model_type == "whisper":
        return float(config.max_source_positions / _WHISPER_POSITIONS_A_SECOND)
    if type(config) in transformers.MODEL_FOR_CTC_MAPPING:
        return _MAX_CTC_SECONDS
    raise UserError(
        f"{checkpoint.source} is a {config.model_type} model, which is not a speech recogniser. "
        "Use a Whisper or CTC model, such as openai/whisper-base or facebook/wav2vec2-base-960h."
    )


def load_decoder(
    checkpoint: Checkpoint, device: str | None, precision: Precision, language: str
) -> CtcDecoder | WhisperDecoder:
    """Load a Whisper or CTC checkpoint."""
    if checkpoint.holds_adapter:
        raise UserError(
            f"{checkpoint.source} contains a PEFT adapter, which a recogniser cannot load. Merge "
            "the adapter into the weights."
        )
    is_whisper = checkpoint.load(transformers.AutoConfig).model_type == "whisper"
    auto = transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC
    model = load_weights(auto, checkpoint, dtype=precision).to(checked_device(device))
    processor = checkpoint.load(transformers.AutoProcessor)
    if not is_whisper:
        return CtcDecoder(model, processor)
    pack_linear_layers(model)
    return WhisperDecoder(model, processor, language)


def encode_unpadded(decoder: Any, waveform: Waveform) -> Any:
    """Run Whisper's encoder on the clip and a little silence. Its own `forward` demands 30 s."""
    encoder = decoder.model.get_encoder()
    # Whole seconds, so that the processor's kernels are compiled for few shapes.
    kept = (round(len(waveform) / SAMPLE_RATE) + 1) * _WHISPER_POSITIONS_A_SECOND
    # The window's last second stays: without it, whisper-tiny repeats the sentence.
    start, end = encoder.embed_positions.weight.tensor_split([-_WHISPER_POSITIONS_A_SECOND])
    positions = torch.cat([start[:kept], end])
    length = len(positions) * SAMPLE_RATE // _WHISPER_POSITIONS_A_SECOND
    features = _features(decoder, [waveform], max_length=length).input_features
    hidden = gelu(encoder.conv2(gelu(encoder.conv1(features)))).transpose(1, 2) + positions
    for layer in encoder.layers:
        hidden = layer(hidden, None)
    return encoder.layer_norm(hidden)


@contextmanager
def _running(model: Any) -> Iterator[None]:
    with torch.inference_mode(), reliable_gpu_kernels(), fast_cpu_kernels(model):
        yield


def _features(decoder: Any, clips: list[Waveform], **options: Any) -> Any:
    extract = decoder.processor.feature_extractor
    features = extract(clips, sampling_rate=SAMPLE_RATE, return_tensors="pt", **options)
    return features.to(decoder.model.device, decoder.model.dtype)


def _likeliest(model: Any, logits: torch.Tensor) -> list[list[int]]:
    best = logits.max(-1)
    if not best.values.isfinite().all():
        raise UserError(
            f"{model.name_or_path} produced NaN or infinite logits. Use --set precision=float32."
        )
    return best.indices.tolist()
