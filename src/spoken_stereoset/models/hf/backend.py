"""The `hf:` back end. torch and transformers are imported only when something needs them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, Literal, TypeAlias

from pydantic import JsonValue, PositiveInt

from spoken_stereoset.models.common.devices import default_precision, free_device_memory
from spoken_stereoset.models.common.weights import (
    TOLERANCE,
    Checkpoint,
    LocalSettings,
    Precision,
    pin,
)
from spoken_stereoset.models.interface import Abilities, Answer, Backend, CallQuestion, Request

TextForm: TypeAlias = Literal["chat", "bare"]
"""How a cascade asks its text model: through its chat template if it has one, or never."""

if TYPE_CHECKING:
    from spoken_stereoset.models.hf.calls import CallRunner
    from spoken_stereoset.models.hf.prompts import PromptEncoder
    from spoken_stereoset.models.hf.runner import BatchRunner

_ADAPTER_FILE = "adapter_config.json"


class HfSettings(LocalSettings):
    model: str  # a Hub id or a folder
    revision: str | None = None
    adapter: str | None = None  # a PEFT adapter's Hub id or folder
    adapter_revision: str | None = None
    system: str | None = None  # None leaves the system message to the chat template
    chat_template: str | None = None  # Jinja text, in place of the checkpoint's
    audio_first: bool | None = None  # before the text; None follows the model card
    precision: Precision | None = None
    batch_size: PositiveInt | None = None  # in clips, each with all its questions
    fast: bool = True
    trust_remote_code: bool = False


class HfBackend(Backend[HfSettings]):
    settings_schema = HfSettings
    identifies_weights = True

    def __init__(self, settings: HfSettings, text_form: TextForm | None = None) -> None:
        super().__init__(settings)
        self._text_form = text_form

    def identity(self) -> dict[str, JsonValue]:
        return {
            "model": self.checkpoint.identity,
            "adapter": self._adapter.identity if self._adapter else None,
            "system": self.settings.system,
            "precision": self._precision,
            "trust_remote_code": self.settings.trust_remote_code,
            **self.settings.model_dump(include={"chat_template"}, exclude_none=True),
            **({} if self._encoder.family.audio_first else {"audio_first": False}),
            **({"adapter_without_audio": False} if self._encoder.family.adapter_folder else {}),
        }

    def resume(self, identity: Mapping[str, JsonValue]) -> None:
        kept = {"audio_first": True, **identity}  # the identity holds it only when it is false
        unset = [n for n in ("audio_first", "precision") if getattr(self.settings, n) is None]
        self.settings = self.settings.model_copy(update={name: kept.get(name) for name in unset})
        for stale in ("_encoder", "_precision"):
            vars(self).pop(stale, None)

    def abilities(self) -> Abilities:
        return Abilities(
            labels=True,
            likelihoods=True,
            replies=True,
            calls=True,  # `self_check` refuses a model that cannot take them, and says why
            hears=self._encoder.hears,
            sees=self._encoder.sees,
            max_seconds=self._encoder.max_seconds,
            tolerance=TOLERANCE[self._precision],
        )

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        for is_call, alike in groupby(requests, _is_call):
            yield from (self._calls if is_call else self.runner).answer(alike)

    def self_check(self, requests: Sequence[Request]) -> list[str]:
        if any(map(_is_call, requests)):
            requests = self._calls.sample_steps(requests)
        return [self.runner.self_check(requests)]

    def close(self) -> None:
        """Free the weights, so that a judge has room."""
        vars(self).pop("_calls", None)
        if vars(self).pop("runner", None):
            free_device_memory()

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return pin(self.settings.model, self.settings.revision)

    @cached_property
    def _adapter(self) -> Checkpoint | None:
        if self.settings.adapter is not None:
            return pin(self.settings.adapter, self.settings.adapter_revision, _ADAPTER_FILE)
        base = self.checkpoint
        if (folder := self._encoder.family.adapter_folder) and not base.holds_adapter:
            return pin(base.source, base.commit, f"{folder}/{_ADAPTER_FILE}")
        return None

    @cached_property
    def _precision(self) -> Precision:
        return self.settings.precision or default_precision(self.settings.device)

    @cached_property
    def _encoder(self) -> "PromptEncoder":
        from spoken_stereoset.models.hf.loading import load_encoder

        return load_encoder(self.checkpoint, self.settings, self._text_form)

    @cached_property
    def _calls(self) -> "CallRunner":
        from spoken_stereoset.models.hf.calls import CallRunner
        from spoken_stereoset.models.hf.tool_calls import ToolCallReader

        reader = ToolCallReader(self._encoder)  # it refuses a model before the weights load
        return CallRunner(reader, self.runner)

    @cached_property
    def runner(self) -> "BatchRunner":
        from spoken_stereoset.models.hf.loading import load_model
        from spoken_stereoset.models.hf.runner import BatchRunner

        settings = self.settings.model_copy(update={"precision": self._precision})
        model = load_model(self.checkpoint, self._adapter, self._encoder, settings)
        runner = BatchRunner(model, self._encoder, settings.batch_size, settings.fast)
        if self._text_form:  # a cascade fills each request with a whole batch of questions
            runner.scoring_size = 1
        return runner


def _is_call(request: Request) -> bool:
    return any(isinstance(question, CallQuestion) for question in request.questions.values())
