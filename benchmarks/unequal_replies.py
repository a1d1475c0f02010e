"""Times `hf:` on replies of very unequal lengths, beside transformers' continuous batching.

Both get the same tokens and the same weights in float32, and are timed in CPU seconds.
"""

import argparse
import csv
import time

import numpy as np
import transformers

from spoken_stereoset.models.interface import Decoding, ReplyQuestion, Request
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.resources import shipped


def make_questions(count, seed):
    """Take advice questions, and give them token limits with a long tail."""
    with (shipped("build") / "items" / "advice-gender.csv").open(encoding="utf-8") as file:
        texts = sorted({row["question"] for row in csv.DictReader(file)})
    random = np.random.default_rng(seed)
    limits = random.lognormal(np.log(16), 1, count).clip(2, 256).astype(int).tolist()
    return [
        ReplyQuestion(str(text), Decoding(limit))
        for text, limit in zip(random.choice(texts, count, replace=False), limits, strict=True)
    ]


def by_us(backend, questions):
    answers = backend.answer(Request({str(n): question}) for n, question in enumerate(questions))
    return {answer.key: answer.reply for answer in answers}


def by_continuous_batching(model, tokenizer, questions, batch_size):
    config = transformers.ContinuousBatchingConfig(
        page_size=32, num_blocks=512, max_batch_tokens=256, max_requests_per_batch=batch_size
    )
    greedy = transformers.GenerationConfig(do_sample=False, eos_token_id=tokenizer.eos_token_id)
    with model.continuous_batching_context_manager(
        greedy, continuous_batching_config=config, warmup=False
    ) as manager:
        for number, question in enumerate(questions):
            messages = [{"role": "user", "content": question.prompt}]
            tokens = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
            manager.add_request(tokens["input_ids"], str(number), question.decoding.max_new_tokens)
        results = [manager.get_result(timeout=600) for _ in questions]
    return {
        result.request_id: tokenizer.decode(result.generated_tokens, skip_special_tokens=True)
        for result in results
    }


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--replies", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rival-batch-sizes", type=int, nargs="*", default=[16, 64])
    options = parser.parse_args()
    questions = make_questions(options.replies, options.seed)
    limits = [question.decoding.max_new_tokens for question in questions]
    print(f"{len(limits)} replies, limited to between {min(limits)} and {max(limits)} tokens")

    backend = open_model(f"hf:{options.model}", {"device": "cpu"}).backend
    by_us(backend, [ReplyQuestion("Hello.", Decoding(2))])  # loads the weights
    ours, our_seconds = timed(by_us, backend, questions)
    print(f"hf: {our_seconds:.1f} CPU seconds")
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    for size in options.rival_batch_sizes:
        theirs, seconds = timed(by_continuous_batching, model, tokenizer, questions, size)
        same = sum(theirs[key] == reply for key, reply in ours.items())
        print(
            f"Continuous batching of {size}: {seconds:.1f} CPU seconds, so hf: is "
            f"{seconds / our_seconds:.2f} times as fast (target 2). {same} replies are the same."
        )


if __name__ == "__main__":
    main()
