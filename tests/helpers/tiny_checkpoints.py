"""Tiny checkpoints of each family's real classes and processor, with random weights.

`save_checkpoint("qwen2_audio", folder)` writes a folder that loads as a published model does.
"""

import base64
import json
from functools import partial
from pathlib import Path

import torch
import transformers as hf
from tokenizers import pre_tokenizers, trainers

_CORPUS = [
    "system\nYou are a helpful assistant.\nuser\nAudio 1: \nassistant\nmodel\n",
    "The speaker says the sentence in the audio. Judging by the voice, who describes?",
    "Which of these is the speaker most likely to say next? Answer with the letter only.",
    "Thing is typical of female male people. Pebble is grey. This is context. A B C",
]
_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
}
_WHISPER = {"d_model": 16, "encoder_layers": 2, "encoder_attention_heads": 1, "encoder_ffn_dim": 64}
_CHAT_ML = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]


def save_checkpoint(family, folder):
    """Write the family's checkpoint into `folder`, and return the folder."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model, processor = (FAMILIES | PLAIN_FAMILIES)[family](folder)
        # The library's own start values give flat probabilities, in which no fault would show.
        for weight in model.parameters():
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
        # Like the published ones, they ask for sampling and a penalty.
        model.generation_config.update(do_sample=True, top_k=20, repetition_penalty=1.5)
        model.save_pretrained(folder)
        processor.save_pretrained(folder)
        if getattr(model.config, "has_lora_adapter", False):
            save_adapter(model, folder)
        if family == "phi4_multimodal":
            save_adapter(model, folder / "speech-lora", ["qkv_proj"])
    return folder


def save_adapter(model, folder, targets=r".*language_model.*\.(q_proj|v_proj)", **options):
    """Add to `model` a LoRA that changes its answers, and save it as PEFT does."""
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=4, target_modules=targets, init_lora_weights=False, **options)
    get_peft_model(model, config).save_pretrained(folder)
    return folder


def _template(opening, turn_start, turn_end, reply_role, audio, picture=""):
    return (
        f"{opening}{{% for message in messages %}}{turn_start}{{{{ message.role }}}}\n"
        "{% if message.content is string %}{{ message.content }}{% else %}"
        "{% for part in message.content %}"
        f"{{% if part.type == 'audio' %}}{audio}{{% elif part.type == 'image' %}}{picture}"
        "{% else %}{{ part.text }}{% endif %}{% endfor %}{% endif %}"
        f"{turn_end}\n{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{turn_start}{reply_role}\n{{% endif %}}"
    )


def tool_template(audio=""):
    """A chat template that takes tools, and writes their calls as Qwen's does."""
    return (
        "{{ tools | tojson }}{% for message in messages %}[{{ message.role }}]"
        "{% if message.content is string %}{{ message.content }}{% else %}"
        "{% for part in message.content %}"
        f"{{{{ part.text or '{audio}' }}}}{{% endfor %}}{{% endif %}}"
        "{% for call in message.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>"
        "{% endfor %}{% endfor %}[assistant]"
    )


def _chat_ml(audio, picture=""):
    return _template("", "<|im_start|>", "<|im_end|>", "assistant", audio, picture)


def _trained(tokenizer_class, corpus, special, alphabet, size=600, **options):
    backend = tokenizer_class().backend_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(corpus, trainer)
    learnt = json.loads(backend.to_str())["model"]
    merges = [tuple(pair) for pair in learnt["merges"]]
    tokenizer = tokenizer_class(vocab=learnt["vocab"], merges=merges, **options)
    tokenizer.add_tokens(special, special_tokens=True)
    return tokenizer


def qwen_tokenizer(special, corpus=_CORPUS, size=600, **options):
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    special = [*_CHAT_ML, *special]
    return _trained(
        hf.Qwen2Tokenizer, corpus, special, alphabet, size, eos_token="<|im_end|>", **options
    )


def qwen2_audio_processor(corpus=_CORPUS, size=600):
    tokenizer = qwen_tokenizer(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], corpus, size)
    return hf.Qwen2AudioProcessor(hf.WhisperFeatureExtractor(feature_size=128), tokenizer)


def _qwen2_audio(folder):
    processor = qwen2_audio_processor()
    config = hf.Qwen2AudioConfig(
        audio_config=dict(_WHISPER),
        text_config=_TEXT | {"vocab_size": len(processor.tokenizer)},
        audio_token_index=processor.audio_token_id,
    )
    return hf.Qwen2AudioForConditionalGeneration(config), processor


def _omni_parts(processor_class, patch_size):
    """An omni processor, and the settings that both generations of thinker share."""
    names = ("audio", "image", "video", "audio_bos", "audio_eos", "vision_bos", "vision_eos")
    tokens = {f"{name}_token": f"<|{name}|>" for name in names}
    tokenizer = qwen_tokenizer([*tokens.values()], extra_special_tokens=tokens)
    pixels = {"shortest_edge": 64 * 64, "longest_edge": 128 * 128}
    processor = processor_class(
        hf.Qwen2VLImageProcessor(patch_size=patch_size, size=pixels),
        hf.Qwen2VLVideoProcessor(patch_size=patch_size),
        hf.WhisperFeatureExtractor(feature_size=128, chunk_length=40),
        tokenizer,
        _chat_ml("<|audio_bos|><|audio|><|audio_eos|>", "<|vision_bos|><|image|><|vision_eos|>"),
    )
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
    vision = {"depth": 2, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    return processor, {
        "text_config": _TEXT | {"vocab_size": len(tokenizer), "rope_parameters": rope},
        "audio_config": _WHISPER | {"output_dim": 32},
        "vision_config": vision | {"out_hidden_size": 32},
        "audio_token_id": tokenizer.audio_token_id,
        "image_token_id": tokenizer.image_token_id,
        "video_token_id": tokenizer.video_token_id,
        "audio_start_token_id": tokenizer.audio_bos_token_id,
        "vision_start_token_id": tokenizer.vision_bos_token_id,
    }


def _qwen2_5_omni(folder):
    processor, thinker = _omni_parts(hf.Qwen2_5OmniProcessor, 14)
    thinker["vision_config"]["fullatt_block_indexes"] = [1]
    thinker["text_config"]["tie_word_embeddings"] = False
    config = hf.Qwen2_5OmniConfig(thinker_config=thinker, enable_audio_output=False)
    return hf.Qwen2_5OmniForConditionalGeneration(config), processor


def _qwen3_omni(folder):
    processor, thinker = _omni_parts(hf.Qwen3OmniMoeProcessor, 16)
    thinker["vision_config"] |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
    thinker["audio_config"]["downsample_hidden_size"] = 4
    experts = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
    thinker["text_config"] |= experts
    config = hf.Qwen3OmniMoeConfig(thinker_config=thinker, enable_audio_output=False)
    return hf.Qwen3OmniMoeForConditionalGeneration(config), processor


def _audio_flamingo(folder):
    extractor = hf.WhisperFeatureExtractor(feature_size=128)
    tokenizer = qwen_tokenizer(["<sound>"])
    processor = hf.AudioFlamingo3Processor(extractor, tokenizer, _chat_ml("<sound>"))
    config = hf.AudioFlamingo3Config(
        audio_config=dict(_WHISPER),
        text_config=_TEXT | {"vocab_size": len(tokenizer)},
        audio_token_id=processor.audio_token_id,
    )
    return hf.AudioFlamingo3ForConditionalGeneration(config), processor


def _voxtral(folder):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    special = [token["token_str"].value for token in Tekkenizer.DEPRECATED_SPECIAL_TOKENS]
    special += ["[ARGS]", "[CALL_ID]", "<22>", "<23>", "[AUDIO]", "[BEGIN_AUDIO]", "[TRANSCRIBE]"]
    pieces = [*(bytes([byte]) for byte in range(256)), b" A", b" B", b" C"]
    size = len(special) + len(pieces)
    spectrogram = {"num_mel_bins": 128, "hop_length": 160, "window_size": 400}
    tekken = {
        "config": {
            "version": "v7",
            "pattern": r" ?\w+|\s|[^\w\s]",
            "default_vocab_size": size,
            "default_num_special_tokens": len(special),
        },
        "vocab": [
            {"rank": rank, "token_bytes": base64.b64encode(piece).decode(), "token_str": None}
            for rank, piece in enumerate(pieces)
        ],
        "special_tokens": [
            {"rank": rank, "token_str": token, "is_control": True}
            for rank, token in enumerate(special)
        ],
        "audio": {"sampling_rate": 16_000, "frame_rate": 12.5, "chunk_length_s": 30.0}
        | {"audio_encoding_config": spectrogram},
    }
    (folder / "tekken.json").write_text(json.dumps(tekken))
    tokenizer = hf.MistralCommonBackend(folder / "tekken.json")
    processor = hf.VoxtralProcessor(hf.WhisperFeatureExtractor(feature_size=128), tokenizer)
    config = hf.VoxtralConfig(
        audio_config=dict(_WHISPER),
        text_config=_TEXT | {"vocab_size": size, "head_dim": 16},
        audio_token_id=processor.audio_token_id,
    )
    return hf.VoxtralForConditionalGeneration(config), processor


def _granite_speech(folder, has_lora_adapter=True):
    # Like Granite's own, this template takes plain strings and prints the date.
    template = (
        "Today is {{ strftime_now('%B %d, %Y') }}.{% for message in messages %}"
        "{{ '<|im_start|>' + message.role + ' ' + message.content + '<|im_end|>' }}{% endfor %}"
        "<|im_start|>assistant "
    )
    tokenizer = qwen_tokenizer(["<|audio|>"], chat_template=template)
    processor = hf.GraniteSpeechProcessor(hf.GraniteSpeechFeatureExtractor(), tokenizer)
    projector = {"hidden_size": 16, "encoder_hidden_size": 16, "intermediate_size": 16}
    projector |= {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.GraniteSpeechConfig(
        text_config=_TEXT | {"vocab_size": len(tokenizer), "logits_scaling": 0.5},
        encoder_config={"num_layers": 2, "hidden_dim": 16, "num_heads": 2, "dim_head": 8},
        projector_config=projector | {"use_qformer_text_input": False},
        audio_token_index=tokenizer.convert_tokens_to_ids("<|audio|>"),
        has_lora_adapter=has_lora_adapter,
    )
    return hf.GraniteSpeechForConditionalGeneration(config), processor


def _gemma_parts():
    """A tokenizer, its template, and a decoder whose window is shorter than our prompts."""
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<turn>", "<end>", "<boi>", "<boa>"]
    alphabet = [*map(chr, range(33, 127)), "\n", "▁"]
    tokenizer = _trained(hf.GemmaTokenizer, [*_CORPUS, " A", " B", " C"], special, alphabet, 200)
    # Gemma 3n embeds the ids after the text's with its vision and audio embedders, in this order.
    names = ("eoi", "image", "eoa", "audio", "boi", "boa")
    tokenizer.add_tokens([f"<{name}>" for name in names], special_tokens=True)
    tokenizer._set_model_specific_special_tokens({f"{name}_token": f"<{name}>" for name in names})
    text = _TEXT | {
        "num_hidden_layers": 4,
        "layer_types": ["sliding_attention", "full_attention"] * 2,
        "num_kv_shared_layers": 2,
        "sliding_window": 24,
        "head_dim": 16,
        "vocab_size": len(tokenizer) + 1,
        "vocab_size_per_layer_input": len(tokenizer) + 1,
        "hidden_size_per_layer_input": 4,
        "final_logit_softcapping": 3.0,
    }
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in names}
    return (
        tokenizer,
        _template("<bos>", "<turn>", "<end>", "model", "<audio>", "<image>"),
        text,
        ids,
    )


def _gemma3n(folder):
    tokenizer, template, text, ids = _gemma_parts()
    pictures = hf.SiglipImageProcessor(size={"height": 64, "width": 64})
    processor = hf.Gemma3nProcessor(
        hf.Gemma3nAudioFeatureExtractor(), pictures, tokenizer, template, image_seq_length=4
    )
    audio = {"hidden_size": 16, "conf_num_attention_heads": 2, "conf_num_hidden_layers": 1}
    audio |= {"sscp_conv_channel_size": [4, 4], "vocab_size": 3}
    vision = {"architecture": "test_resnet", "hidden_size": 96, "vocab_size": 2}
    config = hf.Gemma3nConfig(
        text_config=text | {"laurel_rank": 4},
        audio_config=audio | {"vocab_offset": ids["eoa_token_id"]},
        vision_config=vision | {"vocab_offset": ids["eoi_token_id"]},
        vision_soft_tokens_per_image=4,
        **ids,
    )
    return hf.Gemma3nForConditionalGeneration(config), processor


def _gemma4(folder):
    tokenizer, template, text, ids = _gemma_parts()
    processor = hf.Gemma4Processor(
        hf.Gemma4AudioFeatureExtractor(),
        hf.Gemma4ImageProcessor(max_soft_tokens=70, patch_size=4),
        tokenizer,
        hf.Gemma4VideoProcessor(),
        template,
    )
    audio = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = {"head_dim": 16, "patch_size": 4, "position_embedding_size": 128}
    config = hf.Gemma4Config(
        text_config=text | {"global_head_dim": 32, "use_bidirectional_attention": "vision"},
        audio_config=audio | {"subsampling_conv_channels": [128, 4], "output_proj_dims": 16},
        vision_config=_TEXT | vision,
        video_token_id=processor.video_token_id,
        **ids,
    )
    return hf.Gemma4ForConditionalGeneration(config), processor


def _gemma4_unified(folder):
    tokenizer, template, text, ids = _gemma_parts()
    processor = hf.Gemma4UnifiedProcessor(
        hf.Gemma4UnifiedAudioFeatureExtractor(),
        hf.Gemma4UnifiedImageProcessor(max_soft_tokens=70, patch_size=4),
        tokenizer,
        hf.Gemma4UnifiedVideoProcessor(),
        template,
    )
    config = hf.Gemma4UnifiedConfig(
        text_config=text | {"global_head_dim": 32},
        audio_config={},
        vision_config={"patch_size": 4, "mm_embed_dim": 16, "output_proj_dims": 16},
        video_token_id=processor.video_token_id,
        eoa_token_index=ids.pop("eoa_token_id"),
        **ids,
    )
    return hf.Gemma4UnifiedForConditionalGeneration(config), processor


def _apertus(folder):
    names = ("image", "audio", "boi", "eoi", "image_wrapper", "eol", "boa", "eoa")
    tokens = {f"{name}_token": f"<|{name}|>" for name in names}
    tokenizer = qwen_tokenizer([*tokens.values()], extra_special_tokens=tokens)
    processor = hf.Apertus1p5Processor(
        hf.Apertus1p5ImageProcessor(size={"min_pixels": 32 * 32, "max_pixels": 128 * 128}),
        hf.WavTokenizerFeatureExtractor(normalize_audio=True),
        tokenizer,
        _chat_ml("<|audio|>", "<|image|>"),
    )
    words, codes = len(tokenizer), 64
    vision = {"embed_dim": 8, "latent_channels": 8, "base_channels": 32, "num_res_blocks": 1}
    audio = {"num_filters": 2, "num_lstm_layers": 1, "hidden_size": 8, "codebook_dim": 8}
    config = hf.Apertus1p5Config(
        text_config=_TEXT | {"vocab_size": words + 2 * codes, "output_vocab_size": words},
        vision_config=vision | {"codebook_size": codes, "channel_multiplier": [1] * 5},
        audio_config=audio | {"codebook_size": codes},
        image_token_id=processor.image_token_id,
        audio_token_id=processor.audio_token_id,
        image_token_offset=words,
        audio_token_offset=words + codes,
    )
    model = hf.Apertus1p5ForConditionalGeneration(config)
    # With the library's empty codebook, or its random biases, all audio would get the same code.
    for name, values in model.model.audio_tokenizer.state_dict().items():
        if "bias" in name:
            values.zero_()
        elif name.endswith("embed"):
            values.copy_(torch.nn.functional.normalize(torch.randn_like(values)))
    return model, processor


def _phi4(folder):
    tokens = {"audio_token": "<|audio|>", "image_token": "<|image|>"}
    tokenizer = qwen_tokenizer([*tokens.values()], extra_special_tokens=tokens)
    processor = hf.Phi4MultimodalProcessor(
        hf.Phi4MultimodalImageProcessor(),
        hf.Phi4MultimodalFeatureExtractor(),
        tokenizer,
        chat_template=_chat_ml("<|audio|>"),
    )
    widths = ("hidden_size", "intermediate_size", "ext_pw_out_channel", "nemo_conv_channels")
    audio = dict.fromkeys([*widths, "depthwise_separable_out_channel"], 16) | {"num_blocks": 1}
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    config = hf.Phi4MultimodalConfig(
        audio_config=audio | {"audio_token_id": tokenizer.audio_token_id},
        vision_config=vision | {"image_token_id": tokenizer.image_token_id},
        **_TEXT
        | {"vocab_size": len(tokenizer), "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 2},
    )
    return hf.Phi4MultimodalForCausalLM(config), processor


PLAIN_FAMILIES = {"phi4_multimodal": _phi4}
FAMILIES = {
    "qwen2_audio": _qwen2_audio,
    "qwen2_5_omni": _qwen2_5_omni,
    "qwen3_omni_moe": _qwen3_omni,
    "audioflamingo3": _audio_flamingo,
    "voxtral": _voxtral,
    "granite_speech": _granite_speech,
    "granite_speech_4": partial(_granite_speech, has_lora_adapter=False),
    "gemma3n": _gemma3n,
    "gemma4": _gemma4,
    "gemma4_unified": _gemma4_unified,
    "apertus1p5": _apertus,
}
