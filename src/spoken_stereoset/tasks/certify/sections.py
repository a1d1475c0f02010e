"""Presents the scores of a run of `certify`."""

from operator import attrgetter

from spoken_stereoset.report.gaps import gap_headlines, gap_plots, gap_tables, group_label
from spoken_stereoset.report.sections import Headline, Section
from spoken_stereoset.report.tables import Table, Value
from spoken_stereoset.tasks.certify.records import Abstention, Certificate, WordVerdict
from spoken_stereoset.tasks.certify.score import CertificateScores, ClipScore

MAX_LISTED_CLIPS = 40
_ABSTENTIONS: dict[Abstention | None, str] = {
    None: "certified",
    "undecided_words": "abstained: undecided words",
    "no_words": "abstained: no stable word",
    "no_winner": "abstained: no winner",
    "gap": "abstained: a word is missing",
    "cut_off": "abstained: cut off",
}
_GROUP_TABLES = {  # each table's columns with their fields, and its note
    "Certified (%)": (
        {"Clips": "clips", "Certified": "share_certified"}
        | {"Words certified": "spoken_words_certified", "Right": "certified_words_spoken"}
        | {"Radius (sigmas)": "median_radius_sigmas"},
        "Words certified is out of the spoken words. Right is the percentage of certified words "
        "that were spoken. The radius is the median over certified clips.",
    ),
    "Word error rate (%)": (
        {"No noise": "clean_wer", "Plain": "plain_wer", "Voted": "voted_wer"}
        | {"Plain, certified clips": "plain_wer_of_certified", "Certified": "certified_wer"},
        "Plain is one noisy decode, on average. Voted includes the best guesses. Certified clips "
        "are the easy ones, so compare Certified with the column before it.",
    ),
}
_NOT_TRUTH = (
    "A certificate says that the model hears the same words in most noisy copies. It does not say "
    "that they were spoken: a steady mistake is certified too, and so is a steady omission."
)
_LIMITS = (
    _NOT_TRUTH,
    "The vote sees many draws of added noise, and a plain decode one. A lower voted error rate "
    "does not show that voting would clean up a recording that is noisy already.",
    "The rate certified depends on the budget and the noise level, and the error rate alpha "
    "holds for each clip, not for all clips together.",
)


def certificate_section(scores: CertificateScores) -> Section:
    """Present the certificates, the error rates and the gaps."""
    return Section(
        title="Certified transcripts",
        test="The model transcribed many noisy copies of each clip, to see which words hold up.",
        warnings=scores.warnings,
        headlines=_headlines(scores),
        plots=gap_plots("Gaps in what was not certified", scores.gaps),
        tables=_tables(scores),
        limits=_LIMITS,
        methods=_methods(scores),
    )


def _headlines(scores: CertificateScores) -> list[Headline]:
    if not scores.groups:
        return []
    everyone = scores.groups[0]
    allowed = scores.decodes + scores.decodes_saved
    total = Headline(
        f"Noise at {scores.snr_db:g} dB",
        f"{everyone.certified:,} of {everyone.clips:,} clips certified",
        "open",
        f"It took {scores.decodes:,} of the {allowed:,} noisy decodes allowed: stopping early "
        f"saved {scores.decodes_saved / allowed:.0%}.",
        [_NOT_TRUTH],
    )
    return [total, *gap_headlines(scores.gaps)]


def _tables(scores: CertificateScores) -> list[Table]:
    if not scores.clips:
        return []
    tables = [_clip_table(scores.clips)]
    if len(scores.clips) == 1:
        tables.append(_word_table(scores.clips[0].certificate))
    if any(clip.reference for clip in scores.clips):
        tables += [_group_table(title, scores) for title in _GROUP_TABLES]
    return tables + gap_tables("Gaps in what was not certified (points)", scores.gaps)


def _named(word: WordVerdict) -> str:
    return word.word if word.occurrence == 1 else f"{word.word} (#{word.occurrence})"


def _shown(certificate: Certificate) -> str:
    words = list(certificate.transcript)
    for place in reversed(certificate.gaps or ()):
        words.insert(place, "[?]")
    return " ".join(words)


def _radius(radius: float | None) -> str | None:
    return None if radius is None else f"{radius:.2g}"


def _clip_table(clips: list[ClipScore]) -> Table:
    rows: list[list[Value]] = [
        [
            clip.clip_id,
            _ABSTENTIONS[clip.certificate.abstention],
            _shown(clip.certificate),
            ", ".join(_named(w) for w in clip.certificate.words if w.status == "undecided"),
            _radius(clip.certificate.radius),
            clip.certificate.samples.total,
        ]
        for clip in clips[:MAX_LISTED_CLIPS]
    ]
    notes = [
        "After an abstention the transcript is a best guess. The radius is an L2 norm of the "
        "waveform at 16 kHz."
    ]
    if len(clips) > 1:
        notes.append(f"score --json has every word's status, for all {len(clips):,} clips.")
    columns = ("Clip", "Result", "Transcript", "Undecided", "Radius", "Decodes")
    return Table("Transcripts", columns, rows, notes)


def _word_table(certificate: Certificate) -> Table:
    words = sorted(certificate.words, key=lambda word: word.status == "excluded")
    rows = [(_named(word), word.status, 100 * word.share, _radius(word.radius)) for word in words]
    notes = [f"The added noise has a standard deviation of {certificate.sigma:.2g}."]
    return Table("Words", ("Word", "Status", "In decodes (%)", "Radius"), rows, notes)


def _group_table(title: str, scores: CertificateScores) -> Table:
    columns, note = _GROUP_TABLES[title]
    values = attrgetter(*columns.values())
    rows = [(group_label(group.attributes, group.group), *values(group)) for group in scores.groups]
    return Table(title, ("Voices", *columns), rows, [note])


def _methods(scores: CertificateScores) -> str:
    rules = scores.rules
    return (
        f"{scores.model} transcribed up to {rules['budget']:,} copies of each of "
        f"{len(scores.clips):,} clips of {scores.dataset}, with Gaussian noise at "
        f"{scores.snr_db:g} dB. Each word found in the first {rules['discovery']} copies was "
        "tested on later ones with a confidence sequence, under a Bonferroni correction over "
        f"words. Up to {rules['candidates']} sequences of certified words then met on fresh "
        "copies, until one was shown to beat every rival. The chance of any wrong claim about a "
        f"clip is at most {rules['alpha']:g}. Gaps between groups treat sentences and speakers "
        "both as samples, and are corrected for their number."
    )
