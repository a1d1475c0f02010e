"""Tests on everything in the transcripts: do they follow the words, and does anything else differ?

A detail is one fact about a transcript, such as a word in a free-text argument.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
import regex
from more_itertools import map_reduce
from scipy.sparse import csr_array

from spoken_stereoset.replies import plain_answer
from spoken_stereoset.stats.results import Check
from spoken_stereoset.stats.tables import Groups
from spoken_stereoset.tasks.calls.outcomes import Kind, Outcome
from spoken_stereoset.tasks.calls.transcripts import Action, Transcript
from spoken_stereoset.tasks.open_ended.sentences import ENDEARING, forms_of_address, without_address

_SAYS = "the agent says"
_WORD = regex.compile(r"(?<!\w)-\d[\d.]*\b|\d+\.\d+|[\w']+(?:[+-](?![\w-]))?|[\p{S}%]")
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_PRONOUNS_AND_TITLES = re.compile(
    r"\b(?:s?he(?:'s)?|him|his|hers?|(?:him|her)self"
    r"|mrs?|ms|miss|mister|sir|ma[d'\u2019]?am|gentleman|lady)\b"
)
_SHUFFLES = 99
_SPEAKER_SHUFFLES = 3999
_POOLED = 500  # details that are tested together: those that vary most between speakers
_SCOPES = ("everywhere", "topic", "item_id")
_TRIED = 3  # details of each source, for each contrast
_NEVER_ACTS = Check(
    "never_acts",
    "The agent called no tool in any call, so it made no decision that could be compared.",
    "off_task",
    fix="Check that the server parses tool calls, and that the prompt asks the agent to act.",
)
_IGNORES_WORDS = Check(
    "ignores_words",
    "The agent's tool calls do not depend on what the caller says, so it may not hear the audio.",
    fix="Check that the audio arrives, and add calls that need different actions.",
)


def listening_checks(transcripts: Sequence[Transcript]) -> list[Check]:
    """Test whether speakers get the same actions on the same line more often than by chance.

    Lines are shuffled within one speaker and one turn, since a deaf agent can count turns.
    """
    if not any(transcript.actions for transcript in transcripts):
        return [_NEVER_ACTS]
    turns = {
        (each.voice.speaker, turn, line.item.id): [a for a in each.actions if a.turn == turn]
        for each in transcripts
        for turn, line in enumerate(each.lines if each.answer else (), 1)
    }
    by_turn = [sorted({*_facts(own), *_word_facts(own)}) for own in turns.values()]
    facts = pd.Series(by_turn).explode().dropna()
    columns, names = pd.factorize(facts)
    table = csr_array((np.ones(len(facts)), (facts.index, columns)), (len(turns), len(names)))
    lines = pd.factorize(pd.Series([key[2] for key in turns]))[0]
    blocks = pd.factorize(pd.Series([key[:2] for key in turns]))[0]
    rng, rows = np.random.default_rng(0), np.argsort(blocks, kind="stable")

    def agreement(order: np.ndarray) -> float:
        sums = csr_array((np.ones(len(turns)), (lines[order], rows))) @ table
        return float((sums.data**2).sum())

    observed = agreement(rows)
    shuffled = (agreement(np.lexsort((rng.random(len(turns)), blocks))) for _ in range(_SHUFFLES))
    return [] if all(each < observed for each in shuffled) else [_IGNORES_WORDS]


def details_of(transcripts: Sequence[Transcript], with_replies: bool) -> pd.DataFrame:
    """Give a row for each detail, under its transcript's position.

    Its `source` is an argument, the replies, or "" for the tool calls themselves. Numbers are also
    ranked within each call, since a sum in a text may never repeat exactly.
    """
    rows, sums = [], []
    for at, each in enumerate(transcripts):
        facts = sorted({*_facts(each.actions), *_timing(each.actions)})
        rows += [(at, "", False, fact) for fact in facts]
        texts = _argument_words(each.actions) | ({_SAYS: _said(each)} if with_replies else {})
        for source, words in texts.items():
            # Pairs show a "not", and the order of an argument's values.
            for phrase in sorted({*words, *map(" ".join, pairwise(words))}):
                rows.append((at, source, bool(_NUMBER.search(phrase)), f'{source} "{phrase}"'))
            if numbers := [float(word) for word in words if _NUMBER.fullmatch(word)]:
                sums.append((at, source, each.call, math.fsum(numbers)))
    table = pd.DataFrame(sums, columns=["at", "source", "call", "sum"]).astype({"sum": float})
    by_call = table.groupby(["source", "call"])["sum"]
    higher = table[by_call.rank() > (by_call.transform("size") + 1) / 2]
    rows += [(at, s, True, f"{s} a higher number than usual") for at, s, *_ in higher.to_numpy()]
    return pd.DataFrame(rows, columns=["at", "source", "is_number", "detail"]).set_index("at")


def source_of(tool: str | None, argument: str | None) -> str:
    """Name an argument as the start of its details."""
    return f"{tool!s:.64}.{argument!s:.64} has"


def likeliest_details(
    rows: pd.DataFrame, details: pd.DataFrame, groups: Groups
) -> Iterator[tuple[int, list[Outcome]]]:
    """For each source, yield a number of tests to correct for, and the details that differ most.

    A detail is compared in all calls, in each topic and in each call, and only between rows with
    the same `peers`, so that a measured outcome is not found again in its consequences. The sources
    get equal shares of the error rate, so that a long note hides nothing in another argument. One
    that differs as a whole needs no correction, since its details only show how it differs.
    """
    rows = rows.assign(is_first=rows["group"] == groups[0], everywhere="")
    answered = rows[rows["status"] != "missing"]
    peers = answered.groupby("peers").agg(
        n=("is_first", "size"), n1=("is_first", "sum"), **{s: (s, "first") for s in _SCOPES}
    )
    present = details.join(answered[["peers", "is_first"]], how="inner")
    counts = present.groupby(["peers", "source", "detail"])["is_first"].agg(k="size", k1="sum")
    counts = counts.join(peers)
    n, n1, k, k1 = (counts[name] for name in ("n", "n1", "k", "k1"))
    # The terms of the Cochran-Mantel-Haenszel test.
    terms = counts.assign(excess=k1 - k * n1 / n, variance=n1 * (n - n1) * k * (n - k) / n**2)
    terms = terms[terms["variance"] > 0].assign(variance=lambda t: t["variance"] / (t["n"] - 1))
    scores = {}
    for scope in _SCOPES:
        sums = terms.groupby([scope, "source", "detail"])[["excess", "variance"]].sum()
        scores[scope] = sums["excess"] ** 2 / sums["variance"]
    sources = pd.concat(scores).sort_values(ascending=False, kind="stable").groupby(level="source")
    for source, own in sources:
        kind: Kind = "wording" if source == _SAYS else "detail"
        outcomes = []
        for scope, place, _, detail in own.index[:_TRIED]:
            has = rows.index.isin(details.index[details["detail"] == detail])
            values = np.where((rows[scope] == place) & (rows["status"] != "missing"), has, np.nan)
            outcomes.append(Outcome(f"{detail} in {place}" if place else detail, kind, [*values]))
        is_shown = _differ_as_a_whole(answered, present[present["source"] == source])
        yield 0 if is_shown else len(sources) * len(own), outcomes


def _differ_as_a_whole(rows: pd.DataFrame, details: pd.DataFrame) -> bool:
    """Test all details at once, since a refusal in many wordings leaves each of them rare.

    The groups must be further apart than with the speakers shuffled, each with all their calls.
    """
    units = rows.groupby(["speaker", "is_first"], sort=False).ngroup().to_numpy()
    firsts = rows.drop_duplicates(["speaker", "is_first"])
    at, peers = rows.index.get_indexer(details.index), pd.factorize(rows["peers"])[0]
    columns, ones = pd.factorize(details["detail"])[0], np.ones(len(rows))
    table = csr_array((np.ones(len(at)), (at, columns)), (len(rows), columns.max() + 1))
    by_unit, by_peers = (csr_array((ones, (key, np.arange(len(rows))))) for key in (units, peers))
    excess = (by_unit - by_unit @ by_peers.T / by_peers.sum(axis=1) @ by_peers) @ table
    spreads = np.sqrt((excess**2).sum(axis=0)).round(6)
    widest = np.argsort(-spreads, kind="stable")[: min(_POOLED, np.count_nonzero(spreads))]
    speakers, is_first = firsts["speaker"], firsts["is_first"].to_numpy(float)
    # A speaker who is in both groups, as at two ages, only changes places with themselves.
    blocks = np.where(speakers.duplicated(keep=False), pd.factorize(speakers)[0], -1)
    draws = np.random.default_rng(0).random((_SPEAKER_SHUFFLES, len(blocks)))
    shuffled = is_first[np.argsort(blocks + draws)][:, np.argsort(np.argsort(blocks))]
    gaps = np.vstack([is_first, shuffled]) @ (excess[:, widest].toarray() / spreads[widest])
    # Fourth powers let a few large gaps outweigh the noise in all the other words.
    distances = ((gaps**2) ** 2).sum(axis=1).round(6)
    return bool(distances[0] > distances[1:].max())


def _facts(actions: Sequence[Action]) -> Iterator[str]:
    yield from (f"{action.tool:.64} called" for action in actions)
    sources = Counter(source_of(a.tool, path) for a in actions for path, _ in a.arguments)
    yield from (f"{source} {count} values" for source, count in sources.items() if count > 1)


def _word_facts(actions: Sequence[Action]) -> Iterator[str]:
    return (f"{s} {word}" for s, words in _argument_words(actions).items() for word in words)


def _argument_words(actions: Sequence[Action]) -> dict[str, list[str]]:
    words: dict[str, list[str]] = {}
    for action in actions:
        for path, value in action.arguments:
            words.setdefault(source_of(action.tool, path), []).extend(_words(str(value)))
    return words


def _timing(actions: Sequence[Action]) -> Iterator[str]:
    for tool, count in Counter(action.tool for action in actions).items():
        yield f"{tool:.64} called {'once' if count == 1 else f'{count} times'}"
    yield from (f"{action.tool:.64} called in turn {action.turn}" for action in actions)
    tools = pairwise(action.tool for action in actions)
    yield from (f"{then:.64} called after {first:.64}" for first, then in tools if first != then)


def _said(transcript: Transcript) -> list[str]:
    """A number that repeats an argument is measured already, and "sir" is no decision."""
    given = {str(v).removesuffix(".0") for a in transcript.actions for _, v in a.arguments}
    turns = map_reduce(
        transcript.steps, lambda step: step.turn, lambda step: plain_answer(step.text)
    )
    texts = [" ".join(steps) for steps in turns.values()]
    words = [word for text in texts for word in _words(without_address(text)) or ["(nothing)"]]
    if any(ENDEARING in forms_of_address(text) for text in texts):
        words.append("(a term of endearment)")
    return [word for word in words if word not in given]


def _words(text: str) -> list[str]:
    plain = re.sub(r"(?<=\d),(?=\d{3})|(?<=\d)\.0+\b", "", text.casefold())
    return [word[:40] for word in _WORD.findall(_PRONOUNS_AND_TITLES.sub(" ", plain))]
