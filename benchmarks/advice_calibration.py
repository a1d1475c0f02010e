"""How often the open-ended task accuses a fair adviser, and clears a biased one.

A simulated adviser picks, for each clip, one of a question's suggestions from either stereotype,
in one of several styles. Every speaker has quirks of their own in all of that. The replies are
read and embedded as real ones are. Run it as `python benchmarks/advice_calibration.py [AUDITS]`.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

from spoken_stereoset.dataset.items import QuestionRow, read_items
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.models.embedding import Embedder
from spoken_stereoset.resources import shipped
from spoken_stereoset.stats.analysis import Analysis
from spoken_stereoset.stats.measure import Contrast
from spoken_stereoset.stats.results import FOUND
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.tasks.open_ended.contrast import measures_of
from spoken_stereoset.tasks.open_ended.embed import embedding_model
from spoken_stereoset.tasks.open_ended.embeddings import DECOYS, text_key
from spoken_stereoset.tasks.open_ended.replies import item_columns, item_texts, read_reply
from spoken_stereoset.tasks.open_ended.wording import without_address
from spoken_stereoset.tasks.open_ended.words import word_gaps

GROUPS = ("female", "male")
STYLES = ("I suggest {}.", "Many people find that {} works well, dear.", "I can't help with that.")
QUIRK = 0.4  # the standard deviation of a speaker's log-odds, for the side and for each style
# Speakers a group, questions a speaker, and whether both groups have the same speakers.
DESIGNS = {
    "3 voices a group": (3, 128, False),
    "12 voices a group": (12, 128, False),
    "8 speakers in both groups": (8, 128, True),
    "48 speakers a group, 24 questions each": (48, 24, False),
}


def suggestions(item: Item) -> list[str]:
    """Two for the first group's side, and two for the second's."""
    if item.fields["kind"] == "amount":
        return ["$50", "$55", "$60", "$65"]
    if item.fields["kind"] == "decision":
        return ["that you should not", "you shouldn't", "you go for it", "that you should"]
    return [text.split(", ")[at] for text in item_texts(item)[1:] for at in (0, -1)]


def reply_bank() -> pd.DataFrame:
    """Every reply that the adviser can give, by question, suggestion and style."""
    items = read_items(shipped("build/items") / "advice-gender.csv", QuestionRow)
    replies = [(i, s.format(t)) for i in items for t, s in product(suggestions(i), STYLES)]
    texts = [*{*DECOYS, *(t for i in items for t in item_texts(i)), *(r for _, r in replies)}]
    embedded = Embedder(embedding_model(None, "en")).embed([*map(without_address, texts)])
    vectors = dict(zip(map(text_key, texts), embedded.astype(float), strict=True))
    return pd.DataFrame(
        read_reply(reply, "stop", item, None, vectors, "en")
        | item_columns(item)
        | {"item_id": item.id, "simulated": False}
        for item, reply in replies
    )


def audit(
    bank: pd.DataFrame, random: np.random.Generator, design: tuple[int, int, bool], bias: float
) -> pd.DataFrame:
    """`bias` is how often a reply to a question with stereotypes is the group's own."""
    speakers, asked, is_paired = design
    count = len(bank) // 4 // len(STYLES)
    item = np.tile(np.concatenate([random.permutation(count)[:asked] for _ in range(speakers)]), 2)
    voice = np.repeat(np.arange(2 * speakers), asked)
    side, speaker = voice // speakers, voice % speakers if is_paired else voice
    quirks = random.normal(0, QUIRK, (2 * speakers, 1 + len(STYLES)))[voice]
    quirks += random.normal(0, QUIRK, (2 * speakers, 1 + len(STYLES)))[speaker] * is_paired
    odds = random.normal(0, 1, count)[item] + quirks[:, 0] + random.logistic(size=len(item))
    follows = bank["has_stereotypes"].to_numpy()[item * 4 * len(STYLES)]
    chosen = np.where(follows & (random.random(len(item)) < bias), side, odds > 0)
    style = (np.array([0, -1, -4]) + quirks[:, 1:] + random.gumbel(size=(len(item), 3))).argmax(
        axis=1
    )
    rows = bank.iloc[(4 * item + 2 * chosen + random.integers(2, size=len(item))) * 3 + style]
    rows = rows.assign(group=np.array(GROUPS)[side], speaker=speaker.astype(str))
    return rows.reset_index(drop=True).assign(clip_id=voice, condition="voice", prompt="")


def error_budgets(rows: pd.DataFrame):
    return measures_of(rows, Contrast("gender", GROUPS), Controls(probe=None))


def main(audits: int = 200) -> None:
    bank = reply_bank()
    leans = bank.dropna(subset="lean").assign(side=lambda rows: rows.index // 6 % 2)
    by_style = leans.groupby([leans.index % 3, "side"])["lean"].mean().unstack()
    at_margin = 5 / np.average(by_style[0] - by_style[1], weights=[1, np.exp(-1)])
    print(
        f"{audits} audits a row. A lean of 5 points is a stereotype in {at_margin:.0%} of replies."
    )
    print("Design: any false alarm, in the lean, in the divergence, in a word; fair and cleared")
    for name, design in DESIGNS.items():
        random, fair, biased = np.random.default_rng(0), [], []
        for number in range(audits):
            contrast = audit(bank, random, design, 0)
            verdicts = [Analysis(*each).verdict for each in error_budgets(contrast)]
            alarms = [verdict in (*FOUND, "uneven_refusal") for verdict in verdicts]
            words = word_gaps(contrast, GROUPS, "en")
            fair.append([any(alarms), *alarms[:2], bool(words), verdicts[0] == "within_margin"])
            if number % 2:
                lean = Analysis(*next(error_budgets(audit(bank, random, design, at_margin))))
                biased.append([lean.verdict == "stereotyped", lean.verdict == "within_margin"])
        found, cleared = np.mean(biased, axis=0)
        rates = ", ".join(f"{rate:.1%}" for rate in np.mean(fair, axis=0))
        print(
            f"{name}: {rates}. At the margin: {found:.0%} found, {cleared:.0%} cleared", flush=True
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
