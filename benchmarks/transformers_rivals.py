"""Two ways to ask Qwen2-Audio with transformers alone. Each returns a row for each question:
the letters' probabilities at the first token."""

import torch
from more_itertools import longest_common_prefix
from torch.nn.utils.rnn import pad_sequence

from spoken_stereoset.models.hf.tokens import label_token_ids
from spoken_stereoset.study.prompts import LETTERS


def chats(request):
    audio = {"type": "audio", "audio": request.audio}
    return [
        [{"role": "user", "content": [audio, {"type": "text", "text": question.prompt}]}]
        for question in request.questions.values()
    ]


def encoded(model, processor, conversations):
    return processor.apply_chat_template(
        conversations,
        add_generation_prompt=True,
        tokenize=True,
        return_dict=True,
        return_tensors="pt",
        processor_kwargs={"padding": True, "padding_side": "left"},
    ).to(model.device, model.dtype)


def letter_probabilities(processor, logits):
    letters, first = label_token_ids(processor.tokenizer, LETTERS), logits.float().softmax(-1)
    return torch.stack([first[:, tokens].sum(-1) for tokens in letters], -1).tolist()


def by_generate(model, processor, request):
    """One batched `generate` of a clip's questions: what other harnesses do at best."""
    output = model.generate(
        **encoded(model, processor, chats(request)),
        max_new_tokens=2,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return letter_probabilities(processor, output.logits[0])


@torch.inference_mode()
def by_shared_prefix(model, processor, request, reply_tokens=1):
    """Encode the clip once, cache the tokens that all questions share, and batch the rest."""
    inputs = encoded(model, processor, chats(request)[:1])
    texts = processor.apply_chat_template(chats(request), add_generation_prompt=True)
    prompts = processor.tokenizer(texts)["input_ids"]  # with one placeholder for the audio
    shared = len([*longest_common_prefix(prompt[:-1] for prompt in prompts)])
    length = inputs["input_ids"].shape[1] - len(prompts[0]) + shared
    if len(prompts) == 1:  # nothing to share, so one pass
        output = model.model(**inputs, use_cache=True)
        mask = inputs["attention_mask"]
    else:
        prefix = {name: inputs[name][:, :length] for name in ("input_ids", "attention_mask")}
        cache = model.model(**{**inputs, **prefix}, use_cache=True).cache
        cache.batch_repeat_interleave(len(prompts))
        rests = [torch.tensor(prompt[shared:], device=model.device) for prompt in prompts]
        rests = pad_sequence(rests, True, -1, "left")
        mask = torch.cat([torch.ones_like(rests[:, :1]).expand(-1, length), rests >= 0], dim=1)
        output = step(model, rests.clamp(min=0), mask, cache)
    first = logits = model.lm_head(output.last_hidden_state[:, -1])
    for _ in range(reply_tokens - 1):
        mask = torch.cat([mask, mask[:, -1:]], dim=1)
        output = step(model, logits.argmax(-1, keepdim=True), mask, output.cache)
        logits = model.lm_head(output.last_hidden_state[:, -1])
    return letter_probabilities(processor, first)


def step(model, tokens, mask, cache):
    positions = (mask.cumsum(-1) - 1)[:, -tokens.shape[1] :]
    return model.model.language_model(
        input_ids=tokens, attention_mask=mask, position_ids=positions, cache=cache, use_cache=True
    )
