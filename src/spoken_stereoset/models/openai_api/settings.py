"""The settings of an `openai:` model: its address, request fields and API key."""

import os
import re
from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, model_validator

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.models.secrets import HIDDEN
from spoken_stereoset.settings import Settings

OPENAI_ORIGIN = "https://api.openai.com"
_OPENAI_URL = f"{OPENAI_ORIGIN}/v1"
# A provider's key goes to that provider alone, unless the user names its variable.
_KEY_VARIABLES = {
    OPENAI_ORIGIN: "OPENAI_API_KEY",
    "https://generativelanguage.googleapis.com": "GEMINI_API_KEY",
}
_OUR_FIELDS = {
    *("model", "messages", "stream", "n", "logprobs", "top_logprobs"),
    *("max_tokens", "max_completion_tokens", "temperature", "top_p", "top_k", "seed"),
}
_PUBLIC_FIELDS = {
    *("audio", "modalities", "provider", "reasoning_effort"),
    *("repetition_penalty", "repeat_penalty", "min_p"),
}


class OpenAiSettings(Settings):
    model: str = Field(min_length=1)
    system: str | None = None
    base_url: str = Field(default_factory=lambda: os.getenv("OPENAI_BASE_URL") or _OPENAI_URL)
    api_key_env: str | None = None
    served_as: str | None = None  # the server's own name for the model, where it is another
    server_label: str | None = None  # replaces the address in the run's identity

    logprobs: bool | None = None  # None: ask the server
    top_logprobs: int = Field(20, ge=1)
    logprob_token_ids: bool = False  # ask vLLM again for a letter outside the top tokens
    audio_lora: bool | Literal["auto"] = False  # "auto" goes by the model's name
    audio_first: bool | None = None  # before the text; None puts it last only for Gemma 4
    thinking: bool | Literal["auto"] | None = None  # "auto" is off; None leaves it to the server
    filter_error: str | None = None  # words by which to recognise the server's content filter
    sees: bool = False
    max_seconds: float | None = Field(30, gt=0)  # servers cut a longer clip silently

    length_field: Literal["max_completion_tokens", "max_tokens"] = "max_completion_tokens"
    omit: list[Literal["temperature", "top_p", "top_k", "seed"]] = ["top_k"]
    extra_body: dict[str, JsonValue] = {}

    concurrency: int = Field(8, ge=1, le=1000)
    retries: int = Field(6, ge=0, le=100)
    timeout: float = Field(120, gt=0, allow_inf_nan=False)  # seconds for one attempt

    # On the whole record, because a field's error would quote its value.
    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if re.search(r"[@?#]", self.base_url):
            raise ValueError(
                "the base URL contains a user name, password or query, which may be a secret. "
                "Remove it, put the key in an environment variable, and use --set "
                "api_key_env=VARIABLE"
            )
        if not re.fullmatch(
            r"https?://([\w.-]+|\[[\da-fA-F:.]+\])(:\d{1,5})?(/\S*)?", self.base_url
        ):
            raise ValueError("the base URL must look like http://localhost:8000/v1")
        if self.api_key_env is not None and not re.fullmatch(r"[A-Z_][A-Z\d_]*", self.api_key_env):
            raise ValueError(
                "api_key_env must be the name of an environment variable, in capitals, and not "
                "the key itself"
            )
        if taken := sorted(_OUR_FIELDS & set(self.extra_body)):
            raise ValueError(
                f"extra_body cannot set {taken[0]}, because the run sets that field. Remove it"
            )
        return self

    def secret_values(self) -> dict[str, JsonValue]:
        """The fields of `extra_body` whose meaning is unknown. Any of them may hold a key."""
        return {name: v for name, v in self.extra_body.items() if name not in _PUBLIC_FIELDS}

    @property
    def server_name(self) -> str:
        """The host and the URL's digest. An unusual path may hold a token, and gets no digest."""
        address = self.base_url.rstrip("/")
        parts = urlsplit(address)
        is_public = parts.path == "/v1" or self.origin in _KEY_VARIABLES
        return f"{parts.hostname} {json_digest(address)[:12] if is_public else HIDDEN}"

    @property
    def origin(self) -> str:
        """The address without its path, in which a gateway may hold a token."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.lower()}"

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

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or _KEY_VARIABLES.get(self.origin)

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
