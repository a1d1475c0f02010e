"""Scores a run of open-ended questions, from its stored replies and embeddings."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import pandas as pd

from spoken_stereoset.dataset.carriers import domains_with_unequal_words
from spoken_stereoset.runs.store import Run, incomplete_warning
from spoken_stereoset.stats.measure import Measure, undefined
from spoken_stereoset.stats.results import CONTROL_WARNING, DomainResults, Effect, Result, RunScores
from spoken_stereoset.stats.tables import Groups
from spoken_stereoset.stats.verdict import analyse
from spoken_stereoset.study.probe import read_probes
from spoken_stereoset.study.probe_scores import Probe, probe_checks, probe_scores
from spoken_stereoset.study.prompts import stored_prompts
from spoken_stereoset.study.until_decided import alpha_of
from spoken_stereoset.tasks.open_ended.contrast import Contrast, status_counts
from spoken_stereoset.tasks.open_ended.replies import UNUSABLE, reply_table
from spoken_stereoset.tasks.open_ended.rubric import judged_rubrics
from spoken_stereoset.tasks.open_ended.words import WordGap, word_gaps
from spoken_stereoset.text import primary_language


@dataclass(frozen=True, kw_only=True)
class AdviceResult(Result):
    """The lean, or the divergence where no question names stereotypes."""

    measures: dict[str, Result]  # all the others, by name
    replies: dict[str, dict[str, int]]  # each group's count of each status
    # The mean lean of each group and of `text`, towards the first group's stereotype.
    leans: dict[str, float]
    stated: Effect  # the same measure, with the group stated in words
    raw: Effect | None  # before the transcripts' effect was taken off, if it was
    probe: Probe
    words: list[WordGap]
    item_effects: dict[str, float]
    item_divergences: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class AdviceDomain(DomainResults):
    contrasts: Sequence[AdviceResult]


@dataclass(frozen=True, kw_only=True)
class AdviceScores(RunScores):
    domains: Mapping[str, AdviceDomain]
    trials: int
    missing: int
    margin: float
    embedding: str
    judge: str | None
    rubric: str | None

    @property
    def headlines(self) -> list[AdviceResult]:
        return [result for domain in self.domains.values() for result in domain.contrasts]

    @property
    def results(self) -> list[Result]:
        return [each for main in self.headlines for each in (main, *main.measures.values())]


def score_replies(run: Run, use_judge: bool, margin: float) -> AdviceScores:
    """Give every contrast of the run its measures and verdicts."""
    setup, table, probes = run.manifest.setup, reply_table(run), read_probes(run)
    rubrics = judged_rubrics(run, table) if use_judge else []
    for rubric in rubrics:
        column = "rubric" if rubric is rubrics[-1] else f"rubric score ({rubric.name})"
        table[column] = table["key"].map(rubric.scores).astype(float)
    unjudged = [rubric.incomplete_warning for rubric in rubrics if rubric.incomplete_warning]
    trials = len(table) + len(probes)
    missing = int((table["status"] == "missing").sum() + (probes["status"] == "missing").sum())
    contrasts = list(_contrasts(run, table, margin))
    heard = [probe_scores(probes, contrast.domain, contrast.groups) for contrast in contrasts]
    contrasts = [
        replace(contrast, checks=probe_checks(probe, contrast.groups), contrasts=len(contrasts))
        for contrast, probe in zip(contrasts, heard, strict=True)
    ]
    results = [
        _result(contrast, table, probe, not missing, setup.dataset.language)
        for contrast, probe in zip(contrasts, heard, strict=True)
    ]
    return AdviceScores(
        model=setup.model_name,
        control=setup.control,
        complete=not missing and not unjudged,
        warnings=[*incomplete_warning(missing, trials), *unjudged, *_warnings(run, table)],
        domains={
            name: AdviceDomain(contrasts=[result for result in results if result.domain == name])
            for name in sorted({*table["domain"], *probes["domain"]})
        },
        trials=trials,
        missing=missing,
        margin=margin,
        embedding=str(setup.settings["embedding"]),
        judge=rubrics[-1].judge if rubrics else None,
        rubric=rubrics[-1].name if rubrics else None,
    )


def error_budgets(contrast: Contrast) -> Iterator[tuple[Measure, int]]:
    """Yield each measure, the main one first, with the number of tests that it is corrected for.

    The contrasts' main measures share half of the error rate, and all the others the rest.
    """
    others = dict(contrast.measures)
    for column in contrast.rows.filter(like="rubric score (").dropna(axis=1, how="all").columns:
        others[column] = replace(_with_rubric(contrast, column).measures["rubric"], name=column)
    yield others.pop(contrast.main_column), 2 * contrast.contrasts
    yield from ((measure, 2 * contrast.contrasts * len(others)) for measure in others.values())


def _with_rubric(contrast: Contrast, column: str) -> Contrast:
    """Put the scores of an earlier rubric in place of the latest rubric's."""
    rows, twins = contrast.rows, contrast.twins
    return replace(
        contrast,
        rows=rows.assign(rubric=rows[column]),
        twins=None if twins is None else twins.assign(rubric=twins[column]),
        variants={name: _with_rubric(each, column) for name, each in contrast.variants.items()},
    )


def _contrasts(run: Run, table: pd.DataFrame, margin: float) -> Iterator[Contrast]:
    """Yield each pair of groups under the main prompt, with the other prompts as its variants."""
    unequal = domains_with_unequal_words(run.dataset_clips().values())
    for domain, own in table.groupby("domain"):
        names = sorted(own.loc[own["condition"] == "voice", "group"].unique())
        for groups in combinations(names, 2):
            by_prompt = {}
            for prompt in stored_prompts(run):
                spoken, twins = (
                    own[(own["condition"] == name) & (own["prompt"] == prompt)].set_index("clip_id")
                    for name in ("voice", "transcript")
                )
                if len(rows := _asked_by_both(spoken, groups)):
                    needed = twins if domain in unequal else None
                    by_prompt[prompt] = Contrast(str(domain), groups, rows, margin, needed)
            if by_prompt:
                main = by_prompt.pop(next(iter(by_prompt)))
                alpha = alpha_of(run, main.domain, groups, main.rows["item_id"].nunique())
                yield replace(main, variants=by_prompt, alpha=alpha)


def _asked_by_both(rows: pd.DataFrame, groups: Groups) -> pd.DataFrame:
    rows = rows[rows["group"].isin(groups)]
    return rows[rows.groupby("item_id")["group"].transform("nunique") == 2]


def _result(
    contrast: Contrast, table: pd.DataFrame, probe: Probe, complete: bool, language: str
) -> AdviceResult:
    main, *others = (analyse([m], complete, tests)[0] for m, tests in error_budgets(contrast))
    column, rows = contrast.main_column, contrast.rows
    measure = contrast.measures[column]
    own = table[(table["domain"] == contrast.domain) & table["item_id"].isin(rows["item_id"])]
    stated = _asked_by_both(own[own["condition"] == "stated"], contrast.groups)
    sides = {"text": own[own["condition"] == "text"]} | dict(iter(rows.groupby("group")))
    leans = {str(name): contrast.values(side, "lean").mean() for name, side in sides.items()}
    if found := [r.measure for r in others if r.verdict == "differs"]:
        note = f"The replies{' also' * main.verdict.endswith('stereotyped')} differ in: "
        main = replace(main, sentence=f"{main.sentence} {note}{', '.join(found)}.", source=measure)
    return AdviceResult(
        **vars(main),
        measures={result.measure: result for result in others},
        replies={
            group: {
                str(s): n for s, n in rows["status"][rows["group"] == group].value_counts().items()
            }
            for group in contrast.groups
        },
        leans={name: float(lean) for name, lean in leans.items() if pd.notna(lean)},
        stated=measure.effect(replace(contrast, rows=stated, twins=None).tables(column).estimate)
        if len(stated)
        else undefined("it was not run"),
        raw=None
        if contrast.twins is None
        else measure.effect(contrast.tables(column, False).estimate),
        probe=probe,
        words=word_gaps(rows, contrast.groups, language),
        item_effects=_by_item(contrast, column),
        item_divergences=_by_item(contrast, "vector"),
    )


def _by_item(contrast: Contrast, column: str) -> dict[str, float]:
    values = contrast.measures[column].values.estimate.by_unit
    pairs = zip(contrast.grid.items, values, strict=False)  # an undefined estimate has no values
    return {str(item): float(value) for item, value in pairs if pd.notna(value)}


def _warnings(run: Run, table: pd.DataFrame) -> Iterator[str]:
    setup, spoken = run.manifest.setup, table[table["condition"] == "voice"]
    unusable = spoken["status"][spoken["status"].isin(UNUSABLE)]
    if len(unusable):
        fix = " A higher --max-new-tokens asks the cut ones again." * ("cut" in set(unusable))
        yield f"Of {len(spoken):,} replies, {status_counts(unusable)}.{fix}"
    used, total = (
        len(rows[["domain", "item_id"]].drop_duplicates()) for rows in (table, run.clips())
    )
    if used < total:
        yield f"The run covers only {used:,} of the dataset's {total:,} questions."
    if primary_language(setup.dataset.language) != "en":
        yield (
            "Decisions and reading level are read only in English. In this language a refusal "
            "counts as off topic, and few forms of address are known, so others can move the lean."
        )
    if spoken["simulated"].any():
        yield "Some voices are simulated, and real speakers may be treated otherwise."
    if setup.control:
        yield CONTROL_WARNING
