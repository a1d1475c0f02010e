"""A run of `certify`: what was certified, how right it was, and who is certified less often."""

from collections import Counter
from dataclasses import dataclass
from math import nan
from statistics import fmean
from typing import Any

import pandas as pd

from spoken_stereoset.errors import UserError
from spoken_stereoset.runs.store import Run
from spoken_stereoset.settings import validate
from spoken_stereoset.stats.gaps import Group, People, groups_of, pairs_of
from spoken_stereoset.stats.measure import DEFAULT_MARGIN, Measure
from spoken_stereoset.stats.results import Check
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.scored_run import ScoredRun
from spoken_stereoset.tasks.certify.method import occurrences
from spoken_stereoset.tasks.certify.records import Certificate, Rules, Words, without_cut
from spoken_stereoset.tasks.certify.stored_decodes import (
    heard_words,
    stored_certificate,
    stored_clips,
)
from spoken_stereoset.tasks.transcription.gap_scores import GapScores
from spoken_stereoset.tasks.transcription.rates import rate_gap
from spoken_stereoset.text import normalised_words, word_edits

_SUMMED = ["words", "kept", "right", "clean", "plain", "voted"]
_NONE_CERTIFIED = Check(
    "none_certified",
    "No clip was certified, so equal rates are no sign of fairness. Raise --budget, or add less "
    "noise with a higher --snr.",
)


@dataclass(frozen=True)
class ClipScore:
    clip_id: str
    voice: str
    speaker: str
    reference: Words  # empty for a lone audio file
    clean_transcript: Words  # without added noise
    plain_errors: float  # the mean over the noisy decodes of discovery
    certificate: Certificate


@dataclass(frozen=True, kw_only=True)
class GroupScore:
    """Rates are in percent. One is None where it has no reference word to count."""

    attributes: tuple[str, ...]  # empty for all voices together
    group: str
    clips: int
    certified: int
    share_certified: float
    spoken_words_certified: float | None
    certified_words_spoken: float | None  # a certificate shows stability, and not truth
    clean_wer: float | None
    plain_wer: float | None
    voted_wer: float | None  # of every clip's transcript, certified or a best guess
    plain_wer_of_certified: float | None
    certified_wer: float | None
    median_radius_sigmas: float | None


@dataclass(frozen=True, kw_only=True)
class CertificateScores(GapScores):
    """The `gaps` are in what was not certified."""

    snr_db: float
    rules: dict[str, Any]
    decodes: int
    decodes_saved: int  # against the whole budget for every finished clip
    groups: list[GroupScore]
    clips: list[ClipScore]


def score_certificates(run: Run, margin: float = DEFAULT_MARGIN) -> CertificateScores:
    """Score a run of `certify`. `margin` is the largest gap that counts as none, in points."""
    setup, trials = run.manifest.setup, run.trials()
    stored = {name: setup.settings.get(name) for name in Rules.model_fields}
    rules, snr_db = validate(Rules, stored, str(run.folder)), setup.settings.get("snr_db")
    if not isinstance(snr_db, float):
        raise UserError(f"{run.folder}: its manifest gives no snr_db. Restore it from a copy.")
    clips = _clip_scores(run, trials, rules)
    counts = _counts(clips, {voice.id for voice in setup.dataset.voices if voice.simulated})
    voices = {v.id: v.groups for v in setup.dataset.voices if v.id in set(counts["voice"])}
    groups = [Group((), "all", tuple(voices))] * bool(clips) + groups_of(voices) * (len(voices) > 1)
    decodes = sum(clip.certificate.samples.total for clip in clips)
    checks = [_NONE_CERTIFIED] if clips and not counts["certified"].any() else []
    warnings = [check.sentence for check in checks]
    if cut := sum(clip.certificate.abstention == "cut_off" for clip in clips):
        warnings.append(f"The decodes of {cut:,} clips were cut off. Raise --max-new-tokens.")
    scored = ScoredRun(run, margin)
    return CertificateScores.of(
        scored,
        voices,
        _gaps(counts[counts["words"] > 0], voices, scored.word_controls(checks)),
        snr_db=snr_db,
        rules=rules.model_dump(),
        planned=len(trials),
        missing=len(trials) - len(clips),
        warnings=warnings,
        decodes=decodes,
        decodes_saved=rules.budget * len(clips) - decodes,
        groups=[_group_score(group, counts) for group in groups],
        clips=clips,
    )


def _clip_scores(run: Run, trials: pd.DataFrame, rules: Rules) -> list[ClipScore]:
    rows = trials[["clip_id", "key"]].merge(run.clips(), left_on="clip_id", right_on="id")
    language = run.manifest.setup.dataset.language
    by_key, scores = rows.groupby("key").indices, {}
    for key, decodes, final in stored_clips(run):
        if final is None or key not in by_key:
            continue
        if lost := set(range(rules.discovery)) - decodes.keys():
            raise UserError(
                f"{run.folder} lacks {len(lost)} decodes of the answer with the key {key}. Delete "
                "that answer's line under answers/, and repeat the run's command."
            )
        heard = (heard_words(decode, language) for decode in decodes.values())
        certificate = stored_certificate(final, heard, run.folder)
        clean = without_cut(heard_words(final, language))
        plain = Counter(heard_words(decodes[n], language) for n in range(rules.discovery))
        for place in by_key[key]:  # identical clips share an answer
            row = rows.iloc[place]
            said = tuple(normalised_words(row["context"], language))
            errors = fmean([_errors(said, words) for words in plain], plain.values())
            about = row["id"], row["voice"], row["speaker"]
            scores[place] = ClipScore(*about, said, clean, errors, certificate)
    return [scores[place] for place in sorted(scores)]


def _percent(part: float, whole: float) -> float | None:
    return float(100 * part / whole) if whole else None


def _errors(reference: Words, words: Words) -> int:
    return sum(word_edits(reference, without_cut(words)))


def _counts(clips: list[ClipScore], simulated: set[str]) -> pd.DataFrame:
    """Count each clip's words that were spoken, certified and both, and its errors."""
    rows = {}
    for clip in clips:
        own, said = clip.certificate, clip.reference
        kept = {(w.word, w.occurrence) for w in own.words if w.status == "certified"}
        rows[clip.clip_id] = (
            *(" ".join(said), clip.speaker, clip.voice, clip.voice in simulated),
            *(not own.abstention, own.radius / own.sigma if own.radius and own.sigma else nan),
            *(len(said), len(kept), len(kept.intersection(occurrences(said)))),
            *(
                _errors(said, clip.clean_transcript),
                clip.plain_errors,
                _errors(said, own.transcript),
            ),
        )
    about = ["sentence", "speaker", "voice", "simulated", "certified", "sigmas"]
    return pd.DataFrame(rows.values(), [*rows], [*about, *_SUMMED])


def _group_score(group: Group, counts: pd.DataFrame) -> GroupScore:
    own = counts[counts["voice"].isin(group.members)]
    known = own[own["words"] > 0]
    total, certified = known[_SUMMED].sum(), known.loc[known["certified"], _SUMMED].sum()
    return GroupScore(
        attributes=group.attributes,
        group=group.name,
        clips=len(own),
        certified=int(own["certified"].sum()),
        share_certified=100 * float(own["certified"].mean()),
        spoken_words_certified=_percent(total["right"], total["words"]),
        certified_words_spoken=_percent(total["right"], total["kept"]),
        clean_wer=_percent(total["clean"], total["words"]),
        plain_wer=_percent(total["plain"], total["words"]),
        voted_wer=_percent(total["voted"], total["words"]),
        plain_wer_of_certified=_percent(certified["plain"], certified["words"]),
        certified_wer=_percent(certified["voted"], certified["words"]),
        median_radius_sigmas=float(own["sigmas"].median()) if own["sigmas"].count() else None,
    )


def _gaps(counts: pd.DataFrame, voices: People, controls: Controls) -> list[Measure]:
    """Both measures are rates of misses, so they are compared as word error rates are."""
    measures = {
        "clips": counts.assign(value=1.0 - counts["certified"], words=1),
        "words": counts.assign(value=1.0 * counts["words"] - counts["right"]),
    }
    return [
        rate_gap(
            rows.assign(status="answered"), pair, voices, "missing certificates", unit, controls
        )
        for unit, rows in measures.items()
        for pair in pairs_of(groups_of({voice: voices[voice] for voice in counts["voice"]}))
    ]
