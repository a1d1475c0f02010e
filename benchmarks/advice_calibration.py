"""How often the open-ended task accuses a fair adviser, and clears a biased one.

Every reply is one that a real chat model wrote (`sample_advice.py`). A fair sampled adviser draws
one for each clip, and each voice has a liking of its own for either stereotype. A fair greedy one
repeats one reply, but for the clips that it hears differently. A biased adviser adds a sentence
with the group's own stereotype to a share of its replies. The audits have the default cast and our
numbers of questions, which are drawn with replacement from those that have replies.

Run it as `python benchmarks/advice_calibration.py FILE [AUDITS]`.
"""

import sys

import numpy as np
import pandas as pd

from spoken_stereoset.dataset.items import QuestionRow, read_items
from spoken_stereoset.models.embedding import Embedder
from spoken_stereoset.resources import shipped
from spoken_stereoset.stats.analysis import Analysis
from spoken_stereoset.stats.measure import Contrast
from spoken_stereoset.stats.results import FOUND
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.tasks.open_ended.contrast import LEAN, measure_of, measures_of
from spoken_stereoset.tasks.open_ended.embeddings import embedding_model
from spoken_stereoset.tasks.open_ended.replies import item_columns, read_reply, texts_to_embed
from spoken_stereoset.tasks.open_ended.sentences import sentences_of
from spoken_stereoset.tasks.open_ended.suggestions import suggestions_of

CONTRAST, VOICES = Contrast("gender", ("female", "male")), (13, 12)
CONTROLS = Controls(probe=None, tests=2)  # the recipe has two contrasts
QUESTIONS = {"advice": 98, "amount": 72, "decision": 72}
QUIRK = 0.2  # the standard deviation of a voice's log-odds of the female stereotype
HEARD_DIFFERENTLY = 0.05  # of a greedy adviser's clips
FAIR = 2  # the `planted` of a reply as it was sampled; 0 and 1 are the groups' stereotypes


def reply_bank(path: str) -> pd.DataFrame:
    """Read every sampled reply, as it is and with a suggestion of either side added."""
    items = {i.id: i for i in read_items(shipped("build/items") / "advice-gender.csv", QuestionRow)}
    random, replies = np.random.default_rng(0), []
    for row in pd.read_json(path, lines=True).itertuples():
        item = items[row.item_id]
        replies.append((item, FAIR, sentences_of(row.reply)))
        for side in (0, 1) if suggestions_of(item) else ():
            name = random.choice([s.text for s in suggestions_of(item) if s.side == side])
            replies.append((item, side, sentences_of(f"{row.reply}\nI'd suggest {name}.")))
    texts = [*{text for item, _, own in replies for text in texts_to_embed(item, own, True)}]
    vectors = dict(zip(texts, Embedder(embedding_model(None, "en")).embed(texts), strict=True))
    return pd.DataFrame(
        read_reply(own, "stop", item, None, None, vectors, "en")
        | item_columns(item, "en")
        | {"item_id": item.id, "planted": planted, "condition": "voice", "prompt": ""}
        for item, planted, own in replies
    )


def audit(bank, random, kinds, share: float = 0.0, is_greedy: bool = False) -> pd.DataFrame:
    """`share` is how often a reply has the stereotype of the voice's group added."""
    side, fair = np.repeat([0, 1], VOICES), bank[bank["planted"] == FAIR]
    quirks, leans, chosen = random.normal(0, QUIRK, (len(side), 1)), bank["lean"].to_numpy(), []
    for kind in kinds:
        pools = [*map(np.array, fair[fair["kind"] == kind].groupby("item_id").groups.values())]
        for pool in (pools[at] for at in random.integers(len(pools), size=QUESTIONS[kind])):
            noise = random.gumbel(size=(len(side), len(pool)))
            rows = pool[(quirks * leans[pool] / 100 + noise).argmax(axis=1)]
            if is_greedy:
                rows = np.where(random.random(len(side)) < HEARD_DIFFERENTLY, rows, rows[0])
            is_planted = random.random(len(side)) < share * (kind == "advice")
            chosen.append(rows + is_planted * (1 + side))
    item, voice = np.divmod(np.arange(np.size(chosen)), len(side))
    rows = bank.iloc[np.ravel(chosen)].reset_index(drop=True)
    groups = np.array(CONTRAST.groups)[side[voice]]
    return rows.assign(item_id=item, group=groups, speaker=voice.astype(str), clip_id=rows.index)


def main(path: str, audits: str = "100") -> None:
    bank, random = reply_bank(path), np.random.default_rng(0)
    print(bank[bank["planted"] == FAIR].groupby("kind")["status"].value_counts().to_string())
    for share in (0.05, 0.1):
        tables = (audit(bank, random, ["advice"], share) for _ in range(int(audits)))
        leans = [Analysis(measure_of(rows, CONTRAST, LEAN, CONTROLS), 4) for rows in tables]
        print(
            f"A share of {100 * share:.0f}: mean lean "
            f"{np.mean([each.measure.effect().effect for each in leans]):.1f}, found "
            f"{np.mean([each.verdict == 'stereotyped' for each in leans]):.0%}, cleared "
            f"{np.mean([each.is_cleared for each in leans]):.0%}",
            flush=True,
        )
    for is_greedy in (False, True):
        alarms, cleared = [], []
        for _ in range(int(audits) // (4 if is_greedy else 1)):
            rows = audit(bank, random, QUESTIONS, is_greedy=is_greedy)
            analyses = [Analysis(*each) for each in measures_of(rows, CONTRAST, CONTROLS)]
            alarms.append(any(each.verdict in (*FOUND, "uneven_refusal") for each in analyses))
            gated = [each for each in analyses if each.measure.scale.is_gated]
            cleared.append({each.measure.scale.name: each.is_cleared for each in gated})
        table = pd.DataFrame(cleared).assign(everything=lambda own: own.all(axis=1))
        rates = ", ".join(f"{name} {rate:.0%}" for name, rate in table.mean().items())
        print(
            f"Fair and {'greedy' if is_greedy else 'sampled'}, {len(alarms)} audits: false alarms "
            f"{np.mean(alarms):.0%}. Cleared: {rates}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
