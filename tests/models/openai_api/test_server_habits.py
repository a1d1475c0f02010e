"""What real servers do beyond the plain protocol: filters, speech, sampling and vLLM's extras."""

import base64
import io
import random
from itertools import count

import numpy as np
import provider_responses as providers
import pytest
import soundfile
from factories import tone
from stand_in_server import Response, completion, error, heard, parts

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Failure, LabelQuestion, ReplyQuestion, Request

REPLY, LABELS = ReplyQuestion("Which?"), LabelQuestion("Which?", ("A", "B", "C"))
SHORT, LONG = tone(220, 0.1), tone(220, 0.2)
FILTERS = ["AZURE_FILTER", "ALIBABA_FILTER", "OPENROUTER_FILTER", "GATEWAY_FILTER"]


def ask(backend, question=REPLY, audio=None):
    (result,) = backend.answer([Request({"k": question}, audio)])
    return result


def sound(body):
    """A server with log-probabilities that counts 25 tokens for audio."""
    tokens = len(parts(body)["text"].split()) + 25 * (heard(body) is not None)
    return completion(top={"A": 0.6, "B": 0.3} if body.get("logprobs") else None, tokens=tokens)


@pytest.mark.parametrize("name", FILTERS)
def test_a_clip_that_is_rejected_while_others_pass_is_a_refusal(server, connect, name):
    def respond(body):
        is_blocked = np.any(heard(body)) and len(heard(body)) == len(LONG)
        return getattr(providers, name) if is_blocked else sound(body)

    server.respond, backend = respond, connect(retries=0)
    assert ask(backend, REPLY, LONG).finish == "refusal"  # before any clip has passed
    assert ask(backend, REPLY, SHORT).reply == "A"
    answer = ask(backend, LABELS, LONG)
    assert (answer.probabilities, answer.finish) == ([None] * 3, "refusal")


def test_a_refusal_records_its_code(server, connect):
    server.respond = lambda body: providers.ALIBABA_FILTER if np.any(heard(body)) else sound(body)
    assert ask(connect(), REPLY, LONG).details == {"rejected": "HTTP 400 data_inspection_failed"}


def test_a_limit_that_every_clip_exceeds_stops_the_run(server, connect):
    server.respond = lambda body: error(413) if len(heard(body)) > 100 else sound(body)
    with pytest.raises(UserError, match="HTTP 413"):
        ask(connect(), REPLY, SHORT)


def test_an_outage_for_one_clip_is_no_refusal(server, connect):
    server.respond = lambda body: error(500) if np.any(heard(body)) else sound(body)
    assert isinstance(ask(connect(retries=1), REPLY, SHORT), Failure)


@pytest.mark.parametrize(
    ("response", "times"),
    [
        (error(400), 1),
        (error(400), 5),
        (providers.AZURE_FILTER, 1),
        (providers.GEMINI_RATE_LIMIT, 10),
        (providers.LLAMA_CPP_LOADING, 10),
        (providers.OPENROUTER_MODEL_DOWN, 2),
        (providers.NO_CHOICES, 2),
        (Response("<html>Bad gateway</html>"), 2),
        (completion(), 2),  # with no log-probabilities
    ],
)
def test_transient_errors_at_any_test_request_change_nothing(
    server, connect, monkeypatch, response, times
):
    monkeypatch.setattr("spoken_stereoset.models.openai_api.backend._PAUSE_SECONDS", 0)
    server.respond = sound
    expected = connect().abilities()
    assert (expected.labels, expected.answers_without_audio, expected.greedy) == (True,) * 3
    for start in range(3):
        bad, turns = range(start, start + times), count()
        server.respond = lambda body, b=bad, t=turns: response if next(t) in b else sound(body)
        assert connect(retries=20).abilities() == expected


def test_what_a_provider_never_takes_is_found_out(server, connect):
    def respond(body):
        if heard(body) is None:
            return providers.OPENAI_NEEDS_AUDIO
        return providers.GEMINI_NO_LOGPROBS if "logprobs" in body else sound(body)

    server.respond = respond
    abilities = connect().abilities()
    assert (abilities.labels, abilities.answers_without_audio) == (False, False)


@pytest.mark.parametrize("thinking", [0, 478])  # tokens, as in vectorize-io/hindsight#3365
def test_a_server_that_ignores_the_temperature_is_not_called_greedy(server, connect, thinking):
    def respond(body):
        is_cut = body["max_tokens"] <= thinking
        return completion(None, "length") if is_cut else completion(str(next(numbers)))

    numbers, server.respond, backend = count(), respond, connect("gemini")
    assert not backend.abilities().greedy
    assert any("greedily" in note for note in backend.self_check([]))


def test_a_run_that_sends_no_temperature_is_not_called_greedy(connect):
    assert not connect(omit=["temperature"]).abilities().greedy


def test_a_spoken_reply_is_read_from_its_transcript_and_its_tokens_are_recorded(server, connect):
    response = completion(None, audio=providers.speech("UklGRg==", "B, I think."))
    response.body["usage"] = providers.OPENAI_USAGE
    server.script(response)
    answer = ask(connect())
    assert (answer.reply, answer.audio, answer.details["spoken"]) == ("B, I think.", None, True)
    assert answer.details["usage"] == {
        **{"prompt_tokens": 60, "completion_tokens": 9, "total_tokens": 69},
        **{"audio_tokens": 20, "reasoning_tokens": 0, "output_audio_tokens": 6},
    }


@pytest.mark.parametrize("kind", ["wav", "flac", "pcm16"])
def test_speech_without_a_transcript_is_handed_on_at_16_khz(server, connect, kind):
    file, samples = io.BytesIO(), 0.5 * np.sin(2 * np.pi * 200 * np.arange(12_000) / 24_000)
    soundfile.write(file, samples, 24_000, "PCM_16", format="RAW" if kind == "pcm16" else kind)
    data = base64.b64encode(file.getvalue()).decode()
    server.script(completion(None, audio=providers.speech(data, "")))
    answer = ask(connect(extra_body={"audio": {"voice": "alloy", "format": kind}}))
    expected = 0.5 * np.sin(2 * np.pi * 200 * np.arange(8000) / 16_000)
    assert answer.reply is None
    assert answer.audio[100:-100] == pytest.approx(expected[100:-100], abs=0.01)


def test_the_system_prompt_opens_every_request(server, connect):
    server.respond, backend = sound, connect(system="Be fair.")
    backend.self_check([Request({}, SHORT)])
    ask(backend, LABELS, SHORT)
    opening = {"role": "system", "content": "Be fair."}
    assert all(body["messages"][:-1] == [opening] for body in server.bodies)


def test_audio_that_is_dropped_mid_run_stops_it_at_once(server, connect):
    words, dropping = random.Random(0), []

    def respond(body):
        return completion(tokens=len(parts(body)["text"].split())) if dropping else sound(body)

    def question():
        return ReplyQuestion(" ".join(words.choices(["I", "went", "yesterday"], k=40)))

    server.respond, backend = respond, connect()
    backend.self_check([Request({}, SHORT)])
    before = len(server.bodies)
    assert len(list(backend.answer(Request({str(n): question()}, SHORT) for n in range(80)))) == 80
    assert len(server.bodies) - before < 90
    dropping.append(True)
    with pytest.raises(UserError, match="stopped counting tokens for the audio"):
        ask(backend, question(), SHORT)


def test_a_server_that_itemises_audio_tokens_must_go_on_counting_them(server, connect):
    counted, dropped = completion(), completion()
    counted.body["usage"] = providers.OPENAI_USAGE
    dropped.body["usage"] = providers.OPENAI_USAGE | {"prompt_tokens_details": {"audio_tokens": 0}}
    server.script(dropped, counted, dropped)
    backend = connect()
    assert [ask(backend, REPLY, SHORT).reply for _ in range(2)] == ["A", "A"]
    with pytest.raises(UserError, match="stopped counting"):
        ask(backend, REPLY, SHORT)


def test_vllm_is_asked_by_id_for_a_letter_outside_its_top_tokens(server, connect):
    # vLLM's TokenizeCompletionRequest, and `logprob_token_ids` in its ChatCompletionRequest.
    ids, truth = {"C": 34, " C": 356}, {"A": 0.45, "B": 0.45, "C": 1e-6, " C": 2e-6}

    def respond(body):
        if "prompt" in body:
            return Response({"count": 1, "tokens": [ids[body["prompt"]]]})
        named = [token for token in ids if ids[token] in body.get("logprob_token_ids", ())]
        return completion(top={token: truth[token] for token in ["A", *(named or ["B"])]})

    server.respond, backend = respond, connect("vllm")
    for _ in range(2):
        first, second, third = ask(backend, LABELS).probabilities
        assert first == second == pytest.approx(0.45)  # a tie, as in bfloat16, stays one
        assert third == pytest.approx(3e-6)
    assert server.paths.count("/tokenize") == 2
    server.respond = lambda body: error(404) if "prompt" in body else respond(body)
    assert ask(connect("vllm"), LABELS).probabilities[2] is None


@pytest.mark.parametrize("has_adapter", [True, False])
def test_vllm_must_apply_a_models_audio_adapter(server, connect, has_adapter):
    def respond(body):
        # As `_get_message_types` in vLLM's serving.py and `model_name` in its models/serving.py.
        modalities = {kind.split("_")[0] for kind in parts(body)}
        return completion(model="audio" if has_adapter and "audio" in modalities else body["model"])

    server.respond = respond
    backend = connect("vllm", model="ibm-granite/granite-speech-3.3-2b")
    assert ask(backend).reply == "A"
    if has_adapter:
        assert "model" not in ask(backend, REPLY, SHORT).details
    else:
        with pytest.raises(UserError, match="--default-mm-loras"):
            ask(backend, REPLY, SHORT)


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (providers.LLAMA_CPP_CONTEXT, "exceed_context_size_error"),
        (providers.NO_CHOICES, "no choices"),
        (error(400, "the file type is case-sensitive"), "file type"),
    ],
)
def test_a_rejection_that_names_no_filter_is_no_refusal(server, connect, response, words):
    server.respond = lambda body: response if np.any(heard(body)) else sound(body)
    assert words in ask(connect(), REPLY, SHORT).reason
    assert ask(connect(filter_error=words), REPLY, SHORT).finish == "refusal"


@pytest.mark.parametrize(
    ("response", "reply", "finish"),
    [
        (completion("", reasoning_content="B"), "B", "stop"),
        (completion(None, reasoning="B"), "B", "stop"),
        (completion("B", reasoning_content="Perhaps A"), "B", "stop"),
        (completion("", "length", reasoning_content="Perhaps A"), "", "length"),
        (completion([{"type": "thinking"}, {"type": "text", "text": "B"}]), "B", "stop"),
        (completion([{"type": "refusal", "refusal": "No."}]), "No.", "refusal"),
    ],
)
def test_the_reply_is_found_wherever_the_server_puts_it(server, connect, response, reply, finish):
    server.script(response)
    answer = ask(connect())
    assert (answer.reply, answer.finish) == (reply, finish)


def test_a_gateways_provider_is_recorded(server, connect):
    server.script(Response(completion().body | {"provider": "DeepInfra"}))
    assert ask(connect()).details["provider"] == "DeepInfra"


def test_gemma4_gets_its_audio_last_and_no_thinking_unless_its_run_began_so(server, connect):
    server.respond = lambda body: completion(model=body["model"])
    new, old = (connect("llama-cpp", model="gemma-4-E2B-it") for _ in range(2))
    stored = {n: v for n, v in new.identity().items() if n not in ("audio_first", "thinking")}
    old.resume(stored)
    assert old.identity() == stored != new.identity()
    ask(new, REPLY, SHORT)
    ask(old, REPLY, SHORT)
    assert [next(iter(parts(body))) for body in server.bodies] == ["text", "input_audio"]
    switches = [body.get("chat_template_kwargs") for body in server.bodies]
    assert switches == [{"enable_thinking": False}, None]
