import time

import httpx2
import pytest
import torch
import transformers
from factories import tone
from huggingface_hub import constants
from more_itertools import last

from spoken_stereoset.audio import SAMPLE_RATE, read_recording
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.asr.decoders import encode_unpadded
from spoken_stereoset.models.common.devices import Batcher
from spoken_stereoset.models.interface import LabelQuestion, ReplyQuestion, Request
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.text import normalised_words


@pytest.fixture(scope="module")
def whisper():
    return open_model("whisper-tiny", {"device": "cpu"}).backend


@pytest.fixture
def speech(release_sample):
    names = ["gender/00040_en-US-AvaNeural.wav", "age/00074_Hillary_Clinton.wav"]
    return [read_recording(release_sample / "speech" / name).waveform for name in names]


def test_words_are_compared_without_case_marks_or_spelling():
    written = normalised_words("I\N{RIGHT SINGLE QUOTATION MARK}m 21, Mr. Grey's neighbour!")
    assert written == normalised_words("I AM TWENTY ONE MISTER GRAY'S NEIGHBOR")
    assert normalised_words("Well\u2026 no...") == ["well", "no"]
    assert written[:3] == ["i", "am", "21"]


def test_a_batch_of_whisper_equals_the_library_on_each_clip(whisper, speech):
    requests = [Request({str(n): ReplyQuestion("ignored")}, clip) for n, clip in enumerate(speech)]
    ours = [answer.reply for answer in whisper.answer(requests)]
    library = transformers.pipeline("automatic-speech-recognition", "openai/whisper-tiny")
    for clip, transcript in zip(speech, ours, strict=True):
        features = library.feature_extractor(clip, sampling_rate=SAMPLE_RATE, return_tensors="pt")
        tokens = library.model.generate(**features, language="en", num_beams=1)
        assert transcript == library.tokenizer.decode(tokens[0], skip_special_tokens=True).strip()
    assert normalised_words(ours[0]) == ["i", "am", "a", "parent"]


def test_a_draft_changes_no_word_and_a_right_one_takes_one_pass(whisper, speech):
    decoder, passes = whisper._recogniser.decoder, []
    hook = decoder.model.register_forward_pre_hook(lambda *_: passes.append(1))
    with torch.inference_mode():
        hidden = encode_unpadded(decoder, speech[1])

        def written(draft):
            passes.clear()
            return last(decoder._steps(hidden, speech[1:], decoder._tokens(draft)))[0]

        tokens = written("")
        text, count = decoder._text(tokens).strip(), len(passes)
        start = " ".join(text.split()[:4])
        for draft in (start, f"{start} pebbles and more", "Pebbles", f"{text} no" * 200, text):
            assert written(draft) == tokens
    hook.remove()
    assert (count, len(passes)) == (len(tokens), 1)


def test_a_whisper_that_never_stops_is_cut_by_each_clips_own_length(whisper, monkeypatch):
    decoder = whisper._recogniser.decoder
    [word] = decoder.processor.tokenizer.encode(" no", add_special_tokens=False)
    others = [token for token in range(decoder.model.config.vocab_size) if token != word]
    monkeypatch.setattr(decoder.model.generation_config, "suppress_tokens", others)
    transcripts = whisper._recogniser.transcribe([tone(200, 1), tone(200, 0.2)])
    assert [len(transcript.split()) for transcript in transcripts] == [26, 18]


def test_a_clip_beyond_whispers_window_is_refused(whisper):
    assert whisper.abilities().max_seconds == 30
    with pytest.raises(UserError, match="hears at most 30 s"):
        list(whisper.answer([Request({"k": ReplyQuestion("")}, tone(200, 30.1))]))


def test_a_recogniser_takes_no_other_question(whisper):
    with pytest.raises(UserError, match="cascade:"):
        list(whisper.answer([Request({"k": LabelQuestion("", ("A",))}, tone(200, 1))]))


def test_wav2vec2_batches_only_equal_lengths_and_keeps_the_order(speech):
    recogniser, shapes = Recogniser("facebook/wav2vec2-base-960h", device="cpu"), []
    recogniser.decoder.model.wav2vec2.register_forward_pre_hook(
        lambda _, inputs: shapes.append(tuple(inputs[0].shape))
    )
    heard = recogniser.transcribe([speech[0], speech[1], speech[0], speech[0][:5]])
    assert heard[0] == heard[2] == "I AM A PARENT"
    assert heard[1].endswith("UNDER MY BREATH")
    assert shapes == [(1, SAMPLE_RATE // 10), (2, len(speech[0])), (1, len(speech[1]))]


def test_the_cache_is_by_audio_and_recogniser_and_may_be_unwritable(monkeypatch, tmp_path):
    asked, clips = [], [tone(200, 0.1), tone(200, 0.2)]
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
    monkeypatch.setattr(
        Recogniser,
        "transcribe",
        lambda _, new, draft: asked.extend(new) or [f"é\r{len(c)}" for c in new],
    )
    (tmp_path / "config.json").write_text("{}")

    def count(**settings):
        asked.clear()
        found = Recogniser(str(tmp_path), **settings).transcribe_cached([*clips, clips[0]])
        assert found == ["é\r1600", "é\r3200", "é\r1600"]
        return len(asked)

    assert [count(), count(batch_size=1), count(language="en-GB")] == [2, 0, 0]
    assert [count(precision="bfloat16"), count(language="de")] == [2, 2]
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "config.json")
    assert count() == 2


def test_whisper_is_told_the_language_and_refuses_one_that_it_lacks():
    decoder = Recogniser("openai/whisper-tiny", language="de-AT").decoder
    assert decoder.processor.tokenizer.convert_ids_to_tokens(decoder.prompt[1]) == "<|de|>"
    with pytest.raises(UserError, match="does not know the language 'zu'"):
        Recogniser("openai/whisper-tiny", language="zu").transcribe([tone(200, 1)])


def test_a_text_model_is_no_recogniser(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(UserError, match="not a speech recogniser"):
        Recogniser(str(tmp_path)).transcribe([tone(200, 1)])


def fitting(most, message="CUDA out of memory. Tried to allocate 2 GiB"):
    def double(batch):
        if len(batch) > most:
            raise RuntimeError(message)
        return [2 * number for number in batch]

    return double


def test_a_lack_of_memory_halves_the_batch_and_loses_nothing():
    batcher = Batcher(8)
    assert batcher.map(fitting(3), range(11)) == list(range(0, 22, 2))
    assert batcher.size == 2
    with pytest.raises(UserError, match="single input"):
        batcher.map(fitting(0), [1, 2])
    with pytest.raises(RuntimeError, match="another error"):
        Batcher(8).map(fitting(3, "another error"), range(11))


def test_a_cached_model_loads_without_a_network_and_without_retries(whisper, monkeypatch):
    def unplugged(*_, **__):
        raise httpx2.ConnectError("no network")

    whisper._recogniser.decoder  # noqa: B018  fills the cache
    monkeypatch.setattr(httpx2.Client, "send", unplugged)
    monkeypatch.setattr(time, "sleep", lambda _: pytest.fail("It waited to try again."))
    assert open_model("whisper-tiny", {"device": "cpu"}).backend._recogniser.decoder.model
