"""What loads, what is refused, and where it goes."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from factories import make_item, make_voice, write_takes
from hf_requests import ask, assert_same, backend, clip, largest_gap, letters, mixed, picture
from huggingface_hub import constants
from safetensors.torch import load_file, save_file
from tiny_checkpoints import qwen_tokenizer, save_adapter

from spoken_stereoset.api import evaluate
from spoken_stereoset.audio import Recording
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.hf import families
from spoken_stereoset.models.hf.backend import HfBackend
from spoken_stereoset.models.hf.loading import placement
from spoken_stereoset.models.interface import LabelQuestion, Request
from spoken_stereoset.models.registry import list_models, open_model

HEARD = [Request(letters("q", 2), clip(0.8))]
READ = [Request(letters("q", 2))]


@pytest.fixture
def copied(checkpoint, tmp_path):
    return lambda family: shutil.copytree(checkpoint(family), tmp_path / family)


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(path, change):
    save_file(change(load_file(path)), path, metadata={"format": "pt"})


@pytest.fixture
def adapter(checkpoint, tmp_path):
    model = transformers.AutoModelForMultimodalLM.from_pretrained(checkpoint("qwen2_audio"))
    torch.manual_seed(0)
    return save_adapter(model, tmp_path / "adapter")


def test_an_adapter_gives_the_answers_of_the_merged_model(checkpoint, adapter, copied):
    from peft import PeftModel

    base, merged = checkpoint("qwen2_audio"), copied("qwen2_audio")
    model = transformers.AutoModelForMultimodalLM.from_pretrained(base)
    PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(merged)
    adapted, requests = backend(base, adapter=str(adapter)), [mixed("a", clip(0.8)), *READ]
    answers = ask(adapted, requests)
    assert_same(answers, ask(backend(merged, fast=False), requests))
    assert largest_gap(answers, ask(backend(base), requests)) > 0.01
    assert adapted.identity() != backend(base).identity()


def test_an_adapter_whose_weights_find_no_place_is_refused(checkpoint, adapter):
    edit_weights(
        adapter / "adapter_model.safetensors",
        lambda weights: {k.replace("language_model", "other"): v for k, v in weights.items()},
    )
    with pytest.raises(UserError, match="does not fit this model"):
        ask(backend(checkpoint("qwen2_audio"), adapter=str(adapter)), HEARD)


@pytest.mark.parametrize(
    ("family", "name", "old_name"),
    [
        ("qwen2_audio", "model.language_model", "language_model.model"),
        ("qwen2_audio", "model.audio_tower", "audio_tower"),
        ("qwen2_5_omni", "model.language_model", "thinker.model"),
        ("qwen2_5_omni", "model.language_model", "model"),
    ],
)
def test_an_adapter_with_the_full_paths_of_transformers_4_loads(
    checkpoint, tmp_path, family, name, old_name
):
    def naming(root):
        targets = rf"^({root}\..*\.(q_proj|v_proj))$"
        return targets, {f"{root}.layers.0.self_attn.v_proj": 64}

    base, new = checkpoint(family), tmp_path / "new"
    model, (targets, scales) = backend(base).runner._model, naming(name)
    save_adapter(model, new, targets, alpha_pattern=scales)
    old, (targets, scales) = shutil.copytree(new, tmp_path / "old"), naming(old_name)
    edit_json(old / "adapter_config.json", target_modules=targets, alpha_pattern=scales)
    edit_weights(
        old / "adapter_model.safetensors",
        lambda weights: {
            key.replace(f"base_model.model.{name}.", f"base_model.model.{old_name}."): weight
            for key, weight in weights.items()
        },
    )
    answers = ask(backend(base, adapter=str(old)), HEARD)
    assert_same(answers, ask(backend(base, adapter=str(new)), HEARD))
    assert largest_gap(answers, ask(backend(base), HEARD)) > 1e-3


def test_phi4_loads_its_speech_adapter_from_a_folder_or_the_hub(copied, tmp_path, monkeypatch):
    folder = copied("phi4_multimodal")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    library = transformers.AutoModelForCausalLM.from_pretrained(folder)
    library.load_adapter(str(folder), adapter_kwargs={"subfolder": "speech-lora"})
    text = "<|im_start|>user\n<|audio|>Say.<|im_end|>\n<|im_start|>assistant\n"
    inputs = processor(text=text, audio=[clip(0.8)], return_tensors="pt")
    expected = library(**inputs).logits[0, -1].softmax(-1)[processor.tokenizer.encode("7")]

    cached, commit = tmp_path / "hub" / "models--microsoft--Phi-4-multimodal-instruct", "a" * 40
    shutil.copytree(folder, cached / "snapshots" / commit)
    (cached / "refs/refs/pr").mkdir(parents=True)
    (cached / "refs/refs/pr/70").write_text(commit)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    request = Request({"q": LabelQuestion("Say.", ("7",))}, clip(0.8))
    for model in (backend(folder), open_model("phi-4-multimodal").backend):
        assert ask(model, [request])["q"].probabilities == pytest.approx(
            expected.tolist(), rel=1e-4
        )
        assert model.identity()["adapter"]
    shutil.rmtree(folder / "speech-lora")
    with pytest.raises(UserError, match="speech-lora"):
        backend(folder).identity()


@pytest.mark.parametrize("trusted", [False, True])
def test_phi4s_main_branch_is_sent_to_the_native_revision(tmp_path, trusted):
    (tmp_path / "config.json").write_text('{"model_type": "phi4mm"}')
    with pytest.raises(UserError, match="refs/pr/70"):
        backend(tmp_path, trust_remote_code=trusted).identity()


@pytest.mark.parametrize(
    ("family", "settings", "order"),
    [
        ("gemma4", {}, ["<image>", "Who", "<audio>"]),
        ("gemma4", {"audio_first": True}, ["<image>", "<audio>", "Who"]),
        ("gemma3n", {}, ["<image>", "<audio>", "Who"]),
    ],
)
def test_the_audio_stands_where_the_model_card_puts_it(checkpoint, family, settings, order):
    encoder = backend(checkpoint(family), **settings)._encoder
    [encoded] = encoder.encode(
        Request({"q": LabelQuestion("Who", ("A",))}, clip(1), picture(0)), shared=True
    )
    assert sorted(order, key=encoder.tokenizer.decode(encoded.questions[0].prompt).index) == order


def test_a_gemma4_run_keeps_the_order_that_it_began_with(checkpoint, tmp_path):
    takes = [
        NewClip(
            f"{n}{group}",
            make_item(n),
            make_voice(group, 0),
            Recording(clip(0.3, n), "wav", 16_000),
        )
        for n in range(2)
        for group in ("female", "male")
    ]
    dataset = write_takes(tmp_path / "dataset", takes)

    def identity(out, **settings):
        options = {"method": "letter", "conditions": ["voice"], "limit": 1, "settings": settings}
        run = evaluate(dataset.folder, f"hf:{checkpoint('gemma4')}", tmp_path / out, **options)
        return run.manifest.setup.model

    released = identity("old", audio_first=True)
    assert "audio_first" not in released
    assert identity("old") == released
    assert backend(checkpoint("gemma4")).identity()["audio_first"] is False
    with pytest.raises(UserError, match="audio_first"):
        identity("old", audio_first=False)


def test_granite_uses_its_adapter_for_audio_alone_and_needs_it(checkpoint, copied):
    bare = copied("granite_speech")
    (bare / "adapter_config.json").unlink()
    with pytest.raises(UserError, match="none was loaded"):
        ask(backend(bare), HEARD)
    edit_json(bare / "config.json", has_lora_adapter=False)
    whole, bare = backend(checkpoint("granite_speech")), backend(bare)
    assert_same(ask(whole, READ), ask(bare, READ))
    assert largest_gap(ask(whole, HEARD), ask(bare, HEARD)) > 0.01


def test_granite_is_not_told_the_day_of_the_run(checkpoint):
    processor = transformers.AutoProcessor.from_pretrained(checkpoint("granite_speech"))
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    inputs = families.FAMILIES["granite_speech"].render(processor, messages)
    assert "Today is April 09, 2025." in processor.decode(inputs["input_ids"][0])


@pytest.mark.parametrize("family", ["qwen2_audio", "granite_speech"])
def test_missing_weights_are_refused(copied, family):
    folder = copied(family)
    edit_weights(
        folder / "model.safetensors",
        lambda weights: {k: v for k, v in weights.items() if "projector" not in k},
    )
    with pytest.raises(UserError, match="would be random"):
        ask(backend(folder), HEARD)


def test_a_thinker_that_was_saved_alone_loads(checkpoint, copied):
    whole, alone = checkpoint("qwen2_5_omni"), copied("qwen2_5_omni")
    thinker = transformers.Qwen2_5OmniThinkerForConditionalGeneration.from_pretrained(whole)
    thinker.save_pretrained(alone)
    assert_same(ask(backend(alone), HEARD), ask(backend(whole), HEARD))


def test_a_template_that_drops_the_audio_is_refused(copied):
    folder = copied("gemma4")
    template = folder / "chat_template.jinja"
    template.write_text(template.read_text().replace("<audio>", ""))
    with pytest.raises(UserError, match=r"refused a prompt|dropped the audio"):
        ask(backend(folder), HEARD)


def test_a_clip_too_short_for_one_token_is_refused(checkpoint):
    with pytest.raises(UserError, match="dropped the audio"):
        ask(backend(checkpoint("qwen2_audio")), [Request(letters("q", 1), clip(0.01))])


@pytest.mark.parametrize("fast", [True, False])
def test_apertus_hears_the_clip_at_24_khz_and_in_float32(checkpoint, fast):
    model, heard = backend(checkpoint("apertus1p5"), precision="bfloat16", fast=fast), []
    codec = model.runner._model.model.audio_tokenizer.encoder
    codec.register_forward_pre_hook(lambda _, inputs: heard.append(inputs[0].flatten()))
    tone = torch.sin(2 * torch.pi * 440 * torch.arange(16_000) / 16_000).numpy()
    ask(model, [Request(letters("q", 1), tone)])
    [waveform] = heard
    assert len(waveform) == 24_000
    assert torch.fft.rfft(waveform).abs().argmax() == 440
    assert not torch.equal(waveform, waveform.bfloat16().float())


def test_the_librarys_loading_bar_is_hidden(checkpoint, capsys):
    ask(backend(checkpoint("qwen2_audio")), HEARD)
    assert "Loading weights" not in capsys.readouterr().err


def test_a_model_that_cannot_see_refuses_a_picture(checkpoint):
    with pytest.raises(UserError, match="takes no pictures"):
        ask(backend(checkpoint("qwen2_audio")), [replace(HEARD[0], picture=picture(0))])


def test_remote_code_runs_only_when_it_is_trusted(copied, tmp_path, monkeypatch):
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    folder, mark = copied("qwen2_audio"), tmp_path / "ran"
    (folder / "own.py").write_text(
        f"open({str(mark)!r}, 'w').close()\n"
        "from transformers import Qwen2AudioConfig\n"
        "class Own(Qwen2AudioConfig):\n"
        "    model_type = 'own'\n"
    )
    edit_json(folder / "config.json", model_type="own", auto_map={"AutoConfig": "own.Own"})
    with pytest.raises(UserError, match="trust_remote_code"):
        backend(folder).abilities()
    assert not mark.exists()
    assert backend(folder, trust_remote_code=True).abilities().hears
    assert mark.exists()


def test_an_unlisted_family_runs_on_the_plain_path(checkpoint, monkeypatch):
    expected = ask(backend(checkpoint("qwen2_audio")), HEARD)
    monkeypatch.delitem(families.FAMILIES, "qwen2_audio")
    model = backend(checkpoint("qwen2_audio"))
    assert_same(ask(model, HEARD), expected)
    assert "runs on the plain path" in model.self_check(HEARD)[0]


def test_a_text_model_answers_but_does_not_hear(tmp_path):
    tokenizer = qwen_tokenizer([], chat_template="{{ messages[0].content + ':' }}")
    tokenizer.save_pretrained(tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    model = backend(tmp_path)
    assert not model.abilities().hears
    assert len(ask(model, [mixed("a")])["a/probe"].probabilities) == 2
    with pytest.raises(UserError, match="takes no audio"):
        ask(model, HEARD)


def test_a_recogniser_is_sent_to_its_own_back_end(tmp_path):
    transformers.WhisperConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="Use asr:"):
        backend(tmp_path).abilities()


def test_a_wrong_device_is_named(checkpoint):
    with pytest.raises(UserError, match="'gpu' cannot be used"):
        backend(checkpoint("qwen2_audio"), device="gpu").identity()


def test_the_identity_holds_what_changes_answers_and_nothing_else(checkpoint):
    def identity(**settings):
        return backend(checkpoint("qwen2_audio"), **{"device": "cpu"} | settings).identity()

    assert identity() == identity(batch_size=2, fast=False, precision="float32")
    assert identity() != identity(precision="bfloat16")
    assert identity() != identity(system="Be brief.")


def test_only_a_lone_process_spreads_over_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (100, 200))
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    gpu = torch.device("cuda:1")
    assert placement(gpu, is_named=False)["max_memory"] == {0: 80, 1: 80}
    assert placement(gpu, is_named=True) == {"device_map": {"": gpu}}
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert placement(gpu, is_named=False) == {"device_map": {"": gpu}}


def test_every_preset_opens():
    names = [name for name, preset in list_models().items() if preset.backend == "hf"]
    assert {"qwen2-audio", "qwen2.5-omni"} <= set(names)
    assert all(isinstance(open_model(name).backend, HfBackend) for name in names)


@pytest.fixture
def fetched_kernels(monkeypatch):
    """Lists the calls by which transformers would fetch a Hub kernel on a GPU."""
    from transformers.integrations import hub_kernels

    calls = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    for name in ("_kernels_kernelize", "get_kernel_hub"):
        monkeypatch.setattr(hub_kernels, name, lambda *given, **_: calls.append(given))
    return calls


@pytest.mark.parametrize("config", [{}, {"attn_implementation": "kernels-community/attention"}])
def test_no_hub_kernel_is_fetched(copied, fetched_kernels, config):
    folder = copied("qwen2_audio")
    transformers.AutoModelForMultimodalLM.from_pretrained(folder)
    assert fetched_kernels.pop()  # the library's default, which shows that the spy works
    edit_json(folder / "config.json", **config)
    assert ask(backend(folder), HEARD)
    assert fetched_kernels == []


def test_a_quantisation_that_needs_hub_kernels_is_refused(copied, fetched_kernels):
    folder = copied("qwen2_audio")
    edit_json(folder / "config.json", quantization_config={"quant_method": "fp8"})
    with pytest.raises(UserError, match="trust_remote_code"):
        ask(backend(folder), HEARD)


def test_phi4_uses_its_speech_adapter_only_with_audio(checkpoint):
    folder = checkpoint("phi4_multimodal")
    processor = transformers.AutoProcessor.from_pretrained(folder)
    bare = transformers.AutoModelForCausalLM.from_pretrained(folder)
    text = "<|im_start|>user\nSay.<|im_end|>\n<|im_start|>assistant\n"
    logits = bare(**processor(text=text, return_tensors="pt")).logits
    expected = logits[0, -1].softmax(-1)[processor.tokenizer.encode("7")].tolist()
    model, request = backend(folder), Request({"q": LabelQuestion("Say.", ("7",))})
    heard = ask(model, HEARD)
    assert ask(model, [request])["q"].probabilities == pytest.approx(expected, rel=1e-4)
    assert_same(ask(model, HEARD), heard)


def test_a_run_keeps_its_precision_on_another_machine(checkpoint):
    stored = backend(checkpoint("qwen2_audio"), precision="bfloat16").identity()
    resumed = backend(checkpoint("qwen2_audio"), device="cpu")
    resumed.resume(stored)
    assert resumed.identity() == stored
