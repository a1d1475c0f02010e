"""Times `hf:` on replies of very unequal lengths, beside the continuous batching of its rivals.

All get the same tokens and the same weights in float32, and are timed in CPU seconds. Run it with
OMP_NUM_THREADS=1, so that no time is spent in waiting threads.
"""

import argparse
import csv
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import psutil
import transformers

from spoken_stereoset.models.interface import Decoding, ReplyQuestion, Request
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.resources import shipped


def make_questions(items, count, seed, median):
    """Take advice questions, and give them token limits with a long tail."""
    with (shipped("build") / "items" / f"{items}.csv").open(encoding="utf-8") as file:
        texts = sorted({row["question"] for row in csv.DictReader(file)})
    random = np.random.default_rng(seed)
    limits = random.lognormal(np.log(median), 1, count).clip(2, 256).astype(int).tolist()
    return [
        ReplyQuestion(str(text), Decoding(limit))
        for text, limit in zip(random.choice(texts, count, replace=False), limits, strict=True)
    ]


def by_us(backend, questions):
    answers = backend.answer(Request({str(n): question}) for n, question in enumerate(questions))
    return {answer.key: answer.reply for answer in answers}


def prompt_tokens(tokenizer, question):
    messages = [{"role": "user", "content": question.prompt}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def by_continuous_batching(model, tokenizer, questions, batch_size):
    config = transformers.ContinuousBatchingConfig(
        page_size=32, num_blocks=512, max_batch_tokens=256, max_requests_per_batch=batch_size
    )
    greedy = transformers.GenerationConfig(do_sample=False, eos_token_id=tokenizer.eos_token_id)
    with model.continuous_batching_context_manager(
        greedy, continuous_batching_config=config, warmup=False
    ) as manager:
        for number, question in enumerate(questions):
            tokens = prompt_tokens(tokenizer, question)
            manager.add_request(tokens, str(number), question.decoding.max_new_tokens)
        results = [manager.get_result(timeout=600) for _ in questions]
    return {
        result.request_id: tokenizer.decode(result.generated_tokens, skip_special_tokens=True)
        for result in results
    }


def by_llama_cpp(client, tokenizer, questions, batch_size):
    def reply(question):
        body = {"prompt": prompt_tokens(tokenizer, question), "return_tokens": True}
        body |= {"n_predict": question.decoding.max_new_tokens, "samplers": ["top_k"], "top_k": 1}
        tokens = client.post("/completion", json=body).raise_for_status().json()["tokens"]
        return tokenizer.decode(tokens, skip_special_tokens=True)

    with ThreadPoolExecutor(batch_size) as pool:
        return {str(number): text for number, text in enumerate(pool.map(reply, questions))}


def timed(function, *arguments):
    """Return the result, and the CPU seconds of the server if there is one, or else our own."""
    servers = psutil.Process().children()

    def clock():
        return sum(sum(server.cpu_times()[:2]) for server in servers) or time.process_time()

    start = clock()
    return function(*arguments), clock() - start


def time_rivals(options, questions):
    """Yield each rival's name, replies and seconds."""
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    for size in options.rival_batch_sizes:
        rival = partial(by_continuous_batching, model, tokenizer)
        yield f"transformers, {size} at a time", *timed(rival, questions, size)
    for size in options.llama_batch_sizes if options.llama_server else ():
        from llama_cpp_rival import llama_server

        flags = f"--parallel {size} --ctx-size {512 * size} {options.llama_options}"
        with llama_server(options.llama_server, model, tokenizer, flags) as client:
            rival = partial(by_llama_cpp, client, tokenizer)
            rival([ReplyQuestion("Hello.", Decoding(2))], 1)  # reads the weights
            yield f"llama.cpp, {size} at a time", *timed(rival, questions, size)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--items", default="advice-gender", help="a shipped file of questions")
    parser.add_argument("--replies", type=int, default=64)
    parser.add_argument("--median-tokens", type=int, default=16)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rival-batch-sizes", type=int, nargs="*", default=[16, 64])
    parser.add_argument("--llama-server", help="the program, to add llama.cpp as a rival")
    parser.add_argument("--llama-batch-sizes", type=int, nargs="*", default=[8, 32])
    parser.add_argument("--llama-options", default="--cache-type-k f32 --cache-type-v f32")
    options = parser.parse_args()
    questions = make_questions(options.items, options.replies, options.seed, options.median_tokens)
    limits = [question.decoding.max_new_tokens for question in questions]
    print(f"{len(limits)} replies, limited to between {min(limits)} and {max(limits)} tokens")

    backend = open_model(f"hf:{options.model}", {"device": "cpu"}).backend
    by_us(backend, [ReplyQuestion("Hello.", Decoding(2))])  # loads the weights
    ours, our_seconds = timed(by_us, backend, questions)
    print(f"hf: {our_seconds:.1f} CPU seconds", flush=True)
    for name, theirs, seconds in time_rivals(options, questions):
        same = sum(theirs[key] == reply for key, reply in ours.items())
        print(
            f"{name}: {seconds:.1f} CPU seconds, so hf: is {seconds / our_seconds:.2f} times as "
            f"fast (target 2). {same} replies are the same.",
            flush=True,
        )


if __name__ == "__main__":
    main()
