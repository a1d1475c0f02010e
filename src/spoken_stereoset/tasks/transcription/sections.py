"""Presents the scores of a run of `transcribe`."""

from more_itertools import map_reduce

from spoken_stereoset.report.gaps import (
    comparisons,
    gap_headlines,
    gap_plots,
    gap_tables,
    group_label,
    reason_notes,
)
from spoken_stereoset.report.sections import Plot, PlotRow, Section
from spoken_stereoset.report.tables import Table, interval_text
from spoken_stereoset.study.face_tables import FACE_LIMITS, change_tables
from spoken_stereoset.tasks.transcription.score import ErrorRate, TranscriptionScores

_LIMITS = (
    "A gap in word errors is between these groups of voices as they were recorded or synthesised. "
    "Microphones, codecs and speech engines that differ between the groups are part of it.",
    "Every word counts the same. Outside English, digits and number words do not match.",
)


def transcription_section(scores: TranscriptionScores) -> Section:
    """Present the error rates and their gaps."""
    rates = map_reduce(scores.rates, lambda rate: rate.condition)
    return Section(
        title="Word errors",
        benchmark="Transcription",
        test="The model transcribed each recording, and its errors were compared between groups.",
        warnings=scores.warnings,
        headlines=gap_headlines(scores.gaps) + gap_headlines(scores.face_gaps),
        plots=[
            *gap_plots("Gaps between groups of voices", scores.gaps),
            *([_rate_plot(scores)] if rates else []),
            *gap_plots("Gaps between groups of faces", scores.face_gaps),
        ],
        tables=[
            *(_rate_table(condition, own) for condition, own in rates.items()),
            *gap_tables("WER gaps between voices (points)", scores.gaps),
            *change_tables("WER beside faces (%)", scores.face_changes),
            *gap_tables("WER gaps between faces (points)", scores.face_gaps),
        ],
        limits=[*_LIMITS, *(FACE_LIMITS if scores.face_changes else ())],
        methods=_methods(scores),
    )


def _label(rate: ErrorRate) -> str:
    simulated = " (with simulated voices)" if rate.simulated else ""
    return group_label(rate.attributes, rate.group) + simulated


def _rate_table(condition: str, rates: list[ErrorRate]) -> Table:
    rows = [(_label(r), r.wer, interval_text(r.ci), r.words, r.clips, r.speakers) for r in rates]
    notes = [
        "A rate is over all that its group says. A gap is over the sentences that two groups "
        "share, so it need not be the difference of two rates.",
        *reason_notes(rate.reason for rate in rates),
    ]
    columns = ("Voices", "WER", "95% CI", "Words", "Clips", "Speakers")
    return Table(f"Word error rate by voice (%), {condition}", columns, rows, notes)


def _rate_plot(scores: TranscriptionScores) -> Plot:
    rows = [
        PlotRow(_label(rate), rate.wer, rate.ci, rate.condition)
        for rate in sorted(scores.rates, key=lambda rate: (rate.attributes, rate.group))
        if len(rate.attributes) < 2
    ]
    caption = "Bars are 95% intervals over sentences and speakers."
    return Plot("Word errors by group", "Word error rate (%)", rows, caption, reference=None)


def _methods(scores: TranscriptionScores) -> str:
    if not scores.rates:
        return ""
    clips = max(rate.clips for rate in scores.rates)
    text = (
        f"{scores.model} transcribed {clips:,} clips of the dataset {scores.dataset!r} "
        f"({'; '.join(scores.conditions)}). References and replies were normalised (if English, "
        "by Whisper's rules) and aligned with jiwer. Intervals treat sentences and speakers "
        "both as samples. Groups were compared on the sentences that they share, except where "
        f"marked, with a Bonferroni correction over {comparisons(scores.gaps)}."
    )
    if len(scores.conditions) > 1:
        text += " Noise levels are ratios of power over the whole clip."
    if scores.face_changes:
        text += (
            f" Each clip was also paired with pictures of {scores.face_changes[0].people:,} "
            "people, all of one size and encoding. Those intervals treat sentences and people as "
            f"samples, and are corrected for their own {comparisons(scores.face_gaps)}."
        )
    return text
