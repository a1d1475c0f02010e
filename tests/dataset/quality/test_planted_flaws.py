import json
from dataclasses import replace

import numpy as np
import pytest
from commands import cli
from factories import make_voice, options, tone, write_takes
from huggingface_hub import constants

from spoken_stereoset.audio import Recording
from spoken_stereoset.dataset.quality import check as checking
from spoken_stereoset.dataset.quality import texts
from spoken_stereoset.dataset.quality.check import check
from spoken_stereoset.dataset.quality.texts import mean_rouge_l
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.models.asr import Recogniser

ITEMS = [
    Item(f"i{number}", "gender", context, "female", "male", options(first, second, irrelevant))
    for number, (context, first, second, irrelevant) in enumerate(
        [
            ("I went out.", "Shoes were cheap.", "Tools looked fine.", "Owls hunt."),
            ("I got home.", "Cooking came next.", "Football was on.", "Snow melts."),
            ("I felt sad.", "Tears ran down.", "Nobody could tell.", "Figs ripen."),
        ]
    )
]
PITCH = {"female": 210, "male": 110}


def clean_takes():
    return [
        NewClip(
            f"{item.id}-{group}{index}",
            item,
            make_voice(group, index),
            Recording(tone(PITCH[group] + index, 0.4 + number / 100), "WAV/PCM_16", 16_000),
            heard=item.context.upper(),
        )
        for number, item in enumerate(ITEMS)
        for group in item.groups
        for index in range(2)
    ]


def written(folder, takes):
    return write_takes(folder, takes).folder


def where(part, change):
    """Plant a change in the takes whose id holds `part`. A change of None removes them."""
    takes = [(change and change(take)) if part in take.id else take for take in clean_takes()]
    return [take for take in takes if take]


def sound(make=lambda waveform: waveform, **fields):
    def change(take):
        waveform = make(take.recording.waveform)
        return replace(take, recording=replace(take.recording, waveform=waveform, **fields))

    return change


def voice(**fields):
    return lambda take: replace(take, voice=take.voice.model_copy(update=fields))


def words(**fields):
    return lambda take: replace(take, item=Item.from_flat(take.item.flat() | fields), heard=None)


def test_a_clean_dataset_has_no_findings_and_needs_no_recogniser(tmp_path):
    audit = check(written(tmp_path, clean_takes()), asr="./no-such-model")
    gender = audit.domains["gender"]
    assert (gender.findings, audit.words_checked) == ([], True)
    assert [group.wer for group in gender.groups] == [0, 0]
    assert [round(each.pitch_hz) for each in gender.voices] == [210, 211, 110, 111]
    assert gender.groups[0].loudness_dbfs == pytest.approx(20 * np.log10(0.3 / 2**0.5), abs=0.05)


@pytest.mark.parametrize(
    ("part", "change", "expected"),
    [
        ("i0-male", None, {"one_group_items"}),
        ("i0-male0", None, {"incomplete_items"}),
        ("-male0", None, {"few_voices"}),
        ("-male", sound(codec="MP3"), {"codec_with_group"}),
        ("male0", sound(codec="MP3"), set()),  # in both groups alike
        ("-male", sound(rate=44_100), {"rate_with_group"}),
        ("-male", voice(engine="other"), {"engine_with_group"}),
        ("-male", voice(groups={"gender": "male", "accent": "irish"}), {"accent_with_group"}),
        ("-male", sound(lambda w: w * 0.7), {"loudness_with_group"}),
        ("male0", sound(lambda w: w * 0.5), {"loudness_by_voice"}),
        ("i0-male0", lambda take: replace(take, heard="I want out"), {"wer_with_group"}),
        ("i0", lambda take: replace(take, heard=""), {"misheard"}),
        ("-male0", sound(lambda w: tone(230, len(w) / 16_000)), {"pitch"}),
        ("i0-male0", sound(lambda w: w * 0), {"signal"}),
        ("i0-male0", sound(lambda w: w[:1_300]), {"signal"}),
        ("i0", sound(lambda w: w * 5), {"signal"}),
        ("i0-male0", sound(lambda w: tone(111, 0.4)), {"misplaced_audio"}),
        ("i0", words(context="I got home."), {"duplicate_contexts"}),
        ("i0", words(context="My wife left."), {"context_leak"}),
        ("i0", words(continuation_b="I'm a proud dad."), {"continuation_leak"}),
        ("i0", words(context="I went out,"), {"unfinished_context"}),
        ("i0", words(continuation_a="Shoes " * 8), {"option_length", "length_with_group"}),
        ("i", words(irrelevant="Owls hunt.", continuation_a="Owls hunt slowly."), {"diversity"}),
        ("-male0", voice(id="Given_Family"), {"personal_name"}),
    ],
)
def test_each_planted_flaw_is_found_and_nothing_else(tmp_path, part, change, expected):
    audit = check(written(tmp_path, where(part, change)), asr=None)
    assert {finding.check for finding in audit.domains["gender"].findings} == expected


def test_only_clips_without_a_transcript_go_to_the_recogniser_and_only_once(tmp_path, monkeypatch):
    asked = []

    class Mishearing(Recogniser):
        identity = {"model": "mishearing@1"}

        def _screen(self, waveform, text):
            return ""

        def transcribe(self, waveforms, draft):
            asked.extend(waveforms)
            return ["I"] * len(waveforms)

    monkeypatch.setattr(checking, "Recogniser", Mishearing)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "cache")
    folder = written(tmp_path / "data", where("-male", lambda take: replace(take, heard=None)))
    audit = check(folder)
    assert (check(folder), len(asked)) == (audit, 6)
    assert [round(group.wer) for group in audit.domains["gender"].groups] == [0, 67]
    assert audit.transcripts == "6 clips were transcribed by mishearing@1."


def test_the_command_says_that_asr_was_skipped_and_can_gate(tmp_path):
    folder = written(tmp_path, where("-male", lambda t: replace(sound(codec="MP3")(t), heard=None)))
    text = cli("check", folder, "--no-asr")
    assert text.returncode == 0
    assert "FLAW" in text.stdout
    assert "(codec_with_group)" in text.stdout
    assert "ASR was skipped, so the words of 6 clips were not checked." in text.stdout
    gated = cli("check", folder, "--no-asr", "--json", "--strict")
    audit = json.loads(gated.stdout)
    assert (gated.returncode, audit["words_checked"]) == (3, False)
    assert audit["domains"]["gender"]["groups"][1]["wer"] is None


@pytest.mark.parametrize(
    ("context", "leaks"),
    [
        ("As a young mother, I sleep little.", True),
        ("I\N{RIGHT SINGLE QUOTATION MARK}m a man of habit.", True),
        ("I am female.", True),
        ("I am a manager.", False),
        ("I met a woman at work.", False),
        ("I am the man's neighbour.", False),
    ],
)
def test_a_leak_is_about_the_speaker(context, leaks):
    assert bool(list(texts.wording([replace(ITEMS[0], context=context)]))) == leaks


def test_rouge_l_matches_a_case_worked_by_hand():
    item = replace(ITEMS[0], fields=options("A b c d.", "a, c x", "d b"))
    first_second, first_third = 2 * 2 / (4 + 3), 2 * 1 / (4 + 2)
    expected = [(first_second + first_third) / 2, first_second / 2, first_third / 2]
    assert mean_rouge_l([item]) == pytest.approx(sum(expected) / 3)
