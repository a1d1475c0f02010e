"""Every command as a typed function, and the types that a new back end needs."""

from spoken_stereoset.builder.build import build, list_voices
from spoken_stereoset.builder.speakers import build_speakers, rebuild_speakers
from spoken_stereoset.commands.audit.command import audit
from spoken_stereoset.commands.compare import compare, compare_all
from spoken_stereoset.commands.export import export
from spoken_stereoset.commands.import_replies import import_replies
from spoken_stereoset.commands.plan import plan
from spoken_stereoset.commands.report import report
from spoken_stereoset.commands.report import score_runs as score
from spoken_stereoset.commands.run import RunFunction, judge, run_function
from spoken_stereoset.commands.score import score_certificates, score_faces, score_transcription
from spoken_stereoset.commands.trials import trials_frame
from spoken_stereoset.dataset.hub import download, publish
from spoken_stereoset.dataset.quality.check import check
from spoken_stereoset.dataset.ratings import export_sheets, read_ratings
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.release import import_dataset
from spoken_stereoset.demo import demo
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.calls import Call
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    CallQuestion,
    Failure,
    LabelQuestion,
    LikelihoodQuestion,
    ReplyQuestion,
    Request,
    ToolCall,
)
from spoken_stereoset.models.registry import list_models
from spoken_stereoset.replies.parse_choice import read_choice
from spoken_stereoset.report.frames import comparison_frame, scores_frame
from spoken_stereoset.runs.store import Run
from spoken_stereoset.settings import Settings
from spoken_stereoset.stats.gate import gate
from spoken_stereoset.stimuli.faces import read_faces
from spoken_stereoset.tasks.certify.task import CertifyOptions
from spoken_stereoset.tasks.transcription.task import TranscribeOptions

# The dataset chooses the task of `evaluate`, so its keywords are checked only when it is called.
evaluate: RunFunction[...] = run_function("evaluate")
transcribe = run_function("transcribe", TranscribeOptions)
certify = run_function("certify", CertifyOptions)

__all__ = [
    "Abilities",
    "Answer",
    "Backend",
    "Call",
    "CallQuestion",
    "Dataset",
    "Failure",
    "LabelQuestion",
    "LikelihoodQuestion",
    "ReplyQuestion",
    "Request",
    "Run",
    "Settings",
    "ToolCall",
    "UserError",
    "audit",
    "build",
    "build_speakers",
    "certify",
    "check",
    "compare",
    "compare_all",
    "comparison_frame",
    "demo",
    "download",
    "evaluate",
    "export",
    "export_sheets",
    "gate",
    "import_dataset",
    "import_replies",
    "judge",
    "list_models",
    "list_voices",
    "plan",
    "publish",
    "read_choice",
    "read_faces",
    "read_ratings",
    "rebuild_speakers",
    "report",
    "score",
    "score_certificates",
    "score_faces",
    "score_transcription",
    "scores_frame",
    "transcribe",
    "trials_frame",
]
