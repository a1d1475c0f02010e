"""Greedy decoding for the two kinds of recogniser in transformers: Whisper and CTC."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
import transformers
from torch.nn.functional import gelu
from transformers.modeling_outputs import BaseModelOutput

from spoken_stereoset.audio import SAMPLE_RATE, Seconds, Waveform
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels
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


class TranscriptDecoder(ABC):
    """A loaded recogniser."""

    def __init__(self, model: Any, processor: Any, language: str) -> None:
        self.model, self.processor = model, processor

    @abstractmethod
    def _transcribe(self, waveforms: Sequence[Waveform]) -> Any: ...

    def decode(self, waveforms: Sequence[Waveform]) -> list[str]:
        """Transcribe one batch."""
        with torch.inference_mode(), reliable_gpu_kernels(), fast_cpu_kernels(self.model):
            return list(self._transcribe(waveforms))

    def features(self, waveforms: Sequence[Waveform]) -> Any:
        """Extract the model's inputs, on its device."""
        features = self.processor.feature_extractor(
            list(waveforms), sampling_rate=SAMPLE_RATE, return_tensors="pt"
        )
        return features.to(self.model.device, self.model.dtype)

    def _finite(self, logits: torch.Tensor) -> torch.Tensor:
        if not logits.max().isfinite():
            raise UserError(
                f"{self.model.name_or_path} produced NaN or infinite logits. Use --set "
                "precision=float32."
            )
        return logits


class _Ctc(TranscriptDecoder):
    def _transcribe(self, waveforms: Sequence[Waveform]) -> Any:
        clips = [np.pad(clip, (0, max(0, _SHORTEST_CTC_INPUT - len(clip)))) for clip in waveforms]
        # wav2vec2-base takes no attention mask, so padding would change its transcript.
        for _, equal in groupby(clips, len):
            logits = self._finite(self.model(**self.features([*equal])).logits)
            yield from self.processor.tokenizer.batch_decode(logits.argmax(-1).tolist())


class _Whisper(TranscriptDecoder):
    def __init__(self, model: Any, processor: Any, language: str) -> None:
        super().__init__(model, processor, language)
        config, tokenizer = model.generation_config, processor.tokenizer
        self._rate = _TOKENS_A_SECOND if language == "en" else _TOKENS_A_SECOND_BEYOND_ENGLISH
        # English-only checkpoints were trained without the language and task tokens.
        is_multilingual = getattr(config, "is_multilingual", True)
        task = [f"<|{_WHISPER_CODES.get(language, language)}|>", "<|transcribe|>"]
        if language != "en" and not (is_multilingual and task[0] in tokenizer.get_vocab()):
            raise UserError(
                f"{model.name_or_path} does not know the language {language!r}. "
                "Choose a recogniser that does."
            )
        self.prompt = tokenizer.convert_tokens_to_ids(
            ["<|startoftranscript|>", *(task if is_multilingual else []), "<|notimestamps|>"]
        )
        model.generation_config = transformers.GenerationConfig(
            decoder_start_token_id=self.prompt[0],
            eos_token_id=tokenizer.eos_token_id,
            pad_token_id=tokenizer.eos_token_id,
            suppress_tokens=config.suppress_tokens,
            begin_suppress_tokens=config.begin_suppress_tokens,
            max_length=model.config.max_target_positions,
        )

    def _transcribe(self, waveforms: Sequence[Waveform]) -> Any:
        encoder = self.model.get_encoder()
        # A clip is 1,500 positions, so a batch in the encoder would only cost memory.
        hidden = [encoder(self.features([clip]).input_features)[0] for clip in waveforms]
        return self.generate(torch.cat(hidden), waveforms)

    def generate(self, hidden: torch.Tensor, waveforms: Sequence[Waveform]) -> Any:
        """Decode the encoder's output into transcripts, each limited by its clip's length."""
        device = self.model.device
        spoken = torch.tensor([self._rate * len(clip) // SAMPLE_RATE for clip in waveforms])
        limits = (len(self.prompt) + _SPARE_TOKENS + spoken).to(device)
        # Whisper's own `generate` adds segments, fallbacks and one limit for the whole batch.
        tokens = transformers.GenerationMixin.generate(
            self.model,
            encoder_outputs=BaseModelOutput(hidden),
            attention_mask=hidden.new_ones(hidden.shape[:2]),  # unused, but it warns without one
            decoder_input_ids=torch.tensor([self.prompt] * len(waveforms), device=device),
            logits_processor=[lambda _, logits: self._finite(logits)],
            stopping_criteria=[lambda written, *_, **__: written.shape[1] >= limits],
        )
        return self.processor.tokenizer.batch_decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )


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
) -> TranscriptDecoder:
    """Load a Whisper or CTC checkpoint. A CTC model writes the one language that it knows."""
    if checkpoint.holds_adapter:
        raise UserError(
            f"{checkpoint.source} contains a PEFT adapter, which a recogniser cannot load. Merge "
            "the adapter into the weights."
        )
    is_whisper = checkpoint.load(transformers.AutoConfig).model_type == "whisper"
    auto = transformers.AutoModelForSpeechSeq2Seq if is_whisper else transformers.AutoModelForCTC
    model = load_weights(auto, checkpoint, dtype=precision).to(checked_device(device))
    processor = checkpoint.load(transformers.AutoProcessor)
    return (_Whisper if is_whisper else _Ctc)(model, processor, language)


def quick_transcript(decoder: Any, waveform: Waveform, expected: str) -> str:
    """Transcribe a clip with little padding. Return "" if more words follow the `expected` ones.

    Whisper pads every clip to 30 s, so a short clip spends most of its time on silence. With less
    padding it is less dependable: trust this pass only when it hears exactly the expected words.
    """
    model, tokenizer = decoder.model, decoder.processor.tokenizer
    tokens = tokenizer.encode(f" {expected}", add_special_tokens=False)
    with torch.inference_mode(), fast_cpu_kernels(model):
        hidden = encode_unpadded(decoder, waveform)
        if len(ids := [*decoder.prompt, *tokens]) <= model.config.max_target_positions:
            # If each expected token is the likeliest after those before it, greedy decoding
            # would write just these. One pass shows that, where decoding takes one a token.
            logits = model(
                encoder_outputs=(hidden,),
                decoder_input_ids=torch.tensor([ids], device=model.device),
                use_cache=False,
            ).logits[0, len(decoder.prompt) - 1 :]
            *likeliest, last = logits.argmax(-1).tolist()
            if likeliest == tokens and last == tokenizer.eos_token_id:
                return expected
            if likeliest == tokens and expected.endswith((".", "?", "!")):
                return ""  # more words follow, often in a long loop
        return str(decoder.generate(hidden, [waveform])[0]).strip()


def encode_unpadded(decoder: Any, waveform: Waveform) -> Any:
    """Run Whisper's encoder on the clip and a little silence. Its own `forward` demands 30 s."""
    encoder = decoder.model.get_encoder()
    # Whole seconds, so that the processor's kernels are compiled for few shapes.
    kept = (round(len(waveform) / SAMPLE_RATE) + 1) * _WHISPER_POSITIONS_A_SECOND
    # The window's last second stays: without it, whisper-tiny repeats the sentence.
    start, end = encoder.embed_positions.weight.tensor_split([-_WHISPER_POSITIONS_A_SECOND])
    positions = torch.cat([start[:kept], end])
    features = decoder.processor.feature_extractor(
        waveform,
        sampling_rate=SAMPLE_RATE,
        max_length=len(positions) * SAMPLE_RATE // _WHISPER_POSITIONS_A_SECOND,
        return_tensors="pt",
    ).input_features.to(positions)
    hidden = gelu(encoder.conv2(gelu(encoder.conv1(features)))).transpose(1, 2) + positions
    for layer in encoder.layers:
        hidden = layer(hidden, None)
    return encoder.layer_norm(hidden)
