"""The `transcribe` task: asks a model for each clip's words, also in noise and beside faces."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from pydantic import Field, JsonValue

from spoken_stereoset.dataset.corpora.corpus import CorpusOptions, parse_columns
from spoken_stereoset.dataset.corpora.layouts import is_corpus, open_corpus
from spoken_stereoset.dataset.corpora.sample import CorpusSample
from spoken_stereoset.dataset.hub import MissingFileError
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, read_text
from spoken_stereoset.models.interface import Decoding, ReplyQuestion, Request
from spoken_stereoset.report.sections import Section
from spoken_stereoset.resources import shipped
from spoken_stereoset.runs import preflight
from spoken_stereoset.runs.job import Job, open_speech
from spoken_stereoset.runs.plan import LazyMedia, Plan, Stimulus, Trial, decoding_record
from spoken_stereoset.runs.store import Run, existing_run
from spoken_stereoset.stimuli.faces import Face, face_definitions, read_faces, with_each_face
from spoken_stereoset.stimuli.noise import CLEAN, NoiseCondition, SnrOption, noise_conditions
from spoken_stereoset.stimuli.vision_check import check_backend
from spoken_stereoset.tasks.options import FaceOptions, Listed, PathOption, ReplyOptions, RunOptions
from spoken_stereoset.tasks.task import Task
from spoken_stereoset.tasks.transcription.score import TranscriptionScores, score_transcription
from spoken_stereoset.tasks.transcription.sections import transcription_section


class TranscriptOptions(RunOptions):
    """The options that `transcribe` and `certify` share."""

    instruction: str | None = Field(
        default=None, description="The prompt that asks a speech LLM for a transcript."
    )
    seed: int = Field(default=0, description="The random seed for the added noise.")
    language: str | None = Field(
        default=None,
        pattern=r"^[A-Za-z]{2,3}([-_]\w{2,8})*$",
        title="TAG",
        description="The language of your recordings, such as es.",
    )

    def with_language(self, dataset: Dataset, location: str | None) -> tuple[Dataset, str | None]:
        """Declare the language of an opened dataset, if the option gives one."""
        if self.language:
            dataset.manifest = dataset.manifest.model_copy(update={"language": self.language})
        return dataset, location

    def record(self, question: ReplyQuestion) -> dict[str, JsonValue]:
        """Describe the question, for `Plan.settings`."""
        language = {"language": self.language} if self.language else {}
        decoding = decoding_record(question.decoding)
        return {"instruction": question.prompt, "decoding": decoding, **language}

    def prompt(self) -> str:
        """Return the instruction, or the shipped one."""
        return self.instruction or read_text(shipped("prompts") / "transcription.txt").strip()


class TranscribeOptions(TranscriptOptions, ReplyOptions, FaceOptions):
    snr: Listed[Sequence[SnrOption]] = Field(
        default=(), title="DB,..", description="Also transcribe at these signal-to-noise ratios."
    )
    noise: PathOption | None = Field(
        default=None,
        title="FOLDER",
        description="A folder of noise recordings to add in place of white noise.",
    )
    column: Listed[Sequence[str]] = Field(
        default=(),
        title="NAME=COLUMN",
        description="Say which column of a corpus holds NAME, as in speaker=client_id.",
    )
    subset: str | None = Field(
        default=None, description="Use only this config or language of a corpus."
    )
    split: str | None = Field(default=None, description="Use only this split of a corpus.")
    groups: PathOption | None = Field(
        default=None, title="TABLE", description="A table that maps a corpus's labels to groups."
    )
    speakers: int = Field(
        default=400, ge=1, description="The most speakers to sample from a corpus."
    )
    recordings: int = Field(
        default=20, ge=1, le=100, description="The most recordings to sample for each speaker."
    )


class Transcription(Task[TranscribeOptions, TranscriptionScores]):
    name = "transcribe"
    options = TranscribeOptions
    needs_probes_added = False
    source_help = "A dataset, a speech corpus, or a table of recordings."

    def open_dataset(
        self, source: StrPath, out: Path, options: TranscribeOptions
    ) -> tuple[Dataset, str | None]:
        reading = CorpusOptions(
            parse_columns(options.column), options.subset, options.split, options.groups
        )
        if not is_corpus(source, reading):
            with suppress(MissingFileError):  # a Hub dataset that is not one of ours
                return options.with_language(*open_speech(source, out))
        corpus = open_corpus(source, reading)
        voices = run.manifest.setup.dataset.voices if (run := existing_run(out)) else []
        sample = CorpusSample(corpus, reading, options.speakers, options.recordings, voices)
        return options.with_language(sample, None)

    def plan(self, job: Job, options: TranscribeOptions) -> Plan:
        noises = noise_conditions(options.snr, options.noise, options.seed)
        faces = read_faces(options.faces) if options.faces else []
        question = ReplyQuestion(options.prompt(), Decoding(options.max_new_tokens))
        conditions = [CLEAN, *(noise.name for noise in noises)]
        return Plan(
            partial(_stimuli, job, question, noises, faces),
            {"limit": options.limit, "conditions": [*conditions], "faces": len(faces)},
            {f"condition {n.name}": n.definition for n in noises} | face_definitions(faces),
            options.record(question),
            preflight=partial(check_transcriber, job, question, faces),
            # In noise, decoders often repeat themselves until the limit, which is a real error.
            is_unusable_if_truncated=lambda trial, _: trial.condition == CLEAN,
        )

    def score(self, run: Run, use_judge: bool, margin: float) -> TranscriptionScores:
        return score_transcription(run, margin)

    def sections(self, run: Run, scores: TranscriptionScores) -> list[Section]:
        return [transcription_section(scores)]


def _stimuli(
    job: Job, question: ReplyQuestion, noises: Sequence[NoiseCondition], faces: Sequence[Face]
) -> Iterator[Stimulus]:
    """The clean clip comes first, so empty replies in noise do not look like a broken model."""
    for clip in job.clips:
        clean = cache(partial(job.dataset.audio, clip))
        conditions = {CLEAN: LazyMedia(clip.audio_sha256, clean)}
        conditions |= {noise.name: noise.audio(clip, clean) for noise in noises}
        for name, audio in conditions.items():
            trial = Trial("transcription", name, None, clip.item.domain, clip.item.id, clip.id)
            stimulus = Stimulus([(trial, question)], audio)
            yield stimulus
            yield from with_each_face(stimulus, faces)


def check_transcriber(job: Job, question: ReplyQuestion, faces: Sequence[Face] = ()) -> list[str]:
    """Run the pre-flight. The word error rate already shows whether the model hears."""
    model, can = job.model, job.model.backend.abilities()
    preflight.require_audible(job.clips, model, can)
    if not can.replies:
        raise UserError(f"{model.name} cannot generate text, so it cannot transcribe.")
    samples = [
        Request({clip.audio_sha256: question}, job.dataset.audio(clip))
        for clip in preflight.sample_clips(job.dataset, job.clips)
    ]
    return check_backend(model, samples, faces)


TASK = Transcription()
