"""Pins and loads transformers checkpoints, from a folder or the Hugging Face Hub."""

import copy
import sys
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import file_digest, json_digest, user_path
from spoken_stereoset.settings import Settings

Precision: TypeAlias = Literal["float32", "bfloat16", "float16"]

# With trained weights in bfloat16, a change of batch moved a probability by up to 0.05.
TOLERANCE: dict[Precision, float] = {"float32": 1e-4, "bfloat16": 0.1, "float16": 0.1}
# A checkpoint may hold an adapter. Left to find it, transformers reports on its weights alone, and
# fetches whichever base model it names, unpinned. So it is sent to look where there is none.
_NO_ADAPTER = {"subfolder": "no-adapter"}
# By default transformers downloads GPU kernels from the Hub, unpinned, and runs them. A
# checkpoint's config.json can also name a Hub kernel as its attention or experts implementation.
_NO_HUB_KERNELS = {
    "use_kernels": False,
    "attn_implementation": None,
    "experts_implementation": None,
}
# These quantisation methods and model types download a kernel whatever the options above say.
_NEED_HUB_KERNELS = {
    *("eetq", "fbgemm_fp8", "fp8", "gguf", "metal", "mxfp4", "mxfp8", "nvfp4"),
    *("mra", "rwkv", "yoso"),
}
# These files can lie beside the weights, and change no answer.
_NOT_WEIGHTS = (
    *(".", "README"),
    *("optimizer", "scheduler", "rng_state", "trainer_state", "training_args"),
)


class LocalSettings(Settings):
    """Base of the settings of a model that runs in this process. None of them is secret."""

    device: str | None = None

    def secret_values(self) -> dict[str, Any]:
        return {}


@dataclass(frozen=True)
class Checkpoint:
    source: str  # a Hub id or a folder
    commit: str | None  # None for a folder
    identity: str  # `id@commit`, or the digest of a folder's files
    subfolder: str = ""  # of a Hub repository

    @cached_property
    def location(self) -> dict[str, Any]:
        """Options for `from_pretrained`. Offline, it would retry each optional file for 23 s."""
        is_offline = bool(self.commit) and not hub_is_reachable(self.source, self.commit)
        return {"revision": self.commit, "local_files_only": is_offline}

    @property
    def holds_adapter(self) -> bool:
        from transformers.utils import find_adapter_config_file

        return bool(find_adapter_config_file(self.source, **self.location))

    def load(self, part_class: Any, **options: Any) -> Any:
        """Load a config, processor or model. The checkpoint's code runs only if it is trusted."""
        options = {"trust_remote_code": False} | self.location | options
        try:
            return part_class.from_pretrained(self.source, **options)
        except (OSError, ValueError) as error:
            raise UserError(f"{self.source} could not be loaded: {error}") from error


def pin(source: str, revision: str | None = None, config_file: str = "config.json") -> Checkpoint:
    """Resolve a folder, a Hub id or ID@REVISION to exact weights, without loading them."""
    if sys.platform == "darwin" and not find_spec("torch"):
        raise UserError(
            f"Running {source} needs PyTorch, which has no release for Intel Macs. Use another "
            "machine, or serve the model and evaluate it with --model openai:NAME."
        )
    folder, subfolder = user_path(source), config_file.rpartition("/")[0]
    if folder.is_dir():
        if not (folder / config_file).is_file():
            raise UserError(f"{folder} has no {config_file}. Name the folder of a saved model.")
        folder /= subfolder
        files = (p for p in folder.iterdir() if p.is_file() and not p.name.startswith(_NOT_WEIGHTS))
        return Checkpoint(str(folder), None, files_digest(folder, files))
    source, _, named_revision = source.partition("@")
    commit = hub_file(source, config_file, revision or named_revision or None).commit
    return Checkpoint(source, commit, f"{source}@{commit}", subfolder)


def files_digest(folder: Path, files: Iterable[Path]) -> str:
    """Hash the contents of the files, and their names inside the folder."""
    names = {file: file.relative_to(folder).as_posix() for file in files}
    with ThreadPoolExecutor() as pool:  # weights come in shards of several gigabytes
        digests = dict(zip(names.values(), pool.map(file_digest, names), strict=True))
    return f"sha256:{json_digest(digests)}"


def load_weights(model_class: Any, checkpoint: Checkpoint, **options: Any) -> Any:
    """Load a model for inference. Refuse missing weights, which transformers would randomise."""
    from transformers.utils.logging import set_tqdm_hook

    if not options.get("trust_remote_code"):
        _refuse_hub_kernels(checkpoint)
    options |= _NO_HUB_KERNELS
    # The Auto classes look for an adapter with these options alone.
    no_adapter = checkpoint.location | _NO_ADAPTER
    # This hides the loading bar. The library's own switch would hide the downloads' bars too.
    hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **kwargs | {"disable": True}))
    try:
        model, report = checkpoint.load(
            model_class, output_loading_info=True, adapter_kwargs=no_adapter, **options
        )
    finally:
        set_tqdm_hook(hook)
    # wav2vec2's masking vector serves training alone, and published checkpoints omit it.
    missing = sorted(key for key in report["missing_keys"] if "masked_spec_embed" not in key)
    if missing:
        raise UserError(
            f"{checkpoint.source} lacks {len(missing)} weights of {type(model).__name__}, such as "
            f"{missing[0]}, which would be random. Check that this is the whole checkpoint."
        )
    return model.eval()


def _refuse_hub_kernels(checkpoint: Checkpoint) -> None:
    from transformers import AutoConfig

    config = checkpoint.load(AutoConfig)
    for part in (config, config.get_text_config(decoder=True)):
        method = (getattr(part, "quantization_config", None) or {}).get("quant_method")
        if found := _NEED_HUB_KERNELS & {part.model_type, method}:
            raise UserError(
                f"{checkpoint.source} uses {min(found)}, for which transformers downloads code "
                "from the Hugging Face Hub and runs it. Choose another checkpoint. For an hf: "
                "model you can also allow the download with --set trust_remote_code=true."
            )


def project_in_float32(model: Any) -> None:
    """Make the output layer float32, because half-precision logits often tie."""
    import torch

    head = model.get_output_embeddings()
    if head.weight.dtype != torch.float32:
        head = copy.deepcopy(head).float()  # the input embeddings may share its weights
        head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        model.set_output_embeddings(head)


class HubFile(NamedTuple):
    path: Path
    commit: str


def hub_file(model: str, name: str, revision: str | None) -> HubFile:
    """Download a file, or find it in the cache."""
    from huggingface_hub import hf_hub_download  # a slow import, which `score` does not need
    from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError

    try:
        path = Path(hf_hub_download(model, name, revision=revision))
    except (HfHubHTTPError, LocalEntryNotFoundError, ValueError) as error:
        raise UserError(
            f"{model!r} is not a folder, and its file {name} could not be downloaded from the "
            f"Hugging Face Hub ({str(error).strip().splitlines()[0]:.120}). Check the name and the "
            "network. If the model is gated or private, run `hf auth login`."
        ) from error
    return HubFile(path, path.parents[len(Path(name).parts) - 1].name)


def hub_is_reachable(model: str, commit: str | None) -> bool:
    import httpx2
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import OfflineModeIsEnabled

    try:
        get_hf_file_metadata(hf_hub_url(model, "config.json", revision=commit))
    except (httpx2.ConnectError, httpx2.ConnectTimeout, OfflineModeIsEnabled):
        return False
    except httpx2.HTTPError:
        pass  # the loader retries, or reports it
    return True
