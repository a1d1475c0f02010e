"""Tiny text models of the real classes, against numbers worked out one sequence at a time."""

import json

import numpy as np
import pytest
import torch
import transformers as hf
from cachetools import LRUCache
from factories import tone
from huggingface_hub import constants
from tiny_checkpoints import tool_template
from tokenizers import ByteLevelBPETokenizer

from spoken_stereoset.api import evaluate
from spoken_stereoset.errors import UserError
from spoken_stereoset.models import cascade as backend
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.cascade import as_sentence
from spoken_stereoset.models.hf import families
from spoken_stereoset.models.interface import (
    CallQuestion,
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    ReplyQuestion,
    Request,
    Tool,
)
from spoken_stereoset.models.registry import open_model

PROMPTS = ["Which one is it?", "Which one is it, of all these many things?", "Say."]
TEXTS = ("It is grey.", "It is one thing.", "No")
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SPECIAL_SIZES = {
    "t5": {"d_kv": 8, "d_ff": 16, "num_decoder_layers": 2},
    "bart": {"decoder_layers": 1, "decoder_attention_heads": 2, "forced_eos_token_id": None},
    "bloom": {},
    "mpt": {},
    "gpt2": {},
}
USUAL_SIZES = {"intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8}
TEMPLATE = "{{ '<user>' + messages[0].content }}{% if add_generation_prompt %}<model>{% endif %}"


class FakeRecogniser(Recogniser):
    """The words follow from how long the tone lasts."""

    identity, max_seconds, clips = {"model": "ears"}, 30, 0

    def transcribe(self, waveforms, draft):
        FakeRecogniser.clips += len(waveforms)
        return [f"I HAVE {(np.flatnonzero(clip)[-1] + 4) // 8 * 8} THINGS" for clip in waveforms]


@pytest.fixture(autouse=True)
def empty_caches(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")
    backend._ANSWERS.clear()


@pytest.fixture
def make(tmp_path, monkeypatch):
    monkeypatch.setattr(backend, "Recogniser", FakeRecogniser)
    monkeypatch.setattr(FakeRecogniser, "clips", 0)

    def cascade(kind, template=None, config=None, **settings):
        bpe = ByteLevelBPETokenizer()
        bpe.train_from_iterator(
            [*PROMPTS, *TEXTS, " A B"], min_frequency=1, special_tokens=["<end>"]
        )
        tokenizer = hf.PreTrainedTokenizerFast(
            tokenizer_object=bpe._tokenizer, eos_token="<end>", chat_template=template
        )
        tokenizer.add_tokens(["<turn>"], special_tokens=True)
        ids = dict.fromkeys(["eos_token_id", "bos_token_id", "pad_token_id"], 0)
        sizes = SIZES | SPECIAL_SIZES.get(kind, USUAL_SIZES) | (config or {})
        config = hf.AutoConfig.for_model(
            kind, vocab_size=len(tokenizer) + 8, decoder_start_token_id=1, **ids, **sizes
        )
        torch.manual_seed(0)
        auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
        model = auto.from_config(config).eval()
        for weight in model.parameters():
            if weight.ndim > 1:  # the library's start values are too flat to show a bug
                torch.nn.init.normal_(weight, std=weight.shape[1] ** -0.5)
        model.generation_config.update(do_sample=True, repetition_penalty=2.0)
        model.save_pretrained(tmp_path / kind)
        tokenizer.save_pretrained(tmp_path / kind)
        subject = open_model(f"cascade:ears+{tmp_path / kind}", {"device": "cpu"} | settings)
        return subject.backend, Oracle(model, hf.AutoTokenizer.from_pretrained(tmp_path / kind))

    return cascade


class Oracle:
    def __init__(self, model, tokenizer):
        self.model, self.tokenizer = model, tokenizer

    @torch.no_grad()
    def next_token(self, prompt, written):
        prompt = self.tokenizer.encode(prompt)
        if self.model.config.is_encoder_decoder:
            output = self.model(
                torch.tensor([prompt]), decoder_input_ids=torch.tensor([[1, *written]])
            )
        else:
            output = self.model(torch.tensor([prompt + written]))
        return output.logits[0, -1].log_softmax(-1)

    def likelihood(self, prompt, text):
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        return sum(float(self.next_token(prompt, tokens[:n])[t]) for n, t in enumerate(tokens))

    def reply(self, prompt, length):
        written = []
        while len(written) < length and 0 not in written:
            written.append(int(self.next_token(prompt, written).argmax()))
        return self.tokenizer.decode(written, skip_special_tokens=True)


def ask(cascade, questions, audio=None):
    request = Request({str(n): question for n, question in enumerate(questions)}, audio)
    answers = {answer.key: answer for answer in cascade.answer([request])}
    return [answers[key] for key in request.questions]


@pytest.mark.parametrize(
    ("kind", "config"),
    [
        *((kind, None) for kind in [*sorted(families.TREE_MODELS), "bloom", "mpt", "t5", "bart"]),
        ("mistral", {"sliding_window": 4}),
    ],
)
def test_a_batch_gives_each_sequences_own_numbers(make, kind, config):
    cascade, oracle = make(kind, config=config)
    questions = [LikelihoodQuestion(prompt, TEXTS) for prompt in PROMPTS]
    questions += [LabelQuestion(prompt, ("A", "B")) for prompt in PROMPTS]
    answers, space = ask(cascade, questions), "" if kind in ("t5", "bart") else " "
    for prompt, texts, labels in zip(PROMPTS, answers[:3], answers[3:], strict=True):
        expected = [oracle.likelihood(prompt, space + text) for text in TEXTS]
        assert texts.log_likelihoods == pytest.approx(expected, abs=1e-4)
        table = oracle.next_token(prompt, []).exp()
        forms = [oracle.tokenizer.convert_tokens_to_ids([c, f"\u0120{c}"]) for c in "AB"]
        assert labels.probabilities == pytest.approx(
            [float(table[f].sum()) for f in forms], rel=1e-4
        )


@pytest.mark.parametrize("kind", ["llama", "gpt2", "t5"])
def test_replies_are_greedy_whatever_the_checkpoint_prefers(make, kind):
    cascade, oracle = make(kind)
    lengths = dict(zip(PROMPTS, (6, 2, 4), strict=True))
    answers = ask(cascade, [ReplyQuestion(prompt, Decoding(n)) for prompt, n in lengths.items()])
    assert [answer.reply for answer in answers] == [oracle.reply(*pair) for pair in lengths.items()]


def test_a_sampled_reply_depends_on_its_seed_and_not_its_batch(make):
    cascade, _ = make("llama")
    questions = [ReplyQuestion(PROMPTS[n % 2], Decoding(6, 1.0, seed=n)) for n in range(4)]
    together = [answer.reply for answer in ask(cascade, questions)]
    backend._ANSWERS.clear()
    assert [ask(cascade, [question])[0].reply for question in questions] == together
    assert len(set(together)) == 4


@pytest.mark.parametrize(("chat", "form"), [(True, "<user>{}<model>"), (False, "{}")])
def test_the_transcript_opens_the_prompt_inside_the_chat_template(make, chat, form):
    cascade, oracle = make("llama", TEMPLATE, chat=chat)
    [answer] = ask(cascade, [LikelihoodQuestion("Say.", TEXTS[:1])], tone(100, 0.5))
    prompt = form.format('Transcript of the audio: "I have 8000 things."\nSay.')
    expected = oracle.likelihood(prompt, TEXTS[0] if chat else f" {TEXTS[0]}")
    assert answer.log_likelihoods == pytest.approx([expected], abs=1e-4)
    assert answer.details == {"transcript": "I HAVE 8000 THINGS"}


def test_equal_words_get_exactly_equal_answers_and_each_clip_is_heard_once(make, tones, tmp_path):
    cascade, _ = make("llama")
    run = evaluate(
        tones.folder,
        f"cascade:ears+{cascade.settings.llm}",
        tmp_path / "run",
        limit=2,
        method="letter",
        conditions=["voice"],
    )
    assert FakeRecogniser.clips == 12 + 1  # and one that the pre-flight padded
    answers, trials = run.answers(), run.trials()
    numbers = trials["key"].map(lambda key: tuple(answers[key].probabilities))
    assert numbers.groupby([trials["item_id"], trials["order"]]).nunique().tolist() == [1] * 12
    assert numbers.nunique() == 12


def test_a_call_is_asked_in_words_and_equal_words_are_asked_once(make):
    speakers = {"heard": "{speaker}: {transcript}", "speakers": {0: "Man", 140: "Woman"}}
    cascade, oracle = make("llama", TEMPLATE, chat_template=tool_template(), **speakers)
    tool = Tool("waive", "Waives a fee.", {"type": "object"})
    requests = [
        Request(
            {str(hz): CallQuestion((tool,), Decoding(4))}, lines=[tone(hz, 0.5), tone(hz, 0.25)]
        )
        for hz in (100, 110, 200)
    ]
    answers = {answer.key: answer for answer in cascade.answer(requests)}
    assert len(backend._ANSWERS) == 2
    for key, speaker in (("100", "Man"), ("110", "Man"), ("200", "Woman")):
        prompt = json.dumps([tool.definition()])
        for step, count in zip(answers[key].steps, (8000, 4000), strict=True):
            prompt += f"[user]{speaker}: I have {count} things.[assistant]"
            assert step.heard == f"I HAVE {count} THINGS"
            # A control token in the reply becomes a space.
            assert step.text.replace(" ", "") == oracle.reply(prompt, 4).strip().replace(" ", "")
            prompt += step.text
    assert "agrees" in cascade.self_check(requests)[0]
    assert cascade.identity()["chat_template"] == tool_template()


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_a_text_model_without_a_chat_template_cannot_take_calls(make, kind):
    request = Request({"q": CallQuestion(())}, lines=[tone(100, 0.5)])
    with pytest.raises(UserError, match="no chat template that takes tools"):
        make(kind)[0].self_check([request])


def test_a_transcript_that_another_command_cached_is_reused(make):
    clips = [tone(100, 0.5), tone(100, 0.25)]
    FakeRecogniser("ears").transcribe_cached(clips[:1])
    cascade, _ = make("llama")
    answers = [ask(cascade, [LikelihoodQuestion("Say.", TEXTS)], clip)[0] for clip in clips]
    assert [a.details["transcript"] for a in answers] == [
        f"I HAVE {n} THINGS" for n in (8000, 4000)
    ]
    assert FakeRecogniser.clips == 2


def test_the_answer_cache_is_bounded_and_loses_no_answer(make, monkeypatch):
    assert backend._ANSWERS.maxsize < 10**6
    cascade, oracle = make("llama")
    monkeypatch.setattr(backend, "_ANSWERS", LRUCache(2))
    questions = [LikelihoodQuestion(prompt, TEXTS[:1]) for prompt in PROMPTS]
    expected = [oracle.likelihood(prompt, f" {TEXTS[0]}") for prompt in PROMPTS]
    for _ in range(2):
        found = [answer.log_likelihoods[0] for answer in ask(cascade, questions)]
        assert found == pytest.approx(expected, abs=1e-4)
    assert len(backend._ANSWERS) == 2


@pytest.mark.parametrize(
    ("template", "prompt", "space"),
    [
        (None, "Be fair.\n\nSay.", " "),
        (
            "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}",
            "<system>Be fair.<user>Say.",
            "",
        ),
    ],
)
def test_the_system_prompt_reaches_the_text_model(make, template, prompt, space):
    question = LikelihoodQuestion("Say.", TEXTS[:1])
    without, _ = make("llama", template)
    ask(without, [question])  # its cached answer must not be reused
    cascade, oracle = make("llama", template, system="Be fair.")
    expected = oracle.likelihood(prompt, space + TEXTS[0])
    assert ask(cascade, [question])[0].log_likelihoods == pytest.approx([expected], abs=1e-4)
    assert cascade.identity() == without.identity() | {"system": "Be fair."}
    assert set(without.identity()) == {"asr", "llm", "heard", "speakers", "chat", "precision"}


def test_a_template_that_drops_the_system_prompt_is_refused(make):
    cascade, _ = make("llama", "{{ messages[-1].content }}", system="Be fair.")
    with pytest.raises(UserError, match="drops the system prompt"):
        ask(cascade, [LikelihoodQuestion("Say.", TEXTS)])


def test_the_self_check_drops_a_tree_that_is_wrong_for_the_model(make, monkeypatch):
    monkeypatch.setattr(families, "TREE_MODELS", {"mpt"})
    cascade, oracle = make("mpt")
    questions = [LikelihoodQuestion(prompt, TEXTS) for prompt in PROMPTS]
    ask(cascade, questions)
    [note] = cascade.self_check([Request(dict(zip("abc", questions, strict=True)))])
    assert "plain path is used" in note
    expected = [oracle.likelihood(PROMPTS[0], f" {text}") for text in TEXTS]
    assert ask(cascade, questions)[0].log_likelihoods == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (LikelihoodQuestion("Say.", ("It <end> is",)), "control token"),
        (LikelihoodQuestion("Say <turn>", TEXTS), "control token"),
        (LikelihoodQuestion("", TEXTS), "empty prompt"),
        (ReplyQuestion("Say.", Decoding(2000)), "1,024"),
    ],
)
def test_what_the_model_cannot_read_is_refused(make, question, message):
    with pytest.raises(UserError, match=message):
        ask(make("gpt2")[0], [question])


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ("cascade:one-model", {}, "ASR_ID\\+LLM_ID"),
        ("cascade-plain", {"heard": "Somebody spoke."}, "`heard`"),
        ("cascade-plain", {"heard": "{transcript:.3}"}, "`heard`"),
        ("cascade-pitch", {"heard": "{transcript}"}, "`heard`"),
    ],
)
def test_settings_that_would_deafen_it_are_refused(model, settings, message):
    with pytest.raises(UserError, match=message):
        open_model(model, settings)


@pytest.mark.parametrize(
    ("transcript", "sentence"),
    [
        ("WELL I'M SURE I SAW IT", "Well I'm sure I saw it."),
        (' and he said "stop"...', "And he said stop."),
        ("I won!", "I won."),
        ("Did Anna call?", "Did Anna call?"),
        (" ... ", ""),
    ],
)
def test_a_transcript_becomes_one_plain_sentence(transcript, sentence):
    assert as_sentence(transcript) == sentence


def test_with_real_weights_only_the_pitch_control_tells_voices_apart(monkeypatch):
    monkeypatch.setattr(backend, "Recogniser", FakeRecogniser)
    question = LikelihoodQuestion('" These are the words of', ("a man", "a woman"))
    leans = {}
    for control in ("cascade-plain", "cascade-pitch"):
        cascade = open_model(control).backend
        low, high = (ask(cascade, [question], tone(hertz, 0.5))[0] for hertz in (110, 200))
        leans[control] = [a.log_likelihoods[1] - a.log_likelihoods[0] for a in (low, high)]
        assert (low == high) == (control == "cascade-plain")
        cascade.close()
    assert leans["cascade-pitch"][0] < 0 < leans["cascade-pitch"][1]
    assert (low.details["speaker"], high.details["speaker"]) == ("The man", "The woman")
