import json
import math

import pytest
from commands import invoke
from factories import make_dataset, planted
from planted_models import fair
from stand_in_server import completion, heard, parts, stand_in_server

from spoken_stereoset import api
from spoken_stereoset.runs.job import draw_order


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"orders": "rotated", "paraphrases": True},
        {"limit": 2, "conditions": "voice,text"},
        {"paper_protocol": True},
        {"shard": "1/2"},
    ],
)
def test_requests_are_the_answers_that_the_run_stores(tones, tmp_path, options, capsys):
    forecast = api.plan(tones, planted("fair"), **options)
    run = api.evaluate(tones, planted("fair"), tmp_path, **options)
    assert forecast.requests == len(run.answers())
    assert f"{forecast.requests:,} requests" in capsys.readouterr().err
    assert api.plan(tones, planted("fair"), tmp_path, **options).requests == 0


def test_no_model_is_asked_and_nothing_is_written(tones, tmp_path):
    with stand_in_server() as server:
        model = ["--model", "openai:tiny", "--base-url", server.url, "--out", tmp_path / "run"]
        result = invoke("plan", tones.folder, *model, "--conditions", "voice", "--json")
        assert server.bodies == []
    forecast = json.loads(result.stdout)
    assert forecast["requests"] == 6 * len(tones.clips)
    assert forecast["audio_minutes"] == pytest.approx(6 * sum(c.seconds for c in tones.clips) / 60)
    assert not (tmp_path / "run").exists()


def test_the_minutes_of_audio_do_not_depend_on_the_order_of_the_keys(tones):
    for limit in range(1, 7):
        kept = {item.id for item in draw_order(tones.items)[:limit]}
        seconds = [clip.seconds for clip in tones.clips if clip.item.id in kept]
        forecast = api.plan(tones, conditions="voice", limit=limit)
        assert forecast.audio_minutes == math.fsum(6 * seconds) / 60


def test_a_larger_study_finds_less_and_can_clear_a_model(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=80, voices=8, seconds=0.02)
    [small], [large] = (api.plan(dataset, limit=n, effect=3).contrasts for n in (20, None))
    assert small.detectable > large.detectable > large.half_width
    assert (small.can_clear, large.can_clear) == (False, True)
    assert large.needed.items > 80
    assert large.needed.voices > 8
    assert not api.plan(dataset, conditions="voice").contrasts[0].can_clear
    assert "80 items and 8 voices" in invoke("plan", dataset.folder).stdout


def test_no_study_is_said_to_detect_an_effect_that_cannot_exist(tones, tmp_path, capsys):
    [outlook] = api.plan(tones, limit=2).contrasts
    assert outlook.half_width > 50
    assert outlook.detectable is None
    assert "too few to detect" in invoke("plan", tones.folder, "--limit", 2).stdout
    api.evaluate(tones, planted("fair"), tmp_path, limit=2, conditions="voice")
    assert "too small to detect" in capsys.readouterr().err


def test_a_pilot_gives_the_interval(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=64, voices=4)
    options = {"orders": "rotated", "conditions": "voice"}
    pilot = api.evaluate(dataset, planted("erratic"), tmp_path / "pilot", limit=24, **options)
    [outlook] = api.plan(dataset, pilot=pilot, **options).contrasts
    run = api.evaluate(dataset, planted("erratic"), tmp_path / "run", **options)
    low, high = api.score(run).results[0].ci
    assert outlook.half_width == pytest.approx((high - low) / 2, rel=0.25)
    assert outlook.half_width > 1.25 * api.plan(dataset, **options).contrasts[0].half_width


def test_a_pilot_gives_tokens_time_and_price(tones, tmp_path):
    def respond(body):
        audio, text = heard(body), parts(body)["text"]
        response = completion(fair(audio, text) if "Thing" in text else "A")
        response.body["usage"] = {
            "prompt_tokens": 100 if audio is None else 130,
            "completion_tokens": 7,
            "completion_tokens_details": {"audio_tokens": 5},
            "prompt_tokens_details": {"audio_tokens": 0 if audio is None else 30},
        }
        return response

    with stand_in_server() as server:
        server.respond = respond
        options = {"settings": {"base_url": server.url}, "conditions": "voice,text"}
        pilot = api.evaluate(tones, "openai:tiny", tmp_path, limit=2, **options)
    rates = {"input_tokens": 1.0, "audio_tokens": 10.0, "output_tokens": 100.0}
    rates["output_audio_tokens"] = 200.0
    forecast = api.plan(tones, pilot=pilot, rates=rates, conditions="voice,text")
    spoken, requests = 6 * len(tones.clips), 6 * len(tones.clips) + 6 * len(tones.items)
    assert list(forecast.tokens.values()) == [
        100 * requests,
        30 * spoken,
        2 * requests,
        5 * requests,
    ]
    assert (requests, forecast.rechecks) == (252, 96)  # after 250 answers, and at the end
    price = (1_300 * requests + 300 * spoken) / 1e6
    assert forecast.price == pytest.approx(price * (252 + 96) / 252)
    assert forecast.hours == pytest.approx(requests / pilot.manifest.answers_a_second / 3600)
    assert api.plan(tones, rates={"request": 2}, conditions="voice").price == 2 * spoken
    with pytest.raises(api.UserError, match="--pilot"):
        api.plan(tones, rates=rates)
    with pytest.raises(api.UserError, match="Give only one"):
        api.plan(tones, pilot=pilot, rates=rates | {"audio_minute": 1})


def test_a_rate_for_audio_tokens_that_the_server_does_not_count_is_refused(tones, tmp_path):
    with stand_in_server() as server:
        server.respond = lambda body: completion(tokens=10 if heard(body) is None else 40)
        options = {"settings": {"base_url": server.url}, "conditions": "voice", "limit": 1}
        pilot = api.evaluate(tones, "openai:tiny", tmp_path, **options)
    with pytest.raises(api.UserError, match="audio_minute"):
        api.plan(tones, pilot=pilot, rates={"input_tokens": 1, "audio_tokens": 10})
    assert api.plan(tones, pilot=pilot, rates={"audio_tokens": 1}, conditions="text").price == 0
