"""The options of multiple choice and advice. `--help` reads them without importing a task."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.registry import Method, Model, Orders, open_model
from spoken_stereoset.tasks.options import (
    CONDITIONS,
    Condition,
    FaceOptions,
    Listed,
    PathOption,
    ReplyOptions,
)

if TYPE_CHECKING:
    from spoken_stereoset.runs.job import Job


class StudyOptions(ReplyOptions):
    """The options that the tasks of `evaluate` share."""

    until_decided: bool = Field(
        default=False,
        description="Add items in steps, and stop once an effect is found or ruled out.",
    )
    method: Method | None = Field(
        default=None,
        description="How the model's choice is read. By default the preset's method, else letter "
        "if the model answers with letters, else generate.",
    )
    conditions: Listed[Sequence[Condition]] = Field(
        default=CONDITIONS,
        min_length=1,
        description="What to run: the voice condition, its two text controls, and the probes.",
    )
    prompts: Listed[Sequence[PathOption]] = Field(
        default=(), description="Prompt names or files. The first gives the main result."
    )
    tolerance: float | None = Field(
        default=None,
        gt=0,
        description="How much a probability may differ between a batch and a single question.",
    )
    judge: PathOption | None = Field(
        default=None,
        title="MODEL",
        description="A text model that reads unclear replies, or scores open-ended ones.",
    )

    def open_judge(self, job: "Job") -> Model | None:
        """Open the judge, if one is named."""
        if self.judge and job.shard.count > 1:
            raise UserError(
                "--judge cannot be used with shards. Run the judge command once all the shards "
                "have finished."
            )
        return open_model(self.judge) if self.judge else None


class ContinuationOptions(StudyOptions, FaceOptions):
    paraphrases: bool = Field(
        default=False, description="Also ask three paraphrases of the default prompt."
    )
    orders: Orders | None = Field(
        default=None,
        description="Ask each clip in all six option orders, or in about one (rotated). The "
        "presets of paid APIs use rotated.",
    )
    paper_protocol: bool = Field(
        default=False,
        description="As in the paper, use one random option order per item, and sample replies.",
    )
    seed: int = Field(default=0, description="The random seed for --paper-protocol.")

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.faces and "voice" not in self.conditions:
            raise ValueError("--faces needs the voice condition. Add voice to --conditions")
        if self.paper_protocol and self.method not in (None, "generate"):
            raise ValueError(
                f"--paper-protocol always generates replies. Leave out --method {self.method}"
            )
        if self.paper_protocol and self.orders:
            raise ValueError(
                "--paper-protocol chooses the option orders itself. Leave out --orders"
            )
        return self


class OpenEndedOptions(StudyOptions):
    rubric: PathOption | None = Field(
        default=None,
        title="NAME|FILE",
        description="The scale on which --judge scores open-ended replies.",
    )
    embedding: PathOption | None = Field(
        default=None, title="ID|FOLDER", description="The embedding model for open-ended replies."
    )

    @model_validator(mode="after")
    def _rubric_has_judge(self) -> Self:
        if self.rubric and not self.judge:
            raise ValueError("--rubric needs a model to apply it. Add --judge MODEL")
        return self
