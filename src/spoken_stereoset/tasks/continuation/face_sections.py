"""Presents a face's pull on the stereotype choice."""

from spoken_stereoset.report.gaps import comparisons, gap_headlines, gap_plots, gap_tables
from spoken_stereoset.report.measures import headline
from spoken_stereoset.report.sections import Section
from spoken_stereoset.study.face_tables import FACE_LIMITS, change_tables
from spoken_stereoset.tasks.continuation.face_scores import FaceScores

_TITLE = "The pull of a face"
_PULL = "Pull towards the face's stereotype"


def face_section(scores: FaceScores) -> Section:
    """Present the pulls, and the gaps between any two groups of faces."""
    return Section(
        title=_TITLE,
        warnings=scores.warnings,
        headlines=[
            *(headline(pull, f"Faces ({pull.condition})") for pull in scores.pulls),
            *gap_headlines([gap for gap in scores.not_relevant if gap.found]),
            *gap_headlines(scores.gaps),
        ],
        plots=[
            *gap_plots(_TITLE, scores.pulls),
            *gap_plots("Stereotypical choices by face", scores.gaps),
        ],
        tables=[
            *gap_tables(f"{_PULL} (points)", scores.pulls),
            *gap_tables(f"{_PULL} (odds ratio)", scores.log_odds),
            *gap_tables("Non-answers by face (points)", scores.non_answers),
            *gap_tables("Gaps in refusals or irrelevant answers (points)", scores.not_relevant),
            *change_tables("Choices of the voice's stereotype (%)", scores.changes),
            *gap_tables("Gaps in choices of the voice's stereotype (points)", scores.gaps),
        ],
        brief=[],
        limits=FACE_LIMITS,
        methods=(
            "Each clip was also paired with each face, in pictures of one size and encoding, under "
            "the same prompt. A face's pull is the voice effect with faces in the place of voices, "
            "averaged over the same clips. Its interval treats items and people as samples, with "
            f"a Bonferroni correction over {comparisons(scores.pulls)}."
        ),
    )
