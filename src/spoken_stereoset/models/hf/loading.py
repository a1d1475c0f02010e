"""Loads a model and its adapter onto the right devices, and refuses one that lacks weights."""

import importlib
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers

from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.models.common.cpu_kernels import pack_linear_layers
from spoken_stereoset.models.common.devices import announce, checked_device
from spoken_stereoset.models.common.weights import Checkpoint, load_weights, project_in_float32
from spoken_stereoset.models.hf.adapters import add_adapter
from spoken_stereoset.models.hf.backend import HfSettings, TextForm
from spoken_stereoset.models.hf.families import family_of, text_family
from spoken_stereoset.models.hf.prompts import PromptEncoder

_AUTO_CLASSES = ("AutoModelForMultimodalLM", "AutoModelForSeq2SeqLM", "AutoModelForCausalLM")
_GPU_MEMORY_FOR_WEIGHTS = 0.8  # the rest is for the batch


def placement(device: torch.device, is_named: bool) -> dict[str, Any]:
    """Place the weights: a single process fills the GPUs in turn, and a rank uses one GPU."""
    count = torch.cuda.device_count()
    if is_named or "LOCAL_RANK" in os.environ or device.type != "cuda" or count < 2:
        return {"device_map": {"": device}}
    free = {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in range(count)}
    limits = {gpu: int(_GPU_MEMORY_FOR_WEIGHTS * size) for gpu, size in free.items()}
    return {"device_map": "sequential", "max_memory": limits}


def load_encoder(
    checkpoint: Checkpoint, settings: HfSettings, text_form: TextForm | None
) -> PromptEncoder:
    """Load the configuration and the processor, without the weights."""
    load = partial(checkpoint.load, trust_remote_code=settings.trust_remote_code)
    _refuse_remote_phi4(checkpoint)
    config = load(transformers.AutoConfig)
    if text_form:
        tokenizer = load(transformers.AutoTokenizer)
        tokenizer.chat_template = settings.chat_template or tokenizer.chat_template
        family = text_family(config, text_form == "chat" and bool(tokenizer.chat_template))
        return PromptEncoder(settings.model, config, family, tokenizer, settings.system)
    if config.is_encoder_decoder:
        raise UserError(
            f"{checkpoint.source} ({config.model_type}) is not a chat model. Use asr: for a "
            "recogniser, or cascade:ASR+LLM."
        )
    family = family_of(config)
    with needs_extra("hf", checkpoint.source):
        for library in family.libraries:
            importlib.import_module(library)
        processor = load(transformers.AutoProcessor)
    if hasattr(processor, "tokenizer") and not processor.chat_template:
        # Phi-4's processor reads its template from the checkpoint, and then drops it.
        saved, _ = processor.get_processor_dict(checkpoint.source, **checkpoint.location)
        processor.chat_template = saved.get("chat_template")
    if settings.chat_template:
        tokenizer = getattr(processor, "tokenizer", processor)
        processor.chat_template = tokenizer.chat_template = settings.chat_template
    family = family if hasattr(processor, "tokenizer") else text_family(config)
    if settings.audio_first is not None:
        family = replace(family, audio_first=settings.audio_first)
    return PromptEncoder(settings.model, config, family, processor, settings.system)


def load_model(
    checkpoint: Checkpoint, adapter: Checkpoint | None, encoder: PromptEncoder, settings: HfSettings
) -> Any:
    """Load the weights and any adapter, ready for inference."""
    adapter = adapter or (checkpoint if checkpoint.holds_adapter else None)
    if not adapter and encoder.family.needs_adapter(encoder.config):
        raise UserError(
            f"{checkpoint.source} needs a LoRA adapter to process audio, and none was loaded. Use "
            "the whole checkpoint, or give the adapter's folder with --set adapter=FOLDER."
        )
    announce(settings.model, settings.device, str(settings.precision))
    options = placement(checked_device(settings.device), is_named=settings.device is not None)
    options |= {"dtype": settings.precision, "trust_remote_code": settings.trust_remote_code}
    try:
        model = load_weights(_model_class(checkpoint, encoder), checkpoint, **options)
        if "disk" in getattr(model, "hf_device_map", {}).values():
            raise torch.OutOfMemoryError
        if adapter:
            add_adapter(model, adapter)
        project_in_float32(model)
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"{checkpoint.source} does not fit in the GPUs' memory. Use more GPUs in one process, "
            "a smaller model, --set precision=bfloat16, or --set device=cpu."
        ) from error
    # Only these families are known to use their linear layers' weights through the layers alone.
    if settings.fast and encoder.family.has_fast_path:
        pack_linear_layers(model)
    return model


def _refuse_remote_phi4(checkpoint: Checkpoint) -> None:
    with suppress(OSError):  # loading the configuration reports it
        config, _ = transformers.PreTrainedConfig.get_config_dict(
            checkpoint.source, **checkpoint.location
        )
        if config.get("model_type") == "phi4mm":
            raise UserError(
                f"This revision of {checkpoint.source} needs Microsoft's custom code. Use --model "
                "phi-4-multimodal or --set revision=refs/pr/70, which transformers runs natively."
            )


def _model_class(checkpoint: Checkpoint, encoder: PromptEncoder) -> Any:
    if encoder.family.model_class:
        return getattr(transformers, encoder.family.model_class)
    config = encoder.config
    for name in _AUTO_CLASSES:
        auto_class = getattr(transformers, name)
        if type(config) in auto_class._model_mapping or name in getattr(config, "auto_map", {}):
            return auto_class
    raise UserError(
        f"transformers has no chat model of the type {config.model_type!r} ({checkpoint.source}). "
        "Use asr: for a recogniser, or wrap the model with python:FILE.py:NAME."
    )
