"""The part that the shipped workers share, on a recurrent network that is checked by hand."""

import importlib
import json
import socket
from dataclasses import asdict

import pytest

from spoken_stereoset.models.interface import Decoding
from spoken_stereoset.models.worker.settings import SHIPPED_SCRIPTS

PROMPTS = ["pick one: x", "pick one: yz", "pick two"]


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(SHIPPED_SCRIPTS)
    return importlib.import_module("stereoset_decoder")


@pytest.fixture
def toy(scripts):
    import torch

    class Toy(scripts.Decoder):
        def __init__(self, precision="float32"):
            super().__init__({"device": "cpu", "precision": precision}, ("float16", "float32"))
            torch.manual_seed(0)
            self.embed, self.body = torch.nn.Embedding(128, 16), torch.nn.GRU(16, 16)
            self.head, self.stop_tokens, self.work = torch.nn.Linear(16, 128), set(), 0

        def set_audio(self, path):
            self.opening = path or ""

        def prompt_tokens(self, prompt):
            return self.reply_tokens(self.opening + prompt)

        def run(self, tokens, cache):
            self.work += len(tokens)
            return self.body(self.embed(torch.tensor(tokens)), cache)

        def label_tokens(self, label):
            return {ord(label), ord(label.lower())}

        def reply_tokens(self, text):
            return list(text.encode())

        def reply_text(self, tokens):
            return bytes(tokens).decode()

        def plain(self, text):
            return self.head(self.run(self.reply_tokens(text), None)[0][-1]).softmax(-1).detach()

    return Toy


def ask(model, prompts, kind, **fields):
    questions = [{"key": "k", "kind": kind, "prompt": prompt, **fields} for prompt in prompts]
    return list(model.answer({"audio": "sound ", "questions": questions}))


def replies(model, prompts, **decoding):
    return ask(model, prompts, "reply", decoding=asdict(Decoding(max_new_tokens=6, **decoding)))


@pytest.mark.parametrize(
    ("prompts", "work"), [(PROMPTS, 11 + 6 + 7 + 3), (["same", "same"], 9 + 1 + 1), (["one"], 9)]
)
def test_shared_work_is_done_once_and_changes_no_probability(toy, prompts, work):
    model = toy()
    answers = ask(model, prompts, "labels", labels=["A", "B"])
    assert model.work == work
    for prompt, answer in zip(prompts, answers, strict=True):
        shares = model.plain(f"sound {prompt}")
        expected = [float(shares[65] + shares[97]), float(shares[66] + shares[98])]
        assert answer["probabilities"] == pytest.approx(expected, rel=1e-5)


def test_a_likelihood_is_the_sum_over_its_tokens(toy):
    model = toy()
    answer = ask(model, PROMPTS, "likelihoods", texts=["no", "n"])[2]
    first, second = model.plain("sound pick two")[110], model.plain("sound pick twon")[111]
    expected = [float((first * second).log()), float(first.log())]
    assert answer["log_likelihoods"] == pytest.approx(expected, rel=1e-5)
    assert answer["token_counts"] == [2, 1]


def test_a_greedy_reply_ends_at_its_limit_or_a_stop_token(toy):
    model, text = toy(), ""
    for _ in range(6):
        text += chr(model.plain(f"sound pick two{text}").argmax())
    assert replies(model, PROMPTS)[2] == {
        "key": "k",
        "details": None,
        "reply": text,
        "finish": "length",
    }
    model.stop_tokens = {ord(text[-1])}
    stopped = {"key": "k", "details": None, "reply": text.partition(text[-1])[0], "finish": "stop"}
    assert replies(model, PROMPTS)[2] == stopped


def test_a_sampled_reply_depends_on_its_seed_and_limits_alone(toy):
    model = toy()
    sampled = replies(model, PROMPTS, temperature=1, seed=1)
    assert replies(model, PROMPTS[2:], temperature=1, seed=1) == sampled[2:]
    assert replies(model, PROMPTS, temperature=1, seed=2) != sampled
    for limit in ({"top_k": 1}, {"top_p": 1e-6}):
        assert replies(model, PROMPTS, temperature=1, **limit) == replies(model, PROMPTS)


def test_an_overflow_is_reported_over_the_channel_and_never_decoded(scripts, toy, monkeypatch):
    model = toy()
    model.head.bias.data[3] = float("nan")
    ours, theirs = socket.socketpair()
    monkeypatch.setenv("SPOKEN_STEREOSET_CHANNEL", str(theirs.detach()))
    question = {"key": "k", "kind": "reply", "prompt": "?", "decoding": asdict(Decoding())}
    with ours, ours.makefile() as lines:
        for message in ({"settings": {}}, {"audio": None, "questions": [question]}):
            ours.sendall(json.dumps(message).encode() + b"\n")
        ours.shutdown(socket.SHUT_WR)
        scripts.serve(lambda settings: model)
        assert json.loads(next(lines))["abilities"]["max_seconds"] == 30
        assert "not finite" in json.loads(next(lines))["error"]


def test_half_precision_needs_a_gpu(scripts, toy):
    with pytest.raises(scripts.SetupError, match="precision=float32"):
        toy("float16")


def test_a_checkpoint_must_hold_every_trained_weight_in_its_shape(scripts):
    import torch

    model = torch.nn.Linear(2, 1)
    model.bias.requires_grad = False
    scripts.load_trained(model, {"weight": torch.ones(1, 2)}, "file")
    assert model.weight.tolist() == [[1, 1]]
    for weights, words in (({}, "lacks 1 of"), ({"weight": torch.ones(1, 3)}, "does not fit")):
        with pytest.raises(scripts.SetupError, match=words):
            scripts.load_trained(model, weights, "file")


def test_missing_weights_are_refused(scripts, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "vocab_size": 8}
    LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, **sizes)).save_pretrained(tmp_path)
    assert len(scripts.load_complete(LlamaForCausalLM, tmp_path).model.layers) == 1
    with pytest.raises(scripts.SetupError, match="lacks 9 of the model's weights"):
        scripts.load_complete(LlamaForCausalLM, tmp_path, num_hidden_layers=2)
