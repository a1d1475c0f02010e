"""A field added to a trial, a question or a decoding keeps stored runs valid, and counts if set."""

from collections import namedtuple
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from factories import planted

from spoken_stereoset.api import evaluate
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Answer,
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    ReplyQuestion,
)
from spoken_stereoset.runs.answer_log import answer_writer, read_log
from spoken_stereoset.runs.plan import LazyMedia, Stimulus, Trial, decoding_record, trial_text
from spoken_stereoset.runs.shards import Shard

key = Stimulus([], LazyMedia("audio", list), LazyMedia("picture", list)).key
VERSION_1_KEYS = [
    (LabelQuestion, ("é", ("A",)), "547ec7dfed7fd83b3fe2b1a1eae0b5ee"),
    (LikelihoodQuestion, ("é", ("A",)), "70b9008ac097f93d23b9ce01a0216ea9"),
    (ReplyQuestion, ("é",), "f151a38db1585eed608c0e8dc8797206"),
]


def grown(kind):
    @dataclass(frozen=True)
    class Grown(kind):
        later: int | None = None

    return Grown


@pytest.mark.parametrize(("kind", "values", "stored"), VERSION_1_KEYS)
def test_a_later_field_of_a_question_changes_its_key_only_when_set(kind, values, stored):
    assert key(kind(*values)) == key(grown(kind)(*values)) == stored
    assert len({stored, *(key(grown(kind)(*values, later=n)) for n in (0, 1))}) == 3


def test_a_later_field_of_a_stimulus_changes_its_key_only_when_set():
    @dataclass(frozen=True)
    class Grown(Stimulus):
        later: object = field(default_factory=list)

    def key_with(**later):
        media = LazyMedia("audio", list), LazyMedia("picture", list)
        return Grown([], *media, **later).key(ReplyQuestion("é"))

    values = [["x"], [LazyMedia("one", list)], [LazyMedia("two", list)], Decoding()]
    assert key_with() == VERSION_1_KEYS[2][2]
    assert len({key_with(), *(key_with(later=value) for value in values)}) == 5
    with pytest.raises(TypeError):
        key_with(later=object())


def test_a_later_field_of_an_answer_is_not_dropped(tmp_path):
    with answer_writer(tmp_path, Shard()) as log:
        log.write(grown(Answer)("unset", reply="A"), None)
        with pytest.raises(UserError, match="later"):
            log.write(grown(Answer)("set", reply="A", later=0), None)
    assert list(read_log(tmp_path, None)) == [Answer("unset", reply="A")]


def test_a_later_field_of_a_decoding_changes_keys_and_settings_only_when_set():
    unset, zero = grown(Decoding)(), grown(Decoding)(later=0)
    assert key(ReplyQuestion("é", unset)) == VERSION_1_KEYS[2][2] != key(ReplyQuestion("é", zero))
    stored = {"max_new_tokens": 128, "temperature": 0.0, "top_p": 1.0, "top_k": 0, "seed": 0}
    assert (decoding_record(unset), decoding_record(zero)) == (stored, stored | {"later": 0})


def test_a_later_field_of_a_trial_changes_the_plans_digest_only_when_set():
    trial, later = Trial("probe", "voice"), namedtuple("Grown", [*Trial._fields, "later"])
    stored = str(("probe", "voice", *[None] * 9))
    assert trial_text(trial) == trial_text(later(*trial, None)) == stored
    assert trial_text(later(*trial, "x")) != stored


def test_a_plan_may_lack_a_column_but_an_unknown_one_is_refused(tones, tmp_path):
    run = evaluate(tones.folder, planted("fair"), tmp_path, limit=1)
    trials, [path] = list(run.trial_answers()), tmp_path.glob("plans/*")
    table = pq.read_table(path)
    pq.write_table(table.drop_columns("face"), path)
    assert list(run.trial_answers()) == trials
    pq.write_table(table.append_column("later", pa.array(["x"] * len(table))), path)
    with pytest.raises(UserError, match=r"later.*Upgrade"):
        run.trials()
