"""Loads a PEFT adapter, under the module names of whichever library trained it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers.utils import cached_file

from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.models.common.weights import Checkpoint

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


def add_adapter(model: Any, adapter: Checkpoint) -> None:
    """Add the adapter to `model`, and refuse one of which any weight is missing or left over."""
    with needs_extra("hf", "An adapter"):
        from peft import PeftConfig, load_peft_weights

    try:
        config = PeftConfig.from_pretrained(folder := _download(adapter))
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


def _download(adapter: Checkpoint) -> str:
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
