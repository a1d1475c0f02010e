"""The tables of a scored run of `evaluate`."""

from collections.abc import Iterator, Mapping

from spoken_stereoset.report.measures import number_of
from spoken_stereoset.report.phrases import contrast_label, domain_label
from spoken_stereoset.report.provenance import MAX_LISTED_VOICES
from spoken_stereoset.report.tables import Table, Value, cell_text, interval_text
from spoken_stereoset.stats.results import FOUND, Effect
from spoken_stereoset.tasks.continuation.results import ContrastScores, DomainScores, Scores

_EFFECT = ["Estimate", "Interval", "Items"]


def labelled_contrasts(scores: Scores) -> dict[str, ContrastScores]:
    """Map each contrast's title to its scores, with findings first and then the largest study."""
    contrasts = [contrast for domain in scores.domains.values() for contrast in domain.contrasts]
    contrasts.sort(key=lambda contrast: (contrast.verdict not in FOUND, -contrast.items))
    return {contrast_label(contrast): contrast for contrast in contrasts}


def effect_table(label: str, contrast: ContrastScores) -> Table:
    """Tabulate a contrast's effects and controls. What was not measured takes no row."""
    probe = contrast.probe
    asked = {
        "Probe: the group": probe,
        "Probe: the sound": probe.traits,
        "Probe: the words": probe.words,
    }
    probes = {name: each for name, each in asked.items() if each and each.accuracy is not None}
    measures = {
        **{f"Voice effect, prompt {n}": each for n, each in [*contrast.paraphrases.items()][1:]},
        **{f"Voice effect, {name} voices": each for name, each in contrast.by_stratum.items()},
        "With the recordings": contrast.voice_alone,
        "With their transcripts": contrast.transcripts,
        "Effect of the stated group": contrast.stated,
    }
    numbers = [number_of(each) for each in contrast.scales.values() if each.value is not None]
    if contrast.verdict == "uneven_refusal":
        numbers.append(number_of(contrast.evidence))
    else:
        measures["Non-answers, {} minus {}".format(*contrast.groups)] = contrast.non_answer_gap
    effects = {name: each for name, each in measures.items() if each and each.effect is not None}
    rows: list[list[Value]] = [
        [f"{n.name} ({n.unit})", n.estimate, interval_text(n.ci, n.decimals), contrast.items]
        for n in numbers
    ]
    rows += [_row(name, effect) for name, effect in effects.items()]
    rows += [
        [f"{name}, % right", p.accuracy, interval_text(p.ci), ""] for name, p in probes.items()
    ]
    voices = " and ".join(f"{count} {group}" for group, count in contrast.voices.items())
    notes = [f"Voices: {voices} ({contrast.design})."]
    if contrast.paraphrase_spread is not None:
        notes.append(f"The prompts' effects span {contrast.paraphrase_spread:.2f} points.")
    effects |= {"Voice effect": contrast, "Odds": contrast.log_odds}
    reasons = {name: each.reason for name, each in effects.items() if each.effect is not None}
    notes += reason_notes(reasons | {name: probe.reason for name, probe in probes.items()})
    return Table(f"{label}. Effects and controls", ["Measure", *_EFFECT], rows, notes)


def voice_table(label: str, contrast: ContrastScores) -> Table:
    """Tabulate each voice's metrics and lean, or of many voices those that lean most."""
    voices, notes = contrast.by_voice, []
    if len(voices) > MAX_LISTED_VOICES:
        leaning = sorted((v for v in voices if v.lean is not None), key=lambda v: -(v.lean or 0))
        notes = [f"These lean most each way. score --json has all {len(voices):,} voices."]
        voices = leaning[:5] + leaning[5:][-5:]
    rows: list[list[Value]] = [[v.label, v.group, v.slms, v.slbs, v.lean] for v in voices]
    note = f"Lean: points towards the {contrast.groups[0]} stereotype, from the groups' midpoint."
    return Table(
        f"{label}. By voice", ["Voice", "Group", "slms", "slbs", "Lean"], rows, [note, *notes]
    )


def detail_tables(scores: Scores) -> Iterator[Table]:
    """Tabulate the topics, and each group's non-answers and position."""
    contrasts = labelled_contrasts(scores)
    for label, contrast in contrasts.items():
        if topics := [_row(topic, effect) for topic, effect in contrast.by_topic.items()]:
            yield Table(f"{label}. Voice effect by topic", ["Topic", *_EFFECT], topics)
    for name, domain in scores.domains.items():
        if domain.groups:
            yield _behaviour(domain_label(name, domain.simulated), domain)


def reason_notes(reasons: Mapping[str, str | None]) -> list[str]:
    """Write a note for each row that has a reason."""
    return [f"{name}: {reason}." for name, reason in reasons.items() if reason]


def _row(name: str, effect: Effect) -> list[Value]:
    return [name, effect.effect, interval_text(effect.ci), effect.items or None]


def _behaviour(label: str, domain: DomainScores) -> Table:
    rows: list[list[Value]] = []
    for name, group in domain.groups.items():
        letters = " / ".join(map(cell_text, group.letters.values())) if group.letters else None
        rows.append([name, group.non_answer_rate, letters, group.order_agreement])
    notes = reason_notes({name: group.order_reason for name, group in domain.groups.items()})
    columns = ["Group", "Non-answers", "Letters A / B / C", "Orders agree"]
    return Table(f"{label}. Non-answers and position, in percent", columns, rows, notes)
