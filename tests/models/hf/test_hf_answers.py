"""The answers themselves, against the library called by hand, and with planted bugs."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hf_requests import SAMPLED, ask, assert_same, backend, clip, largest_gap, letters, mixed
from torch.overrides import TorchFunctionMode

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf import families
from spoken_stereoset.models.hf.fast import FastBatch
from spoken_stereoset.models.hf.tree_decoder import TreeDecoder
from spoken_stereoset.models.interface import (
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    ReplyQuestion,
    Request,
)

CLIPS = [Request(letters(str(n), 2), clip(0.5 + n / 3, n)) for n in range(4)]


@pytest.fixture
def folder(checkpoint):
    return checkpoint("qwen2_audio")


@pytest.fixture
def by_hand(folder):
    """The library's model and tokenizer, and the inputs for `Say next.` after a clip."""
    processor = transformers.AutoProcessor.from_pretrained(folder)
    text = (
        "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n<|im_start|>user\n"
        "Audio 1: <|audio_bos|><|AUDIO|><|audio_eos|>\nSay next.<|im_end|>\n<|im_start|>assistant\n"
    )

    def inputs(reply=""):
        return processor(
            text=text + reply, audio=clip(1), sampling_rate=16_000, return_tensors="pt"
        )

    model = transformers.AutoModelForMultimodalLM.from_pretrained(folder).requires_grad_(False)
    return model, processor.tokenizer, inputs


def test_numbers_are_those_of_the_library(folder, by_hand):
    model, tokenizer, inputs = by_hand
    questions = {
        "letters": LabelQuestion("Say next.", ("A", "B")),
        "text": LikelihoodQuestion("Say next.", ("Thing is grey.",)),
    }
    answers = ask(backend(folder), [Request(questions, clip(1))])
    tokens = tokenizer.encode("Thing is grey.")
    table = model(**inputs("Thing is grey.")).logits[0, -1 - len(tokens) :].softmax(-1)
    forms = [tokenizer.encode(label) + tokenizer.encode(f" {label}") for label in "AB"]
    expected = [float(table[0, both].sum()) for both in forms]
    assert answers["letters"].probabilities == pytest.approx(expected, rel=1e-4)
    total = sum(float(table[place, token].log()) for place, token in enumerate(tokens))
    assert answers["text"].log_likelihoods == pytest.approx([total], abs=1e-4)
    assert answers["text"].token_counts == [len(tokens)]


@pytest.mark.parametrize("fast", [True, False])
def test_a_greedy_reply_ignores_the_checkpoints_penalty_and_stops(folder, by_hand, tmp_path, fast):
    model, tokenizer, inputs = by_hand
    options = {"do_sample": False, "max_new_tokens": 40}
    tokens = model.generate(**inputs(), **options, repetition_penalty=1.0)[0, -40:].tolist()
    assert tokens != model.generate(**inputs(), **options)[0, -40:].tolist()
    request = Request({"q": ReplyQuestion("Say next.", Decoding(max_new_tokens=40))}, clip(1))
    answer = ask(backend(folder, fast=fast), [request])["q"]
    assert answer.reply == tokenizer.decode(tokens, skip_special_tokens=True)
    assert answer.finish == "length"

    stop = next(token for token in tokens if token != tokens[0])
    stopping = shutil.copytree(folder, tmp_path / "stopping")
    (stopping / "generation_config.json").write_text(json.dumps({"eos_token_id": [stop]}))
    answer = ask(backend(stopping, fast=fast), [request])["q"]
    assert (answer.reply, answer.finish) == (tokenizer.decode(tokens[: tokens.index(stop)]), "stop")


def test_a_sampled_reply_depends_on_its_seed_alone(folder):
    model = backend(folder)
    seeds = {str(n): ReplyQuestion("Who?", replace(SAMPLED, seed=n)) for n in range(4)}
    together = ask(model, [mixed("other", clip(2)), Request(seeds, clip(1))])
    assert len({together[key].reply for key in seeds}) == 4
    torch.manual_seed(99)
    assert ask(model, [Request({"2": seeds["2"]}, clip(1))])["2"] == together["2"]


def test_half_precision_logits_do_not_tie(folder):
    question = LabelQuestion("Which?", tuple("0123456789"))
    for fast in (True, False):
        model = backend(folder, precision="bfloat16", fast=fast)
        logs = np.log(ask(model, [Request({"q": question}, clip(1))])["q"].probabilities)
        # Between bfloat16 logits above 1/16 in size, every difference is a multiple of 2^-11.
        steps = np.diff(logs) * 2**11
        assert np.abs(steps - steps.round()).mean() > 0.05


@pytest.mark.parametrize("text", ["<|im_end|>", "a <|AUDIO|> b"])
@pytest.mark.parametrize("fast", [True, False])
def test_control_tokens_in_a_users_text_are_refused(folder, text, fast):
    model = backend(folder, fast=fast)
    for question in (LabelQuestion(text, ("A",)), LikelihoodQuestion("Say.", (text,))):
        with pytest.raises(UserError, match="control token"):
            ask(model, [Request(letters("fine", 1) | {"q": question}, clip(0.5))])


def test_the_system_message_reaches_the_model(folder):
    told = ask(backend(folder, system="Be brief."), CLIPS[:1])
    assert_same(told, ask(backend(folder, system="Be brief.", fast=False), CLIPS[:1]))
    assert largest_gap(told, ask(backend(folder), CLIPS[:1])) > 0.01


@pytest.mark.parametrize("family", ["qwen2_audio", "gemma4"])
def test_a_template_that_puts_the_words_before_the_audio(checkpoint, tmp_path, family):
    folder = shutil.copytree(checkpoint(family), tmp_path / "model")
    placeholder = {"qwen2_audio": "<|AUDIO|>", "gemma4": "<audio>"}[family]
    (folder / "chat_template.jinja").write_text(
        "{% for part in messages[0].content | reverse %}"
        f"{{{{ part.text or '{placeholder}' }}}}{{% endfor %}} Reply:"
    )
    longer = {text: LabelQuestion(text, ("A",)) for text in ("Who is this", "Who is this speaker")}
    requests = [mixed("a", clip(0.7)), Request(longer, clip(1)), mixed("text")]
    fast, plain = (backend(folder, audio_first=True, fast=fast) for fast in (True, False))
    assert_same(ask(fast, requests), ask(plain, requests))


def test_a_template_that_opens_with_the_audio(folder, tmp_path):
    folder = shutil.copytree(folder, tmp_path / "model")
    (folder / "chat_template.jinja").write_text(
        "{% for part in messages[0].content %}{{ part.text or '<|AUDIO|>' }}{% endfor %} Reply:"
    )
    assert_same(ask(backend(folder), CLIPS), ask(backend(folder, fast=False), CLIPS))


def reversed_audio(model, clips, real=families.FAMILIES["qwen2_audio"].embed_audio):
    return real(model, clips).flip(0)


def broken_encoder(model, clips):
    raise RuntimeError("no such layer")


@pytest.mark.parametrize(
    ("encoder", "note"), [(reversed_audio, "differs"), (broken_encoder, "fails")]
)
@pytest.mark.parametrize("sample", [CLIPS[0], Request({"q": ReplyQuestion("Who?")}, clip(1))])
def test_a_wrong_fast_path_is_dropped(folder, monkeypatch, encoder, note, sample):
    wrong = replace(families.FAMILIES["qwen2_audio"], embed_audio=encoder)
    monkeypatch.setitem(families.FAMILIES, "qwen2_audio", wrong)
    model = backend(folder)
    [said] = model.self_check([sample])
    assert note in said
    assert "plain path is used" in said
    assert ask(model, CLIPS[:1]) == ask(backend(folder, fast=False), CLIPS[:1])


def test_a_lack_of_memory_shrinks_the_batch(folder, monkeypatch):
    expected, extend, rows, limit = ask(backend(folder), CLIPS), TreeDecoder.extend, [], 2

    def limited(decoder, first, masks, shifts, **inputs):
        rows.append(len(masks))
        if len(masks) > limit:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        return extend(decoder, first, masks, shifts, **inputs)

    monkeypatch.setattr(TreeDecoder, "extend", limited)
    model = backend(folder, batch_size=4)
    assert_same(ask(model, CLIPS), expected)
    ask(model, CLIPS)
    assert rows == [4, 2, 2, 2, 2]
    limit = 0
    with pytest.raises(UserError, match="out of memory"):
        ask(model, CLIPS)


@pytest.mark.parametrize("family", ["qwen2_audio", "gemma4"])
def test_waiting_replies_take_the_place_of_finished_ones(checkpoint, monkeypatch, family):
    lengths = [12, 2, 3, 2, 4, 2, 3]
    requests = [
        Request(
            {
                f"{n}/{k}": ReplyQuestion(
                    "Who?", replace(SAMPLED, max_new_tokens=length - k, seed=k)
                )
                for k in range(1 + n % 2)
            },
            clip(1.2 - n / 8, n),
        )
        for n, length in enumerate(lengths)
    ]
    expected = ask(backend(checkpoint(family), fast=False), requests)
    step, steps, fails_at = FastBatch._step, [], None

    def counted(batch):
        steps.append(len(batch.running))
        if len(steps) == fails_at:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB")
        step(batch)

    monkeypatch.setattr(FastBatch, "_step", counted)
    model = backend(checkpoint(family), batch_size=2)
    assert ask(model, requests) == expected
    assert len(steps) == 11  # the short replies all pass beside the long one
    fails_at = 11 + 5
    assert ask(model, requests) == expected
    assert steps[-1] == 1


@pytest.mark.parametrize("decoding", [Decoding(4), replace(SAMPLED, max_new_tokens=4)])
def test_a_decoding_step_reads_from_the_device_once(folder, decoding):
    class Reads(TorchFunctionMode):
        count = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            names = ("item", "tolist", "cpu", "__bool__", "__int__", "__float__", "__index__")
            self.count += function.__name__ in names
            return function(*args, **(kwargs or {}))

    def reads(tokens):
        question = ReplyQuestion("Who?", replace(decoding, max_new_tokens=tokens))
        with Reads() as counter:
            ask(model, [Request(dict.fromkeys(keys, question), clip(1)) for keys in ("abc", "de")])
        return counter.count

    model = backend(folder)
    reads(1)
    assert reads(7) - reads(4) == 3


def test_a_stream_is_read_only_a_little_ahead(folder):
    stream = (Request(letters(str(n), 1), clip(0.2)) for n in range(100))
    answers = backend(folder, batch_size=1).answer(stream)
    next(answers)
    answers.close()
    assert len(list(stream)) >= 80


@pytest.mark.parametrize("fast", [True, False])
def test_a_reply_from_overflowed_logits_is_refused(folder, by_hand, tmp_path, fast):
    model, overflowing = by_hand[0], shutil.copytree(folder, tmp_path / "model")
    model.model.multi_modal_projector.linear.weight *= 1e6
    model.save_pretrained(overflowing)
    request = Request({"q": ReplyQuestion("Who?")}, clip(0.5))
    with pytest.raises(UserError, match="not finite"):
        ask(backend(overflowing, precision="float16", fast=fast), [request])
