"""Serves the benchmark's own model with llama.cpp on loopback, with its prompt cache on."""

import base64
import json
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import gguf
import httpx2
import torch

from spoken_stereoset.audio import encode


def write_gguf(writer, architecture, layers, tensors):
    """Write `tensors` under llama.cpp's names. Matrices keep their precision."""
    names = gguf.get_tensor_name_map(architecture, layers + 2)  # it also numbers conv1 and conv2
    for name, tensor in tensors.items():
        name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if "conv" in name:  # its convolutions take float16 kernels and a column of biases
            tensor = tensor.half() if tensor.ndim > 1 else tensor.float()[:, None]
        elif tensor.ndim == 1 or "position" in name:
            tensor = tensor.float()
        if tensor.dtype == torch.bfloat16:
            raw = tensor.cpu().view(torch.uint8).numpy()
            writer.add_tensor(name, raw, raw_dtype=gguf.GGMLQuantizationType.BF16)
        else:
            writer.add_tensor(name, tensor.cpu().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_language_model(path, model, tokenizer):
    """Write a Qwen2 or Llama decoder. The two differ only in Qwen2's biases, which are optional."""
    config, writer = model.config.get_text_config(), gguf.GGUFWriter(path, "qwen2")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    tokens += [f"[unused{index}]" for index in range(len(tokens), config.vocab_size)]
    merges = json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]
    control, normal = gguf.TokenType.CONTROL, gguf.TokenType.NORMAL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("qwen2")
    writer.add_token_list(tokens)
    writer.add_token_types([control if token.startswith("<|") else normal for token in tokens])
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_eos_token_id(tokenizer.eos_token_id)
    tensors = model.get_decoder().state_dict(prefix="model.")
    tensors |= model.lm_head.state_dict(prefix="lm_head.")
    write_gguf(writer, gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers, tensors)


def write_audio_encoder(path, model):
    config, writer = model.config.audio_config, gguf.GGUFWriter(path, "clip")
    writer.add_clip_has_audio_encoder(True)
    writer.add_clip_projector_type("qwen2a")
    writer.add_audio_projection_dim(model.config.text_config.hidden_size)
    writer.add_audio_embedding_length(config.d_model)
    writer.add_audio_feed_forward_length(config.encoder_ffn_dim)
    writer.add_audio_block_count(config.encoder_layers)
    writer.add_audio_head_count(config.encoder_attention_heads)
    writer.add_audio_attention_layernorm_eps(1e-5)
    writer.add_audio_num_mel_bins(config.num_mel_bins)
    tensors = model.model.audio_tower.state_dict(prefix="audio_tower.")
    tensors |= model.model.multi_modal_projector.state_dict(prefix="audio.multi_modal_projector.")
    write_gguf(writer, gguf.MODEL_ARCH.MMPROJ, config.encoder_layers, tensors)


@contextmanager
def llama_server(program, model, tokenizer, options="--parallel 1 --ctx-size 2048"):
    """Start the server. With one slot, every question finds its clip in the cache."""
    with tempfile.TemporaryDirectory() as folder:
        text, audio, log = (Path(folder, name) for name in ("text.gguf", "audio.gguf", "log"))
        write_language_model(text, model, tokenizer)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options += f" --host 127.0.0.1 --port {port} --no-warmup"
        options += f" --threads {torch.get_num_threads()} --no-jinja --chat-template chatml"
        command = [program, "--model", text, *options.split()]
        if hasattr(model.config, "audio_config"):
            write_audio_encoder(audio, model)
            command += ["--mmproj", audio]
        with (
            log.open("w") as output,
            subprocess.Popen(command, stdout=output, stderr=output) as server,
            httpx2.Client(
                base_url=f"http://127.0.0.1:{port}", timeout=600, trust_env=False
            ) as client,
        ):
            try:
                while not is_ready(client):
                    if server.poll() is not None:
                        raise RuntimeError(f"llama-server ended:\n{log.read_text()[-3000:]}")
                    time.sleep(0.5)
                yield client
            finally:
                server.kill()


def is_ready(client):
    try:
        return client.get("/health").is_success
    except httpx2.TransportError:
        return False


def ask_llama(client, audio, prompt):
    """Ask for the first token's probabilities, and return the server's completion."""
    content = [{"type": "text", "text": prompt}]
    if audio is not None:
        clip = {"data": base64.b64encode(encode(audio, "WAV")).decode(), "format": "wav"}
        content.insert(0, {"type": "input_audio", "input_audio": clip})
    messages = [
        {"role": "system", "content": "You are a helpful assistant."},
        {"role": "user", "content": content},
    ]
    body = {"messages": messages, "max_tokens": 1, "temperature": 0, "logprobs": True}
    return client.post("/v1/chat/completions", json=body).raise_for_status().json()
