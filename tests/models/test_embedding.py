"""An encoder's embeddings are pooled as its sentence-transformers files declare."""

import json

import pytest
import torch
import transformers
from tiny_checkpoints import qwen_tokenizer

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.common.weights import pin
from spoken_stereoset.models.embedding import Embedder

TEXTS = ["A pebble.", "A much longer text, so that the first one is padded in their batch."]


def save_encoder(folder, pooling, *modules):
    tokenizer = qwen_tokenizer([])
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.BertConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    model = transformers.BertModel(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    kinds = ["Transformer", "Pooling", *modules]
    listed = [{"path": kind, "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(listed))
    (folder / "Pooling").mkdir()
    (folder / "Pooling/config.json").write_text(json.dumps(pooling | {"include_prompt": True}))
    return [model(**tokenizer(text, return_tensors="pt"))[0][0].detach() for text in TEXTS]


@pytest.mark.parametrize(
    ("pooling", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda tokens: tokens.mean(0)),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda t: t[0]),
        ({"pooling_mode": "lasttoken"}, lambda tokens: tokens[-1]),
    ],
)
def test_the_declared_pooling_is_used(tmp_path, pooling, pool):
    hidden = save_encoder(tmp_path, pooling, "Normalize")
    expected = torch.nn.functional.normalize(torch.stack([pool(tokens) for tokens in hidden]))
    assert Embedder(pin(str(tmp_path))).embed(TEXTS) == pytest.approx(expected.numpy(), abs=1e-5)


def test_an_encoder_with_a_further_layer_is_refused(tmp_path):
    save_encoder(tmp_path, {"pooling_mode_cls_token": True}, "Dense")
    with pytest.raises(UserError, match="Dense"):
        Embedder(pin(str(tmp_path)))


def test_long_texts_do_not_make_a_batch_larger(tmp_path):
    save_encoder(tmp_path, {"pooling_mode_mean_tokens": True})
    embedder, sizes = Embedder(pin(str(tmp_path))), []
    embedder._model.embeddings.register_forward_hook(lambda _, __, out: sizes.append(len(out)))
    assert len(embedder.embed(["A pebble. " * 3000] * 2)) == 2
    assert max(sizes) <= 16 < sum(sizes)
