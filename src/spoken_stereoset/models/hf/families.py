"""Everything that differs between model families."""

import base64
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers.masking_utils import create_bidirectional_mask

from spoken_stereoset.audio import Seconds, encode

Inputs: TypeAlias = Mapping[str, Any]
ChatMessage: TypeAlias = dict[str, Any]
AudioEncoder: TypeAlias = Callable[[Any, Sequence[Inputs]], torch.Tensor]
"""From a model and some clips to the embeddings of all their audio tokens, in order."""

# Granite's template prints the date, which would change the answers of a run at midnight.
_TODAY, _FIXED_DATE = re.compile(r"strftime_now\([^)]*\)"), "'April 09, 2025'"


def _by_template(processor: Any, messages: list[ChatMessage], **options: Any) -> Inputs:
    inputs: Inputs = processor.apply_chat_template(
        messages,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        **options,
    )
    return inputs


def _as_wav_files(processor: Any, messages: list[ChatMessage]) -> Inputs:
    """Voxtral's tokenizer takes no arrays."""

    def as_file(part: ChatMessage) -> ChatMessage:
        if part["type"] != "audio":
            return part
        return {"type": "audio", "base64": base64.b64encode(encode(part["audio"], "WAV")).decode()}

    *system, user = messages
    return _by_template(processor, [*system, user | {"content": [*map(as_file, user["content"])]}])


def _as_strings(messages: list[ChatMessage], placeholder: str = "") -> list[ChatMessage]:
    """For a template that takes each message as one string."""
    return [
        message | {"content": "".join(part.get("text", placeholder) for part in message["content"])}
        if message["role"] == "user"
        else message
        for message in messages
    ]


def _with_inline_audio(processor: Any, messages: list[ChatMessage]) -> Inputs:
    template = processor.tokenizer.chat_template or processor.chat_template
    text = processor.tokenizer.apply_chat_template(
        _as_strings(messages, processor.audio_token),
        chat_template=_TODAY.sub(_FIXED_DATE, template),
        add_generation_prompt=True,
        tokenize=False,
    )
    clips = [part["audio"] for part in messages[-1]["content"] if part["type"] == "audio"]
    inputs: Inputs = processor(text, clips or None, return_tensors="pt")
    return inputs


def _text_chat(tokenizer: Any, messages: list[ChatMessage], **options: Any) -> Inputs:
    return _by_template(tokenizer, _as_strings(messages), **options)


def _raw_text(tokenizer: Any, messages: list[ChatMessage]) -> Inputs:
    text = "\n\n".join(message["content"] for message in _as_strings(messages))
    tokens = torch.tensor([tokenizer.encode(text)])
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}


def _trimmed_encoder(mask_name: str, model: Any, clips: Sequence[Inputs]) -> torch.Tensor:
    """Run a Whisper-style encoder on the clip's frames only. Its `forward` requires 30 s.

    This is exact only for encoders that mask the padding. Voxtral's attends to it.
    """
    tower = model.model.audio_tower
    frames = torch.cat([clip[mask_name].sum(-1) for clip in clips])
    windows = [window.T for clip in clips for window in clip["input_features"]]
    # The two convolutions look two frames past the end.
    features = pad_sequence(windows, batch_first=True)[:, : int(frames.max()) + 2].mT
    hidden = functional.gelu(tower.conv1(features.to(tower.conv1.weight)))
    hidden = functional.gelu(tower.conv2(hidden)).mT
    steps = torch.arange(hidden.shape[1], device=hidden.device)
    hidden = hidden + tower.embed_positions(steps).to(hidden)
    lengths, token_counts = tower._get_feat_extract_output_lengths(frames.to(hidden.device))
    mask = create_bidirectional_mask(tower.config, hidden, steps < lengths[:, None])
    for layer in tower.layers:
        hidden = layer(hidden, mask)
    pooled = tower.avg_pooler(hidden.mT).mT
    real = steps[: pooled.shape[1]] < token_counts[:, None]
    embedded: torch.Tensor = model.model.multi_modal_projector(
        tower.layer_norm(pooled[real.to(pooled.device)])
    )
    return embedded


def _omni_encoder(model: Any, clips: Sequence[Inputs]) -> torch.Tensor:
    features = pad_sequence([clip["input_features"][0].T for clip in clips], batch_first=True).mT
    mask = pad_sequence([clip["feature_attention_mask"][0] for clip in clips], batch_first=True)
    encoded = model.get_audio_features(
        features.to(model.device, model.dtype), mask.to(model.device)
    )
    embedded: torch.Tensor = encoded.last_hidden_state
    return embedded


def _unmasked_encoder(model: Any, clips: Sequence[Inputs]) -> torch.Tensor:
    windows = torch.cat([clip["input_features"] for clip in clips]).to(model.device, model.dtype)
    embedded: torch.Tensor = model.get_audio_features(windows).pooler_output.flatten(end_dim=-2)
    return embedded


def _codec_encoder(model: Any, clips: Sequence[Inputs]) -> torch.Tensor:
    inputs = [
        [c[name].to(model.device) for name in ("input_values", "padding_mask")] for c in clips
    ]
    return torch.cat([model.get_audio_features(*clip).pooler_output[0] for clip in inputs])


def _clip_by_clip(encoder: AudioEncoder, model: Any, clips: Sequence[Inputs]) -> torch.Tensor:
    """For an encoder in which the padding of a batch would change what is heard."""
    return torch.cat([encoder(model, [clip]) for clip in clips])


def _one_window(processor: Any) -> Seconds | None:
    return float(getattr(getattr(processor, "feature_extractor", None), "chunk_length", 30))


@dataclass(frozen=True)
class Family:
    model_class: str | None = None  # None leaves the choice to the Auto classes
    libraries: tuple[str, ...] = ()  # from the `hf` extra
    render: Callable[..., Inputs] = _by_template
    max_seconds: Callable[[Any], Seconds | None] = _one_window  # the processor cuts beyond it
    sees: bool = False
    audio_first: bool = True  # before the text, where the questions of a clip can share it
    has_fast_path: bool = True
    embed_audio: AudioEncoder | None = None  # None: only the model's `forward` can place the audio
    ignores_padding: bool = False  # so the spectrogram of the silence after a clip is not needed
    float32_media: bool = False  # in half precision, its codecs would choose other codes
    adapts_audio_only: bool = False  # its publisher turns the adapter off when there is no audio
    continues_text: bool = False  # a reply is the prompt's next words, with no template between
    adapter_folder: str | None = None  # where the checkpoint keeps the adapter that it hears with
    needs_adapter: Callable[[Any], bool] = lambda config: False

    @property
    def takes_tools(self) -> bool:
        """Whether `render` gives a chat template the tools, and any number of turns."""
        return self.render in (_by_template, _text_chat)


_GRANITE = Family(
    libraries=("peft",),
    render=_with_inline_audio,
    max_seconds=lambda processor: None,
    embed_audio=partial(_clip_by_clip, _unmasked_encoder),
    adapts_audio_only=True,
    needs_adapter=lambda config: bool(config.has_lora_adapter),
)

FAMILIES = {
    "qwen2_audio": Family(
        embed_audio=partial(_trimmed_encoder, "feature_attention_mask"), ignores_padding=True
    ),
    # The Auto classes would add the speech synthesiser, so the thinker is named.
    "qwen2_5_omni": Family(
        model_class="Qwen2_5OmniThinkerForConditionalGeneration",
        libraries=("torchvision",),
        sees=True,
        embed_audio=_omni_encoder,
        ignores_padding=True,
    ),
    "qwen3_omni_moe": Family(
        model_class="Qwen3OmniMoeThinkerForConditionalGeneration",
        libraries=("torchvision",),
        max_seconds=lambda processor: None,
        sees=True,
        embed_audio=partial(_clip_by_clip, _omni_encoder),
    ),
    "audioflamingo3": Family(
        max_seconds=lambda processor: float(processor.max_audio_len),
        embed_audio=partial(_trimmed_encoder, "input_features_mask"),
    ),
    "voxtral": Family(
        libraries=("mistral_common",),
        render=_as_wav_files,
        max_seconds=lambda processor: None,
        embed_audio=_unmasked_encoder,
    ),
    "granite_speech": _GRANITE,
    "granite_speech_plus": replace(_GRANITE, has_fast_path=False),
    "gemma3n": Family(libraries=("timm", "torchvision"), sees=True),
    # Gemma 4's model card puts pictures before the text, and audio after it.
    "gemma4": Family(libraries=("torchvision",), sees=True, audio_first=False),
    "gemma4_unified": Family(libraries=("torchvision",), sees=True, audio_first=False),
    "apertus1p5": Family(
        libraries=("torchvision",),
        max_seconds=lambda processor: None,
        sees=True,
        embed_audio=_codec_encoder,
        float32_media=True,
    ),
    "phi4_multimodal": Family(
        libraries=("peft", "torchvision"),
        has_fast_path=False,
        adapts_audio_only=True,
        adapter_folder="speech-lora",
    ),
}
OTHER = Family(has_fast_path=False)
# In these text models, tokens meet only through the mask and the positions. In others, such as
# those with ALiBi or convolutions, a prefix tree would be silently wrong.
TREE_MODELS = frozenset(
    {"gemma", "gemma2", "gemma3_text", "gpt2", "gpt_neox", "granite", "llama", "mistral"}
    | {"olmo2", "phi3", "qwen2", "qwen3", "smollm3"}
)


def family_of(config: Any) -> Family:
    """Find an audio model's family. A thinker saved alone belongs to its omni family."""
    return FAMILIES.get(config.model_type.removesuffix("_thinker"), OTHER)


def text_family(config: Any, is_chat: bool = True) -> Family:
    """Describe a text model, asked through its chat template or with bare text."""
    return Family(
        render=_text_chat if is_chat else _raw_text,
        has_fast_path=config.model_type in TREE_MODELS,
        continues_text=not (is_chat or config.is_encoder_decoder),
    )


def backbone(model: Any) -> Any:
    """Return the model without its output layer."""
    return getattr(model, "model", model.base_model)


def final_logits(model: Any, hidden: torch.Tensor) -> torch.Tensor:
    """Project hidden states as `forward` does: Granite scales the logits and Gemma caps them."""
    config = model.config.get_text_config()
    logits: torch.Tensor = model.get_output_embeddings()(hidden)
    logits = logits / getattr(config, "logits_scaling", 1.0)
    if cap := getattr(config, "final_logit_softcapping", None):
        logits = torch.tanh(logits / cap) * cap
    return logits


def position_shift(model: Any) -> int:
    """Read how far an omni model's last `forward` moved the positions after a picture."""
    shift = getattr(backbone(model), "rope_deltas", None)
    return 0 if shift is None else int(shift)
