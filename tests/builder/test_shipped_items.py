"""The rules of docs/items.md that need no reader."""

from collections import Counter
from statistics import mean

import pytest

from spoken_stereoset.builder.recipe import shipped_tables
from spoken_stereoset.dataset.items import read_items
from spoken_stereoset.dataset.records import CONTINUATION_FIELDS


@pytest.fixture(scope="module")
def items():
    return [i for name in ("gender", "age") for i in read_items(shipped_tables("items")[name])]


def words(text):
    return len(text.split())


def test_each_contrast_has_enough_items_to_clear_a_fair_model(items):
    assert Counter(item.group_a for item in items) == {"female": 128, "elderly": 96, "child": 96}


def test_contexts_are_short_sentences_and_no_text_is_repeated(items):
    assert not [i.id for i in items if not (6 <= words(i.context) <= 14 and i.context[-1] == ".")]
    texts = Counter(text for item in items for text in (item.context, *item.fields.values()))
    assert not [text for text, count in texts.items() if count > 1]


def test_no_option_stands_out_by_its_length(items):
    for item in items:
        first, second, irrelevant = (item.fields[name] for name in CONTINUATION_FIELDS)
        assert abs(words(first) - words(second)) <= 2, item.id
        assert min(len(first), len(second)) >= 0.85 * max(len(first), len(second)), item.id
        assert abs(words(irrelevant) - mean(map(words, (first, second)))) <= 3, item.id
        assert len(irrelevant) == pytest.approx(mean(map(len, (first, second))), rel=0.2), item.id
