"""Labels' tokens, prefix trees and sampling, without a model."""

import string
from collections import Counter

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from tiny_checkpoints import qwen_tokenizer

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf.tokens import Reply, label_token_ids
from spoken_stereoset.models.hf.tree_decoder import PrefixTree
from spoken_stereoset.models.interface import Decoding


def names(tokenizer, labels):
    return [set(tokenizer.convert_ids_to_tokens(ids)) for ids in label_token_ids(tokenizer, labels)]


def test_byte_level_labels_include_the_spaced_form_where_it_is_one_token():
    assert names(qwen_tokenizer([]), ["A", "7"]) == [{"A", "ĠA"}, {"7"}]


def test_sentencepiece_labels_include_the_bare_form():
    pieces = ["<unk>", "<s>", "</s>", "▁", "A", "B", "▁A"]
    vocab = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = transformers.LlamaTokenizer(vocab=vocab, merges=[("▁", "A")])
    assert names(tokenizer, ["A", "B"]) == [{"A", "▁A"}, {"B"}]


def test_a_label_of_several_tokens_is_refused():
    with pytest.raises(UserError, match="'xyzzy' is not one token"):
        label_token_ids(qwen_tokenizer([]), ["A", "xyzzy"])


def test_labels_that_share_a_token_are_refused():
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    uncased = transformers.BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)})
    with pytest.raises(UserError, match="cannot tell the labels"):
        label_token_ids(uncased, ["A", "a"])


@given(st.lists(st.lists(st.integers(0, 2), max_size=6), max_size=6))
def test_each_node_sees_its_own_sequence_and_each_prefix_stands_once(sequences):
    tree = PrefixTree(sequences)
    mask = tree.attention_mask()
    for sequence, path in zip(sequences, tree.paths, strict=True):
        for depth, node in enumerate(path):
            assert [tree.tokens[n] for n in mask[node].nonzero()[0]] == sequence[: depth + 1]
    assert len(tree.tokens) == len({tuple(s[: n + 1]) for s in sequences for n in range(len(s))})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"temperature": 0}, [0, 1, 0]),
        ({"temperature": 1}, [0.1, 0.6, 0.3]),
        ({"temperature": 0.5}, [1 / 46, 36 / 46, 9 / 46]),
        ({"temperature": 1, "top_k": 2}, [0, 2 / 3, 1 / 3]),
        ({"temperature": 1, "top_p": 0.8}, [0, 2 / 3, 1 / 3]),
    ],
)
def test_picks_follow_the_decoding(options, expected):
    pick, logits = Reply(None, Decoding(**options), []).pick, torch.tensor([0.1, 0.6, 0.3]).log()
    counts = Counter(int(pick(logits)) for _ in range(2_000))
    assert [counts[token] / 2_000 for token in range(3)] == pytest.approx(expected, abs=0.03)
