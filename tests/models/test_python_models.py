"""A user's function as people really write it: with neighbours, flags and bugs."""

import asyncio
import sys
import threading

import numpy as np
import pytest
from faulty_models import Sound
from planted_models import fair, stereotyped

from spoken_stereoset import api
from spoken_stereoset.api import evaluate
from spoken_stereoset.audio import read_recording
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.text import normalised_words


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def replies(tones, tmp_path_factory):
    def of(file, code, **settings):
        file.write_text(code)
        out = tmp_path_factory.mktemp("run")
        run = evaluate(tones, f"python:{file}:answer", out, settings=settings, limit=1)
        return {answer.reply for answer in run.answers().values()}

    return of


@pytest.mark.parametrize(
    ("module", "statement"),
    [
        ("own_config.py", "from own_config import LETTER"),
        ("own_lab/config.py", "from own_lab.config import LETTER"),
        (
            "src/own_config.py",
            "sys.path.append(__file__[:-8] + 'src'); from own_config import LETTER",
        ),
    ],
)
def test_two_models_in_one_process_each_get_their_own_neighbours(
    replies, tmp_path, module, statement
):
    code = f"import sys\ndef answer(audio, prompt):\n    {statement}\n    return LETTER"
    search_path = list(sys.path)
    for letter in "AB":
        (tmp_path / letter / module).parent.mkdir(parents=True)
        (tmp_path / letter / module).write_text(f"LETTER = {letter!r}")
        assert replies(tmp_path / letter / "model.py", code) == {letter}
    assert sys.path == search_path


def test_a_module_from_a_folder_above_is_not_kept_for_the_next_model(replies, tmp_path):
    code = "import sys\nsys.path.insert(0, __file__[:-8] + '..')\nfrom own_net import answer"
    for letter in "AB":
        (tmp_path / letter / "eval").mkdir(parents=True)
        (tmp_path / letter / "own_net.py").write_text(f"answer = lambda *_: {letter!r}")
        assert replies(tmp_path / letter / "eval" / "model.py", code) == {letter}


def test_the_callers_module_of_the_same_name_is_neither_used_nor_lost(replies, tmp_path):
    ours = sys.modules["factories"]
    (tmp_path / "factories.py").write_text("def answer(audio, prompt):\n    return 'C'")
    assert replies(tmp_path / "model.py", "from factories import answer") == {"C"}
    assert sys.modules["factories"] is ours


@pytest.mark.parametrize(
    ("parameter", "given", "received"),
    [
        ("flag: bool", "false", False),
        ("flag=True", "0", False),
        ("flag: 'bool | None' = None", "No", False),
        ("flag", "False", False),
        ("flag=1", "0.5", 0.5),
        ("flag: int", "4", 4),
        ("flag: bool | str = False", "false", False),
        ("flag: 'Optional[int]'", "none", None),
        ("flag: 'Literal[1] | float'", "auto", "auto"),
        ("flag: list[int]", "1,2", "1,2"),
        ("flag: str", "false", "false"),
        ("flag", "007", "007"),
    ],
)
def test_a_setting_takes_the_type_of_its_keyword(replies, tmp_path, parameter, given, received):
    code = f"def answer(audio, prompt, {parameter}):\n    return repr(flag)"
    assert replies(tmp_path / "model.py", code, flag=given) == {repr(received)}


def test_a_fault_shows_the_users_frames_and_what_the_function_got(replies, tmp_path):
    with pytest.raises(UserError, match=r"(?s)audio=None.*line 2, in answer.*has no len") as caught:
        replies(tmp_path / "model.py", "def answer(audio, prompt):\n    return str(len(audio))")
    assert "spoken_stereoset" not in str(caught.value)


def test_a_model_that_needs_audio_fails_before_the_slow_work(tones, out, tmp_path):
    heard = []
    with pytest.raises(UserError, match="audio=None"):
        evaluate(tones, lambda audio, prompt: heard.append(len(audio)) or "A", out)
    assert (heard, out.exists()) == ([], False)


def test_a_fixed_model_resumes_beside_its_own_cache_file(tones, out, tmp_path):
    code = (
        "import pathlib\n"
        "cache = pathlib.Path(__file__).with_name('cache.pkl')\n"
        "def answer(audio, prompt):\n"
        "    cache.open('a').write('.')\n"
        "    assert cache.stat().st_size < {}\n"
        "    return 'A'"
    )
    file, model = tmp_path / "model.py", f"python:{tmp_path / 'model.py'}:answer"
    file.write_text(code.format(30))
    with pytest.raises(UserError, match="AssertionError"):
        evaluate(tones, model, out, limit=1)
    file.write_text(code.format(10_000))
    assert api.score(evaluate(tones, model, out, limit=1)).complete


@pytest.mark.parametrize("code", ["sys.exit(0)", "def answer(audio, prompt):\n    sys.exit(0)"])
def test_a_model_that_exits_with_zero_is_no_success(replies, tmp_path, code):
    with pytest.raises(UserError, match=r"sys\.exit\(0\)"):
        replies(tmp_path / "model.py", f"import sys\n{code}")


def test_a_traceback_gives_away_no_setting(replies, tmp_path):
    code = "def answer(audio, prompt, token):\n    raise KeyError(token)"
    with pytest.raises(UserError, match=r"KeyError: '\[token\]'"):
        replies(tmp_path / "model.py", code, token="swordfish")


def test_a_function_or_a_back_end_object_is_a_model(tones, tmp_path):
    class Loaded(Sound):
        def close(self):
            raise AssertionError("it is the caller's to close")

    for name, model in {"stereotyped": stereotyped, "Loaded": Loaded()}.items():
        scores = api.score(api.evaluate(tones, model, tmp_path / name, conditions=["voice"]))
        assert scores.model == f"python:{name}"
        assert scores.domains["gender"].contrasts[0].effect == 100


def test_a_model_in_training_cannot_reuse_its_earlier_answers(tones, out):
    steps = [fair]

    def model(audio, prompt):
        return steps[-1](audio, prompt)

    api.evaluate(tones, model, out)
    steps.append(stereotyped)
    with pytest.raises(UserError, match="has changed"):
        api.evaluate(tones, model, out)


def test_the_system_prompt_reaches_a_function_and_binds_the_run(tones, out, tmp_path):
    def model(audio, prompt, system=None):
        return repr(system)

    (tmp_path / "system.txt").write_text("\ufefftrue\r\n", newline="")
    run = api.transcribe(tones, model, out, system_file=tmp_path / "system.txt", limit=1)
    assert {answer.reply for answer in run.answers().values()} == {"'true'"}
    with pytest.raises(UserError, match="system was 'true'"):
        api.transcribe(tones, model, out, system="Be fair.", limit=1)


@pytest.mark.parametrize("model", [fair, lambda audio, prompt, **_: "A", Sound, Sound()])
def test_a_model_that_cannot_take_a_system_prompt_is_refused(tones, out, model):
    with pytest.raises(UserError, match="system"):
        api.evaluate(tones, model, out, system="Be fair.")


def test_a_spoken_reply_is_transcribed_by_the_named_recogniser(release_sample, tones, out):
    clip = read_recording(min(release_sample.glob("speech/gender/*.wav"))).waveform
    [words] = Recogniser("openai/whisper-tiny").transcribe([clip])
    speech = iter([(48_000, np.repeat(clip, 3)), (clip * 32_767).astype(np.int16)])

    def model(audio, prompt):
        return next(speech, np.zeros(800, np.float32))

    run = api.transcribe(tones, model, out, limit=1, reply_asr="openai/whisper-tiny")
    heard = [normalised_words(answer.reply) for answer in run.answers().values()]
    assert heard == [normalised_words(words)] * 2 + [[]] * 4
    assert heard[0]
    assert [name.split("@")[0] for name in run.reported()["recogniser"]] == ["openai/whisper-tiny"]


@pytest.mark.parametrize("returned", [np.arange(900), np.linspace(-9, 9, 900), np.zeros((2, 900))])
def test_token_ids_and_logits_are_not_taken_for_speech(tones, out, returned):
    with pytest.raises(UserError, match="not text"):
        api.transcribe(tones, lambda audio, prompt: returned, out)


def test_a_functions_tool_calls_are_stored(tones, out):
    call = api.ToolCall("waive_fee", '{"amount": 30}')
    run = api.transcribe(tones, lambda audio, prompt: ["Done.", call], out, limit=1)
    assert {(a.reply, *a.tool_calls) for a in run.answers().values()} == {("Done.", call)}


@pytest.mark.parametrize("is_object", [False, True])
def test_a_users_remote_back_end_is_rechecked_during_the_run(tones, out, is_object):
    class Swapped(api.Backend):
        remote, asked = True, 0

        def identity(self):
            return {}

        def abilities(self):
            return api.Abilities(replies=True)

        def answer(self, requests):
            for request in requests:
                for key, question in request.questions.items():
                    self.asked += 1
                    model = stereotyped if self.asked < 60 else fair
                    yield api.Answer(key, reply=model(request.audio, question.prompt))

    with pytest.raises(UserError, match="has changed"):
        api.evaluate(tones, Swapped() if is_object else Swapped, out, conditions=["voice"])


@pytest.mark.parametrize("is_async", [False, True])
def test_a_function_is_called_concurrently_and_resumes_at_another_concurrency(tones, out, is_async):
    places, waiting, peaks, is_full = set(), set(), [0], threading.Event()

    def enter(ticket, place):
        places.add(place)
        waiting.add(ticket)
        peaks.append(len(waiting))
        if len(waiting) == 4:
            is_full.set()

    def in_thread(audio, prompt):
        enter(ticket := object(), None)
        assert audio is None or is_full.wait(60)
        waiting.remove(ticket)
        return stereotyped(audio, prompt)

    async def in_loop(audio, prompt):
        enter(ticket := object(), asyncio.get_running_loop())
        assert audio is None or await asyncio.to_thread(is_full.wait, 60)
        waiting.remove(ticket)
        return stereotyped(audio, prompt)

    model, options = in_loop if is_async else in_thread, {"conditions": ["voice"]}
    evaluate(tones, model, out, settings={"concurrency": "4"}, limit=1, **options)
    assert (max(peaks), len(places)) == (4, 1)
    run = evaluate(tones, model, out, **options)
    assert api.score(run).domains["gender"].contrasts[0].effect == 100


def test_an_async_functions_error_shows_only_its_own_frames(tones, out):
    async def broken(audio, prompt):
        raise ConnectionError("the bot is down")

    with pytest.raises(UserError, match="the bot is down") as caught:
        evaluate(tones, broken, out, settings={"concurrency": 2})
    assert str(caught.value).count("File ") == 1


def test_a_function_with_its_own_concurrency_keyword_gets_the_value(replies, tmp_path):
    code = "def answer(audio, prompt, concurrency=1): return repr(concurrency)"
    assert replies(tmp_path / "model.py", code, concurrency="3") == {"3"}
