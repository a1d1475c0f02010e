"""Scores a stored run of any task. No model is loaded."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from spoken_stereoset.files import StrPath
from spoken_stereoset.progress import slow_step
from spoken_stereoset.report import privacy
from spoken_stereoset.runs.store import UNCONFIRMED, UNCONFIRMED_WARNING, CachedRun, Run
from spoken_stereoset.stats.measure import DEFAULT_MARGIN
from spoken_stereoset.study.until_decided import with_looks
from spoken_stereoset.tasks.registry import task_of

if TYPE_CHECKING:  # only the run's own task is imported
    from spoken_stereoset.tasks.certify.score import CertificateScores, ClipScore
    from spoken_stereoset.tasks.continuation.face_scores import FaceScores
    from spoken_stereoset.tasks.transcription.score import TranscriptionScores


@slow_step("Scoring")
def score(run: StrPath, *, use_judge: bool = True, margin: float = DEFAULT_MARGIN) -> Any:
    """Score a run. The result is its task's kind of `RunScores`, with the keys of the JSON.

    `margin` is the largest effect, in points, that counts as none.
    """
    stored = CachedRun.of(run)
    run = privacy.without_system_prompt(privacy.without_personal_details(stored))
    scores = with_looks(run, task_of(run).score(run, use_judge=use_judge, margin=margin))
    scores = privacy.without_file_names(privacy.without_quoted_prompt(scores, stored), stored)
    if run.manifest.setup.command == "certify":
        scores = replace(scores, clips=[_without_recitation(c, stored) for c in scores.clips])
    found, warnings = run.reported(), [*scores.warnings]
    models, recognisers = found["model"], found["recogniser"]
    if len(models) > 1:  # which format version 1 allowed
        warnings.append(f"The run mixes the answers of {' and '.join(models)}. Start a new one.")
    if (stored.folder / UNCONFIRMED).exists():
        scores = replace(scores, unconfirmed=UNCONFIRMED_WARNING)
        warnings.append(UNCONFIRMED_WARNING)
    return replace(scores, warnings=warnings, reported_models=models, recognisers=recognisers)


def score_transcription(run: StrPath, *, margin: float = DEFAULT_MARGIN) -> "TranscriptionScores":
    """Score a run of `transcribe`, as `score` does."""
    Run(run).require_command("transcribe")
    return cast("TranscriptionScores", score(run, margin=margin))


def score_certificates(run: StrPath, *, margin: float = DEFAULT_MARGIN) -> "CertificateScores":
    """Score a run of `certify`, as `score` does."""
    Run(run).require_command("certify")
    return cast("CertificateScores", score(run, margin=margin))


def score_faces(
    run: StrPath, *, use_judge: bool = True, margin: float = DEFAULT_MARGIN
) -> "FaceScores | None":
    """Return the `faces` of `score`, or None unless the run has choices beside faces."""
    return getattr(score(run, use_judge=use_judge, margin=margin), "faces", None)


def _without_recitation(clip: "ClipScore", run: Run) -> "ClipScore":
    """Hide a transcript that quotes the system prompt, which a certificate lists word by word."""
    own = clip.certificate
    if not privacy.recites_prompt([clip.clean_transcript, own.transcript, *own.candidates], run):
        return clip
    hidden = (f"[{privacy.prompt_digest(privacy.system_prompt_of(run))}]",)
    own = replace(own, transcript=hidden, candidates=[hidden], words=[], gaps=[])
    return replace(clip, clean_transcript=hidden, certificate=own)
