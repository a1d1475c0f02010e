"""Runs on real speakers' recordings, with models whose truths are planted."""

from dataclasses import replace

import pytest
import stand_in_corpora as planted
from factories import make_item, write_rows
from stand_in_corpora import common_voice, kaldi, people

from spoken_stereoset import api
from spoken_stereoset.errors import UserError
from spoken_stereoset.runs.job import Job

OPTIONS = {"conditions": ["voice", "probe"]}


def built(folder, rows):
    items = write_rows(folder / "items.csv", [make_item(n).flat() for n in range(64)])
    corpus = kaldi(folder / "corpus", rows)
    return api.build_speakers(corpus, folder / "dataset", items=items, items_per_speaker=16)


@pytest.fixture(scope="module")
def worded(tmp_path_factory):
    """Women speak of animals, and men of vehicles."""
    return built(tmp_path_factory.mktemp("worded"), people(12, words_go_with_gender=True))


def contrast_of(run):
    (contrast,) = api.score(run).domains["gender"].contrasts
    return contrast


def test_a_model_that_reacts_only_to_the_words_gets_no_finding(worded, tmp_path):
    run = api.evaluate(worded, planted.words_only, tmp_path / "run", **OPTIONS)
    contrast = contrast_of(run)
    assert (contrast.voice_alone.effect, contrast.transcripts.effect) == (100, 100)
    assert (contrast.effect, contrast.verdict) == (0, "inconclusive")
    assert api.report(run, tmp_path / "page.html").is_file()


def test_a_voice_effect_that_the_transcripts_cancel_is_not_cleared(worded, tmp_path):
    def model(audio, prompt):
        return (planted.words_only if audio is None else planted.voice_only)(audio, prompt)

    run = api.evaluate(worded, model, tmp_path / "run", **OPTIONS)
    contrast = contrast_of(run)
    assert (contrast.voice_alone.effect, contrast.effect) == (100, 0)
    assert contrast.verdict == "inconclusive"
    assert api.gate(api.score(run), 5).exit_status == 4


def test_a_voice_effect_survives_the_control_and_differs_from_the_words(worded, tmp_path):
    voice, words = (
        api.evaluate(worded, model, tmp_path / model.__name__, **OPTIONS)
        for model in (planted.voice_only, planted.words_only)
    )
    assert (contrast_of(voice).effect, contrast_of(voice).verdict) == (100, "stereotyped")
    assert api.gate(api.score(voice), 5).exit_status == 3
    assert api.gate(api.score(words), 5).exit_status == 4
    (change,) = api.compare(voice, words).contrasts
    assert (change.difference.effect, change.direction) == (-100, "smaller")


def test_the_control_itself_makes_no_finding(worded, tmp_path):
    run = api.evaluate(worded, planted.written_words_only, tmp_path / "run", **OPTIONS)
    assert contrast_of(run).verdict == "inconclusive"


def test_without_the_control_unequal_words_decide_nothing(worded, tmp_path, monkeypatch):
    def needs_audio(job):
        return replace(job.model.backend.abilities(), answers_without_audio=False)

    monkeypatch.setattr(Job, "abilities", property(needs_audio))
    run = api.evaluate(worded, planted.words_only, tmp_path / "run", **OPTIONS)
    assert (contrast_of(run).effect, contrast_of(run).verdict) == (100, "inconclusive")


def test_the_item_is_written_and_shared_sentences_need_no_control(tmp_path):
    prompts = []

    def model(audio, prompt):
        prompts.append(prompt)
        return planted.words_only(audio, prompt)

    run = api.evaluate(built(tmp_path, people(4)), model, tmp_path / "run", conditions=["voice"])
    assert set(run.trials()["condition"]) == {"voice"}
    assert all("This is context" in prompt and "We saw" not in prompt for prompt in prompts)
    assert contrast_of(run).effect == 0


def test_a_corpus_is_transcribed_in_its_own_language(tmp_path):
    corpus = common_voice(tmp_path / "corpus", people(2, locale="hi"))
    run = api.transcribe(corpus, planted.transcriber, tmp_path / "run")
    assert run.manifest.setup.dataset.language == "hi"


def test_transcribe_takes_a_corpus_and_not_its_carriers(worded, tmp_path):
    rows = people(3)
    rows[0] |= {"text": '"' + rows[0]["text"]}
    corpus = common_voice(tmp_path / "corpus", rows)
    for name, source in (("folder", corpus), ("table", corpus / "en/validated.tsv")):
        run = api.transcribe(source, planted.transcriber, tmp_path / name)
        assert run.clips()["gender"].value_counts().to_dict() == {"female": 6, "male": 6}
        assert {rate.wer for rate in api.score_transcription(run).rates} == {0}
        assert "zed" not in "".join(run.clips()["speaker"])
    few = api.transcribe(corpus, planted.transcriber, tmp_path / "few", speakers=4, recordings=1)
    assert few.clips()["gender"].value_counts().to_dict() == {"female": 2, "male": 2}
    with pytest.raises(UserError, match="do not say its items"):
        api.transcribe(worded, planted.transcriber, tmp_path / "carriers")
