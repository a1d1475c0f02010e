"""Loads a model and its adapter onto the right devices, and refuses one that lacks weights."""

import importlib
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.models.common.cpu_kernels import pack_linear_layers
from spoken_stereoset.models.common.devices import announce, checked_device
from spoken_stereoset.models.common.weights import Checkpoint, load_weights, project_in_float32
from spoken_stereoset.models.hf.backend import HfSettings, TextForm
from spoken_stereoset.models.hf.families import family_of, text_family
from spoken_stereoset.models.hf.prompts import PromptEncoder

_AUTO_CLASSES = ("AutoModelForMultimodalLM", "AutoModelForSeq2SeqLM", "AutoModelForCausalLM")
_GPU_MEMORY_FOR_WEIGHTS = 0.8  # the rest is for the batch
# transformers renames an adapter's weights, but not its targets, which ms-swift and others write
# as full paths. Each naming gives what the language model, the output layer and the other parts
# were called in training.
_NAMINGS = (
    ("model.language_model", "lm_head", "model."),  # as now
    ("language_model.model", "language_model.lm_head", ""),  # transformers 4
    ("model", "lm_head", ""),  # its omni thinker
    ("thinker.model", "thinker.lm_head", "thinker."),  # its whole omni model
    ("thinker.model.language_model", "thinker.lm_head", "thinker.model."),
)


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
            _add_adapter(model, adapter)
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


def _add_adapter(model: Any, adapter: Checkpoint) -> None:
    """Add the adapter to `model`, and refuse one of which any weight is missing or left over."""
    with needs_extra("hf", "An adapter"):
        from peft import PeftConfig, load_peft_weights

    try:
        config = PeftConfig.from_pretrained(folder := _adapter_folder(adapter))
        if getattr(config, "target_modules", None):
            modules = [name for name, _ in model.named_modules()]
            _rename_targets(config, modules, load_peft_weights(folder, "cpu"))
        report = model.load_adapter(folder, peft_config=config)
    except torch.OutOfMemoryError:
        raise
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(f"The adapter {adapter.source} could not be loaded: {error}") from error
    # Weights that find no place leave the adapter at zero, and the base model would be scored.
    if unmatched := sorted({*report.missing_keys, *report.unexpected_keys}):
        raise UserError(
            f"The adapter {adapter.source} does not fit this model: {len(unmatched)} weights are "
            f"missing or match no layer, such as {unmatched[0]}. Use the base model that the "
            "adapter was trained on."
        )


def _adapter_folder(adapter: Checkpoint) -> str:
    """Return the local folder of the adapter's weights. `pin` has put its config there."""
    for name in ("adapter_model.safetensors", "adapter_model.bin"):
        with suppress(OSError):
            file = cached_file(
                adapter.source, name, subfolder=adapter.subfolder, **adapter.location
            )
            return str(Path(file).parent)
    raise OSError("neither adapter_model.safetensors nor adapter_model.bin could be read.")


def _renamed(module: str, naming: tuple[str, str, str]) -> str:
    for now, then in zip(_NAMINGS[0], naming, strict=True):
        if module.startswith(now):
            return then + module.removeprefix(now)
    return module


def _rename_targets(config: Any, modules: list[str], weights: Iterable[str]) -> None:
    """Rewrite the targets, ranks and scales from the naming that fits the saved weights best."""
    from peft.tuners.tuners_utils import check_target_module_exists
    from peft.utils.other import get_pattern_key

    saved = {key.removeprefix("base_model.model.").partition(".lora_")[0] for key in weights}
    found = [
        {m: old for m in modules if check_target_module_exists(config, old := _renamed(m, naming))}
        for naming in _NAMINGS
    ]
    targets = max(found, key=lambda names: (bool(names), len(saved & {*names.values()})))
    if targets is found[0]:
        return
    config.target_modules, config.exclude_modules = set(targets), None
    for field in ("rank_pattern", "alpha_pattern"):
        if values := getattr(config, field, None):
            keys = {name: get_pattern_key(values, old) for name, old in targets.items()}
            setattr(config, field, {n: values[key] for n, key in keys.items() if key in values})
