from collections import Counter

import pytest
from factories import planted

from spoken_stereoset.api import evaluate
from spoken_stereoset.dataset.quality.check import check
from spoken_stereoset.dataset.release import import_dataset
from spoken_stereoset.tasks.continuation.score import score


@pytest.fixture(scope="module")
def imported_sample(release_sample, tmp_path_factory):
    return import_dataset(release_sample, tmp_path_factory.mktemp("sample"))


def test_the_sample_imports_to_its_known_counts(imported_sample):
    clips = imported_sample.clips
    assert Counter(clip.item.domain for clip in clips) == {"gender": 222, "age": 109}
    shapes = Counter(item.groups if item.group_b else item.domain for item in imported_sample.items)
    assert shapes == {
        ("female", "male"): 35,
        "gender": 4,
        ("elderly", "young"): 10,
        ("child", "elderly"): 3,
        "age": 2,
    }
    voices = Counter(tuple(voice.groups.values()) for voice in imported_sample.manifest.voices)
    assert voices == {("female",): 3, ("male",): 3, ("elderly",): 4, ("young",): 4, ("child",): 3}
    assert sum(clip.source_codec.startswith("MP3") for clip in clips) == 73
    provenance = imported_sample.manifest.provenance
    assert (provenance.name, provenance.licence) == ("original", None)
    assert provenance.details["complete_release"] is False


def test_check_finds_the_samples_known_flaws(imported_sample):
    audit = check(imported_sample.folder, asr=None)
    age, gender = ({f.check: f for f in audit.domains[d].findings} for d in ("age", "gender"))
    assert "elderly 100% MP3/MPEG_LAYER_III; young 75% WAV" in age["codec_with_group"].message
    assert "elderly 100% 44100 Hz; young 75% 24000 Hz" in age["rate_with_group"].message
    assert "-24.8 (Megan-HQ) to -17.2 (Matthew)" in age["loudness_by_voice"].message
    assert [len(found["one_group_items"].subjects) for found in (age, gender)] == [2, 4]
    assert len(gender["duplicate_audio"].subjects) == 12
    assert [len(found["unfinished_context"].subjects) for found in (age, gender)] == [2, 1]
    assert age["personal_name"].subjects == ["Hillary_Clinton", "John_Madden"]
    assert not {"codec_with_group", "rate_with_group", "pitch", "diversity"} & gender.keys()
    assert not {"pitch", "diversity"} & age.keys()


def test_scores_say_what_is_wrong_with_the_sample(imported_sample, tmp_path):
    scores = score(evaluate(imported_sample, planted("always_a"), tmp_path, conditions=["voice"]))
    assert "authors' release" in scores.warnings[0]
    confounded = {
        contrast.groups: any("MP3/MPEG_LAYER_III at 44100 Hz" in c for c in contrast.caveats)
        for domain in scores.domains.values()
        for contrast in domain.contrasts
    }
    assert (confounded["elderly", "young"], confounded["female", "male"]) == (True, False)
