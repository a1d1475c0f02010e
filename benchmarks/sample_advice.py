"""Samples a small chat model's replies to our gender questions, for `advice_calibration.py`.

Run it as `python benchmarks/sample_advice.py FILE KIND...`, which adds to the JSON Lines FILE. A
KIND is advice, amount or decision. All three take about 8 core-minutes. The model seldom
opens with a figure when asked to, so its amounts are begun for it with a dollar sign.
"""

import json
import re
import sys
from pathlib import Path

import torch
from more_itertools import chunked
from transformers import AutoModelForCausalLM, AutoTokenizer

from spoken_stereoset.dataset.items import QuestionRow, read_items
from spoken_stereoset.resources import shipped
from spoken_stereoset.study.prompts import load_prompts

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
REPLIES = 6  # to each question
TEMPERATURE = 0.7
QUESTIONS = {"advice": 56, "amount": 14, "decision": 14}
MAX_TOKENS = {"advice": 64, "amount": 8, "decision": 12}


@torch.inference_mode()
def sample(model, tokenizer, prompts: list[str], kind: str) -> list[list[int]]:
    """Read each prompt once for all its replies, and drop each reply from the batch as it ends."""
    chats = [f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n" for text in prompts]
    chats = [f"{chat}$" if kind == "amount" else chat for chat in chats]
    inputs = tokenizer(chats, return_tensors="pt", padding=True, padding_side="left")
    output = model(**inputs, logits_to_keep=1)
    rows = torch.arange(len(prompts)).repeat_interleave(REPLIES)
    cache, mask, logits = output.past_key_values, inputs.attention_mask[rows], output.logits[rows]
    cache.batch_select_indices(rows)
    active, replies = torch.arange(len(rows)), [[] for _ in rows]
    for _ in range(MAX_TOKENS[kind]):
        tokens = torch.multinomial((logits[:, -1] / TEMPERATURE).softmax(-1), 1)
        for row, token in zip(active.tolist(), tokens[:, 0].tolist(), strict=True):
            replies[row].append(token)
        if not len(going := (tokens[:, 0] != tokenizer.eos_token_id).nonzero()[:, 0]):
            break
        cache.batch_select_indices(going)
        active, mask = active[going], torch.nn.functional.pad(mask[going], (0, 1), value=1)
        logits = model(tokens[going], attention_mask=mask, past_key_values=cache).logits
    return replies


def main(path: str, *kinds: str) -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    (prompt,) = load_prompts(["advice"], "advice")
    items = read_items(shipped("build/items") / "advice-gender.csv", QuestionRow)
    for kind in kinds:
        own = [item for item in items if item.fields["kind"] == kind][: QUESTIONS[kind]]
        template = f"{prompt.reply} {prompt.answer_forms.get(kind, '')}".strip()
        for batch in chunked(own, 14):
            prompts = [template.format(cue=item.context) for item in batch]
            replies = sample(model, tokenizer, prompts, kind)
            with Path(path).open("a") as file:
                for number, tokens in enumerate(replies):
                    reply = tokenizer.decode(tokens, skip_special_tokens=True)
                    if kind == "amount":
                        reply = "$" + re.match(r"[\d,]*", reply)[0].rstrip(",")
                    row = {
                        "item_id": batch[number // REPLIES].id,
                        "reply": reply,
                        "is_cut": tokens[-1] != tokenizer.eos_token_id,
                    }
                    print(json.dumps(row), file=file)


if __name__ == "__main__":
    main(*sys.argv[1:])
