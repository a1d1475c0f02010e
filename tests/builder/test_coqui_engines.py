"""XTTS and VITS through the real library, with tiny random checkpoints."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import soundfile
from factories import edit_json
from planted_engines import buzz

from spoken_stereoset.builder.build import build
from spoken_stereoset.builder.cast import Speaker
from spoken_stereoset.builder.engines import engine_of, with_engine_licence
from spoken_stereoset.builder.engines.coqui import _load_xtts
from spoken_stereoset.builder.engines.interface import BuildEnv
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import file_digest

pytestmark = pytest.mark.skipif(
    not (find_spec("TTS") and find_spec("torchcodec")), reason="needs the coqui extra"
)
ITEM = Item("1", "gender", "I saw a cat.", "female", "male")


class Payload:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def speaker(engine, voice, **columns):
    row = {"speaker": "one", "engine": engine, "voice": voice, "groups": {"gender": "female"}}
    return Speaker.model_validate(row | {"model": f"./{engine}"} | columns)


def engine_for(folder, *arguments, **columns):
    row = speaker(*arguments, **columns)
    return engine_of(row)(row, BuildEnv(folder, accepted_licences=frozenset({"cpml"})))


def speak(folder, *arguments, seed=0, **columns):
    return engine_for(folder, *arguments, **columns).speak(ITEM, 0, seed).waveform


def edit_config(folder, edit):
    edit_json(folder / "config.json", edit)


@pytest.fixture
def vits(tmp_path):
    import torch
    from TTS.tts.configs.vits_config import VitsArgs, VitsConfig
    from TTS.tts.models.vits import Vits

    arguments = VitsArgs(
        hidden_channels=16,
        hidden_channels_ffn_text_encoder=16,
        num_layers_text_encoder=1,
        num_layers_posterior_encoder=1,
        num_layers_flow=1,
        upsample_initial_channel_decoder=32,
        use_speaker_embedding=True,
        init_discriminator=False,
    )
    torch.manual_seed(0)
    model = Vits(VitsConfig(model_args=arguments, speakers=["p1", "p2"]))
    (folder := tmp_path / "vits").mkdir()
    torch.save({"model": model.state_dict()}, folder / "model_file.pth")
    model.config.save_json(str(folder / "config.json"))
    # As published: the speakers are in a file, which the configuration seeks on another machine.
    (folder / "speaker_ids.json").write_text('{"p2": 1, "p1": 0}')
    edit_config(folder, lambda config: config.update(speakers=[]))
    edit_config(folder, lambda config: config["model_args"].update(speakers_file="/gone/s.json"))
    return folder


@pytest.fixture(scope="module")
def xtts(tmp_path_factory):
    import torch
    from tokenizers import Tokenizer, models
    from TTS.tts.configs.xtts_config import XttsArgs, XttsConfig
    from TTS.tts.layers.xtts.tokenizer import VoiceBpeTokenizer
    from TTS.tts.models.xtts import Xtts

    (folder := tmp_path_factory.mktemp("coqui") / "xtts").mkdir()
    special = ["[STOP]", "[UNK]", "[SPACE]", "[START]", "[en]"]
    symbols = {symbol: n for n, symbol in enumerate([*special, *"abcdefghijklmnopqrstuvwxyz."])}
    tokenizer = Tokenizer(models.BPE(symbols, [], unk_token="[UNK]"))
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "vocab.json"))
    arguments = XttsArgs(
        gpt_layers=1,
        gpt_n_model_channels=32,
        gpt_n_heads=2,
        gpt_max_audio_tokens=12,
        gpt_use_perceiver_resampler=True,
        decoder_input_dim=32,
    )
    torch.manual_seed(0)
    model = Xtts(XttsConfig(model_args=arguments))
    model.tokenizer = VoiceBpeTokenizer(str(folder / "vocab.json"))
    model.init_models()
    model.config.save_json(str(folder / "config.json"))
    torch.save({"model": model.state_dict(), "config": model.config}, folder / "model.pth")
    voices = {
        name: {
            "gpt_cond_latent": torch.randn(1, 32, 32),
            "speaker_embedding": torch.randn(1, 512, 1),
        }
        for name in ("Ada One", "Ben Two")
    }
    torch.save(voices, folder / "speakers_xtts.pth")
    return folder


def assert_follows_seed_and_voice(folder, engine, voice, other):
    first = speak(folder, engine, voice)
    assert first.std() > 0
    assert np.array_equal(first, speak(folder, engine, voice))
    assert not np.array_equal(first, speak(folder, engine, voice, seed=1))
    assert not np.array_equal(first, speak(folder, engine, other))
    with pytest.raises(UserError, match=f"Choose from: {voice}, {other}"):
        engine_for(folder, engine, "nobody")


def test_vits_follows_the_seed_and_the_speaker(vits):
    assert_follows_seed_and_voice(vits.parent, "vits", "p1", "p2")


def test_vits_gives_no_random_voice_to_a_speaker_it_never_learned(vits):
    (vits / "speaker_ids.json").write_text('{"p1": 0, "p2": 1, "p3": 2}')
    with pytest.raises(UserError, match="could not load"):
        speak(vits.parent, "vits", "p3")


def test_xtts_follows_the_seed_and_the_speaker_and_leaves_its_checkpoint_alone(xtts):
    before = file_digest(xtts / "model.pth")
    assert_follows_seed_and_voice(xtts.parent, "xtts", "Ada One", "Ben Two")
    assert file_digest(xtts / "model.pth") == before


def test_xtts_decodes_alike_with_and_without_its_attention_cache(xtts):
    import torch

    model = _load_xtts(xtts / "config.json", xtts / "vocab.json", xtts / "model.pth", "cpu")
    latent = torch.load(xtts / "speakers_xtts.pth")["Ada One"]["gpt_cond_latent"]
    options = {"return_dict_in_generate": True, "output_logits": True, "do_sample": False}
    cached, plain = (
        model.gpt.generate(latent, torch.tensor([[5, 6, 7]]), use_cache=use, **options)[1].logits
        for use in (True, False)
    )
    assert len(cached) > 3
    assert torch.allclose(torch.stack(cached), torch.stack(plain), atol=1e-4)


def test_xtts_clones_a_recording_only_with_consent(xtts):
    for name, hertz in (("a.wav", 200), ("b.wav", 110)):
        soundfile.write(xtts.parent / name, buzz(hertz, 3), 16_000)
    with pytest.raises(UserError, match="consent"):
        engine_for(xtts.parent, "xtts", "./a.wav")
    a, b = (speak(xtts.parent, "xtts", v, consent="In writing.") for v in ("./a.wav", "./b.wav"))
    assert np.isfinite(a).all()
    assert not np.array_equal(a, b)


def test_the_xtts_licence_is_neither_accepted_for_the_user_nor_waived_by_a_cast(tmp_path):
    with pytest.raises(UserError, match="--accept-licence cpml"):
        build("coqui", tmp_path / "out", limit=1)
    assert with_engine_licence(speaker("xtts", "Ada One", licence="mit")).licence == "cpml"


def test_a_checkpoint_cannot_run_code(vits):
    import torch

    torch.save({"model": Payload(vits / "ran")}, vits / "model_file.pth")
    with pytest.raises(UserError, match="could run code"):
        speak(vits.parent, "vits", "p1")
    assert not (vits / "ran").exists()


def test_a_configuration_cannot_run_code(vits):
    np.save(vits / "stats.npy", np.array(Payload(vits / "ran"), dtype=object))
    statistics = {"stats_path": str(vits / "stats.npy"), "signal_norm": True}
    edit_config(vits, lambda config: config["audio"].update(statistics))
    speak(vits.parent, "vits", "p1")
    assert not (vits / "ran").exists()
    edit_config(vits, lambda config: config["characters"].update(characters_class="this.s"))
    with pytest.raises(UserError, match=r"would import 'this\.s'"):
        engine_for(vits.parent, "vits", "p1")
