"""The settings of a model on a server: its address, request fields and API key."""

import os
import re
import shlex
from collections.abc import Callable
from typing import ClassVar, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, model_validator

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.models.secrets import HIDDEN, without_folders
from spoken_stereoset.settings import Settings

OPENAI_KEY = "OPENAI_API_KEY"
REALTIME_RATE = 24_000  # the protocol's only rate for PCM audio
_OPENAI_URL = "https://api.openai.com/v1"
# A provider's key goes to that provider alone, unless the user names its variable.
_KEY_HOSTS = {
    OPENAI_KEY: r"api\.openai\.com",
    "GEMINI_API_KEY": r"generativelanguage\.googleapis\.com",
    "DASHSCOPE_API_KEY": r"(dashscope(-intl|-us)?|[\w-]+\.[\w-]+\.maas)\.aliyuncs\.com",
    "AZURE_OPENAI_API_KEY": r"[\w-]+\.(openai|cognitiveservices|services\.ai)\.azure\.com",
}
_API_VERSION = re.compile(r"\?api-version=([\w-]+)$")  # Azure's addresses may end in it
# A date, quantisation or extension after a model's name.
_RELEASE = r"(?:[-._:](?:\d{2,8}|i?q\d\w*|b?f\d\d|gguf|latest))*"
_PUBLIC_FIELDS = {
    *("audio", "modalities", "provider", "reasoning_effort"),
    *("repetition_penalty", "repeat_penalty", "min_p"),
}


class ServerSettings(Settings):
    """The settings that both protocols have."""

    schemes: ClassVar[tuple[str, ...]]
    own_fields: ClassVar[set[str]]  # the run sets them, so `extra_body` cannot

    model: str = Field(min_length=1)
    system: str | None = None
    base_url: str = Field(default_factory=lambda: os.getenv("OPENAI_BASE_URL") or _OPENAI_URL)
    api_key_env: str | None = None
    served_as: str | None = None  # the server's own name for the model, where it is another
    server_label: str | None = None  # replaces the address in the run's identity

    filter_error: str | None = None  # words by which to recognise the server's content filter
    sees: bool = False
    max_seconds: float | None = Field(30, gt=0)  # servers cut a longer clip silently
    extra_body: dict[str, JsonValue] = {}

    concurrency: int = Field(8, ge=1, le=1000)
    retries: int = Field(6, ge=0, le=100)
    timeout: float = Field(120, gt=0, allow_inf_nan=False)  # seconds for one whole response

    # On the whole record, because a field's error would quote its value.
    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        address = _API_VERSION.sub("", self.base_url)
        if re.search(r"[@?#]", address):
            raise ValueError(
                "the base URL contains a user name, password or query, which may be a secret. "
                "Remove it, put the key in an environment variable, and use --set "
                "api_key_env=VARIABLE"
            )
        parts = re.fullmatch(
            r"(https?|wss?)://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/\S*)?", address
        )
        if not parts:
            example = f"{self.schemes[0]}://localhost:8000/v1"
            raise ValueError(f"give the server's address with --base-url, in the form {example}")
        if parts[1] not in self.schemes:
            raise ValueError("a WebSocket address needs --model realtime:NAME")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z\d_]*", self.api_key_env):
            raise ValueError(
                "api_key_env must be the name of an environment variable, in capitals, and not "
                "the key itself"
            )
        if taken := sorted(self.own_fields & set(self.extra_body)):
            raise ValueError(
                f"extra_body cannot set {taken[0]}, because the run sets that field. Remove it"
            )
        return self

    def secret_values(self) -> dict[str, JsonValue]:
        """The fields of `extra_body` whose meaning is unknown. Any of them may hold a key."""
        return {name: v for name, v in self.extra_body.items() if name not in _PUBLIC_FIELDS}

    def identity(self, *names: str) -> dict[str, JsonValue]:
        """Describe the model and the server. `names` are the protocol's settings that count too."""
        parts = urlsplit(self.api_url)
        # An unusual path may hold a token, and so gets no digest.
        path = (
            json_digest(self.api_url)[:12] if parts.path == "/v1" or self.provider_key else HIDDEN
        )
        return {
            "model": without_folders(self.model),
            "served_as": self.served_as and without_folders(self.served_as),
            "server": self.server_label or f"{parts.hostname} {path}",
            **self.model_dump(mode="json", include={"extra_body", *names}),
        }

    def require_served(self, reported: str | None, quote: Callable[[str], str]) -> None:
        """Refuse another model's answer: llama.cpp ignores the name in the request."""
        names = self.served_as or self.model, reported or ""
        wanted, served = (name.partition("@")[0].rstrip("/").rpartition("/")[2] for name in names)
        if reported and not re.fullmatch(re.escape(wanted) + _RELEASE, served, re.IGNORECASE):
            raise UserError(
                f"{self.origin} answers as the model {quote(reported)!r}, but the run asked for "
                f"{names[0]!r}. Correct the model's name. If both names mean the same model, add "
                f"--set {shlex.quote(f'served_as={quote(reported)}')}."
            )

    @property
    def api_url(self) -> str:
        """The address as the client takes it: over HTTP, and with no query or endpoint."""
        address = re.sub("^ws", "http", _API_VERSION.sub("", self.base_url))
        return address.rstrip("/").removesuffix("/realtime").removesuffix("/chat/completions")

    @property
    def api_version(self) -> str | None:
        return match[1] if (match := _API_VERSION.search(self.base_url)) else None

    @property
    def origin(self) -> str:
        """The address without its path, in which a gateway may hold a token."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.lower()}"

    @property
    def provider_key(self) -> str | None:
        """The variable that holds the key of the provider at this address, if it is a known one."""
        patterns = {name: f"(https|wss)://{host}" for name, host in _KEY_HOSTS.items()}
        return next((name for name in patterns if re.fullmatch(patterns[name], self.origin)), None)

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or self.provider_key

    def key(self) -> str | None:
        if self.key_variable is None:
            return None
        key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]+", key):
            problem = "contains spaces or non-ASCII characters" if key else "is not set"
            raise UserError(
                f"The environment variable {self.key_variable} {problem}. "
                f"Set it to your key for {self.origin}."
            )
        return key


class ChatSettings(ServerSettings):
    schemes = ("http", "https")
    own_fields = {
        *("model", "messages", "stream", "n", "logprobs", "top_logprobs"),
        *("max_tokens", "max_completion_tokens", "temperature", "top_p", "top_k", "seed"),
    }

    stream: bool = False
    logprobs: bool | None = None  # None: ask the server
    top_logprobs: int = Field(20, ge=1)
    logprob_token_ids: bool = False  # ask vLLM again for a letter outside the top tokens
    audio_lora: bool | Literal["auto"] = False  # "auto" goes by the model's name
    audio_first: bool | None = None  # before the text; None puts it last only for Gemma 4
    audio_data_url: bool = False  # DashScope wants `data:;base64,` before the audio
    thinking: bool | Literal["auto"] | None = None  # "auto" is off; None leaves it to the server
    length_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    omit: list[Literal["temperature", "top_p", "top_k", "seed"]] = ["top_k"]

    @property
    def uses_audio_lora(self) -> bool:
        """Whether the model hears through an adapter that vLLM must be told to apply."""
        if self.audio_lora == "auto":
            return bool(re.search(r"granite-speech-3|phi-4-multimodal", self.model, re.I))
        return self.audio_lora

    @property
    def puts_audio_first(self) -> bool:
        """Whether the audio goes before the prompt. Gemma 4's model card puts it after."""
        if self.audio_first is None:
            return not re.search(r"gemma.?4(?!b)", f"{self.model} {self.served_as}", re.I)
        return self.audio_first


class RealtimeSettings(ServerSettings):
    schemes = ("ws", "wss", "http", "https")
    own_fields = {"model", "instructions", "tools", "max_output_tokens"}

    sample_rate: int = Field(REALTIME_RATE, ge=8_000, le=48_000)
    # The silence to send after each clip, for a server that ends a turn only on silence.
    silence_seconds: float | None = Field(None, gt=0, le=30)
