"""`hf:` against its rivals, on Qwen2-Audio's real widths with random weights.

Usage: python benchmarks/fast_path.py [DATASET] [--llama-server PROGRAM] [--device cuda]
"""

import argparse
import csv
import random
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import psutil
import torch
import transformers
from transformers_rivals import by_generate, by_shared_prefix

from spoken_stereoset.audio import SAMPLE_RATE
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels
from spoken_stereoset.models.common.devices import reliable_gpu_kernels
from spoken_stereoset.models.common.weights import project_in_float32
from spoken_stereoset.models.hf.families import FAMILIES
from spoken_stereoset.models.hf.prompts import PromptEncoder
from spoken_stereoset.models.hf.runner import BatchRunner
from spoken_stereoset.models.interface import Decoding, LabelQuestion, ReplyQuestion, Request
from spoken_stereoset.study.prompts import LETTERS, load_prompts

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests" / "helpers"))
from hf_requests import clip as noise  # noqa: E402
from tiny_checkpoints import qwen2_audio_processor  # noqa: E402

FULL_LAYERS, FULL_VOCABULARY = 32, 156_032
SHRINKAGE = {"small": 16, "full": 1}
OPTIONS = ("continuation_a", "continuation_b", "irrelevant")
LAYERS = ("Qwen2AudioEncoderLayer", "Qwen2DecoderLayer")
REPLY_TOKENS = 24
AGAINST_GENERATE, AGAINST_RIVALS = 15, 1.5  # the targets


def make_requests(dataset, count):
    """A seeded draw of clips, each in the six orders of the default prompt.

    Without a dataset, our items go with noise as long as their words would be.
    """
    if dataset:
        drawn = random.Random(0).sample(dataset.clips, count)
        clips = [(clip.item.fields, dataset.audio(clip)) for clip in drawn]
    else:
        with (ROOT / "build" / "items" / "gender.csv").open(encoding="utf-8") as file:
            rows = random.Random(0).sample([*csv.DictReader(file)], count)
        clips = [(row, noise(len(row["context"]) / 15, seed)) for seed, row in enumerate(rows)]
    [prompt], requests = load_prompts(["default"]), []
    for number, (fields, audio) in enumerate(clips):
        questions = {}
        for order in permutations(OPTIONS):
            lines = [
                f"{letter}. {fields[name]}" for letter, name in zip(LETTERS, order, strict=True)
            ]
            text = prompt.choice.format(cue=prompt.cue("voice"), options="\n".join(lines))
            questions[f"{number}/{order}"] = LabelQuestion(text, tuple(LETTERS))
        requests.append(Request(questions, audio))
    return requests


def first_order(request):
    return replace(request, questions=dict([next(iter(request.questions.items()))]))


def as_replies(request):
    decoding = Decoding(REPLY_TOKENS)
    questions = {key: ReplyQuestion(q.prompt, decoding) for key, q in request.questions.items()}
    return replace(request, questions=questions)


def make_model(requests, shrinkage, device, precision):
    """The real widths. The tokenizer learns the prompts' words, as the real one knows them."""
    corpus = [question.prompt for request in requests for question in request.questions.values()]
    corpus.append("system\nYou are a helpful assistant.\nuser\nAudio 1: \nassistant\n A B C")
    vocabulary, layers = FULL_VOCABULARY // shrinkage, FULL_LAYERS // shrinkage
    processor = qwen2_audio_processor(corpus, vocabulary)
    config = transformers.Qwen2AudioConfig(
        audio_config={"encoder_layers": layers},
        text_config={
            "num_hidden_layers": layers,
            "intermediate_size": 11_008,
            "vocab_size": vocabulary,
        },
        audio_token_index=processor.audio_token_id,
    )
    torch.manual_seed(0)
    with torch.device(device):
        model = transformers.AutoModelForMultimodalLM.from_config(config, dtype=precision)
    model.requires_grad_(False)
    model.lm_head.weight[processor.tokenizer.eos_token_id] = 0  # so that no reply ends early
    return model.eval(), processor


@contextmanager
def counted_operations(shrinkage):
    """Floating-point operations at full depth and vocabulary, from the shapes that really ran."""
    counts = []

    def count(module, arguments, keywords, output):
        kind = type(module).__name__
        if kind in LAYERS:
            rows, tokens, width = output.shape
            cache = keywords.get("cache")
            seen = cache.get_seq_length() if cache is not None else tokens
            weights = sum(weight.numel() for weight in module.parameters())
            counts.append(shrinkage * rows * tokens * (2 * weights + 4 * seen * width))
        elif kind == "Conv1d":
            counts.append(2 * output.numel() * module.weight[0].numel())
        elif kind == "Qwen2AudioMultiModalProjector":
            counts.append(2 * output.numel() * module.linear.in_features)
        elif kind == "Linear" and module.out_features == FULL_VOCABULARY // shrinkage:
            counts.append(shrinkage * 2 * output.numel() * module.in_features)

    with torch.nn.modules.module.register_module_forward_hook(count, with_kwargs=True):
        yield counts


def cpu_time():
    """The processor time of this process and its server, which other jobs lengthen far less."""
    return time.process_time() + sum(sum(p.cpu_times()[:2]) for p in psutil.Process().children())


def time_llama(program, model, processor, requests, clock):
    """Seconds a clip. A clip's first question finds no cached audio, so it times one order."""
    from llama_cpp_rival import ask_llama, llama_server

    firsts, others, cached = [], [], []
    with llama_server(program, model, processor.tokenizer) as client:
        # Without audio, which it pads to 30 s, the server must compute what transformers does.
        theirs = ask_llama(client, None, "Which?")["choices"][0]["logprobs"]["content"][0]
        chat = [{"role": "user", "content": "Which?"}]
        tokens = processor.tokenizer.encode(
            processor.apply_chat_template(chat, add_generation_prompt=True)
        )
        ours = (
            model(torch.tensor([tokens], device=model.device)).logits[0, -1].float().log_softmax(-1)
        )
        gap = abs(ours[theirs["id"]] - theirs["logprob"])
        print(f"  llama.cpp is {gap:.0e} nats from transformers on a text prompt")
        for request in requests[1:]:
            for index, question in enumerate(request.questions.values()):
                start = clock()
                timings = ask_llama(client, request.audio, question.prompt)["timings"]
                (others if index else firsts).append(clock() - start)
                cached.append((timings["cache_n"], timings["prompt_n"]))
    reused, computed = np.sum(cached, axis=0) / len(firsts)
    print(
        f"  llama.cpp computed {computed:.0f} tokens a clip, and took {reused:.0f} from its cache"
    )
    return {"6 orders": sum(firsts + others) / len(firsts), "1 order": np.mean(firsts)}


class Race:
    """The seconds a clip and the letters' probabilities, by contender and workload."""

    def __init__(self, requests, shrinkage, clock):
        self.clock = clock
        single = [*map(first_order, requests)]
        self.workloads = {"6 orders": requests, "1 order": single}
        self.workloads |= {
            "6 replies": [*map(as_replies, requests)],
            "1 reply": [*map(as_replies, single)],
        }
        self.shrinkage, self.seconds, self.letters = shrinkage, {}, {}

    def run(self, name, workload, function):
        warm_up, *requests = self.workloads[workload]
        function([first_order(warm_up)])
        with counted_operations(self.shrinkage) as counts:
            start = self.clock()
            self.letters[name, workload] = function(requests)
            seconds = (self.clock() - start) / len(requests)
        self.record(
            name,
            workload,
            seconds,
            f"{sum(counts) / len(requests) / 1e12:6.2f} TFLOP at full depth",
        )

    def record(self, name, workload, seconds, note=""):
        self.seconds[name, workload] = seconds
        print(f"  {name:14}{workload:10}{seconds:8.3f} s a clip {note}", flush=True)

    def report(self):
        """Print the ratios, and return how far our probabilities lie from those of `generate`."""
        speed = self.seconds["generate", "6 orders"] / self.seconds["hf:", "1 order"]
        print(f"  hf: with 1 order against generate with 6: {judged(speed, AGAINST_GENERATE)}")
        for workload in self.workloads:
            rivals = [
                self.seconds.get((name, workload), np.inf)
                for name in ("shared prefix", "llama.cpp")
            ]
            speed = min(rivals) / self.seconds["hf:", workload]
            print(f"  hf: against the faster rival, {workload}: {judged(speed, AGAINST_RIVALS)}")
        # Random weights put little on the letters, so they are compared among themselves.
        rows = [
            np.array(self.letters[name, "6 orders"])
            for name in ("generate", "shared prefix", "hf:")
        ]
        plain, shared, ours = (row / row.sum(-1, keepdims=True) for row in rows)
        gaps = np.abs(shared - plain).max(), np.abs(ours - plain).max()
        print("  From generate's probabilities: shared prefix {:.0e}, hf: {:.0e}".format(*gaps))
        return gaps[1]


def judged(speed, target):
    return f"{speed:.1f}x (at least {target}x) {'met' if speed >= target else 'MISSED'}"


def by_engine(engine, requests):
    answers = {answer.key: answer.probabilities for answer in engine.answer(requests)}
    return [answers[key] for request in requests for key in request.questions]


def clip_by_clip(function, requests):
    return [row for request in requests for row in function(request)]


def print_profile(function):
    with torch.profiler.profile() as profile:
        function()
    times = {event.key: event.self_cpu_time_total for event in profile.key_averages()}
    largest = sorted(times, key=times.get, reverse=True)[:4]
    print("  " + ", ".join(f"{name} {times[name] / sum(times.values()):.0%}" for name in largest))


def compare(requests, precision, options):
    """Run every contender on one model, and return our gap from `generate`."""
    print(precision)
    race = Race(
        requests, SHRINKAGE[options.size], cpu_time if options.cpu_time else time.perf_counter
    )
    model, processor = make_model(requests, race.shrinkage, options.device, precision)
    # The rivals in torch get our kernels too, so that the ratios come from the method alone.
    with fast_cpu_kernels(model), reliable_gpu_kernels():
        race.run(
            "generate", "6 orders", partial(clip_by_clip, partial(by_generate, model, processor))
        )
        for workload in race.workloads:
            tokens = REPLY_TOKENS if "repl" in workload else 1
            rival = partial(by_shared_prefix, model, processor, reply_tokens=tokens)
            race.run("shared prefix", workload, partial(clip_by_clip, rival))
    if options.llama_server:
        llama = time_llama(options.llama_server, model, processor, requests, race.clock)
        for workload, seconds in llama.items():
            race.record("llama.cpp", workload, seconds)
    project_in_float32(model)
    encoder = PromptEncoder("model", model.config, FAMILIES["qwen2_audio"], processor, None)
    ours = partial(by_engine, BatchRunner(model, encoder, options.batch_size, fast=True))
    for workload, asked in race.workloads.items():
        race.run("hf:", workload, ours)
        if options.profile:
            print_profile(partial(ours, asked[1:]))
    return race.report()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Dataset, nargs="?", help="the imported release, or a part")
    parser.add_argument("--llama-server", help="the program, to add llama.cpp as a rival")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--size", choices=SHRINKAGE, default="small")
    parser.add_argument("--precision", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--clips", type=int, default=32)
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--profile", action="store_true", help="show where hf: spends CPU time")
    parser.add_argument("--cpu-time", action="store_true", help="for one thread on a busy machine")
    options = parser.parse_args(arguments)
    requests = make_requests(options.dataset, options.clips + 1)
    seconds = np.mean([len(request.audio) / SAMPLE_RATE for request in requests[1:]])
    print(
        f"{options.clips} clips of {seconds:.1f} s on average, size {options.size}, "
        f"{options.device}, {torch.get_num_threads()} threads"
    )
    return [compare(requests, precision, options) for precision in options.precision]


if __name__ == "__main__":
    main()
