"""What `certify` adds to its recogniser's time: noise, normalising, tests, storage and scoring.

python benchmarks/certify_overhead.py AUDIO|DATASET [--model wav2vec2] [--set precision=bfloat16]
"""

import argparse
import tempfile
import time
from collections import Counter

from spoken_stereoset.api import certify
from spoken_stereoset.cli.options import model_settings
from spoken_stereoset.models.asr import AsrBackend, Recogniser
from spoken_stereoset.tasks.certify.score import score_certificates

TARGET_PERCENT = 10


def count_time(owner, method, account, spent):
    original = getattr(owner, method)

    def timed(*arguments):
        start = time.perf_counter()
        result = original(*arguments)
        spent[account] += time.perf_counter() - start
        return result

    setattr(owner, method, timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="An audio file, or a dataset, of which --limit 1 is used.")
    parser.add_argument("--model", default="wav2vec2", help="An asr: model or preset.")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE")
    parser.add_argument("--budget", type=int, default=100)
    given = parser.parse_args()
    spent = Counter()
    import torchaudio  # noqa: F401  (reading a file would import it inside the timing)

    count_time(AsrBackend, "identity", "loading", spent)
    count_time(AsrBackend, "abilities", "loading", spent)
    count_time(Recogniser, "transcribe", "recogniser", spent)
    settings = model_settings(given.set, None)
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        run = certify(
            given.source, given.model, out, settings=settings, budget=given.budget, limit=1
        )
        decodes = score_certificates(run).decodes
        own = time.perf_counter() - start - spent.total()
    added = 100 * own / spent["recogniser"]
    print(
        f"{decodes:,} noisy decodes: recogniser {spent['recogniser']:.1f} s, own work {own:.2f} s"
    )
    print(f"own work: {1000 * own / decodes:.1f} ms a decode, which adds {added:.1f}%")
    print(f"target: at most {TARGET_PERCENT}%: {'met' if added <= TARGET_PERCENT else 'missed'}")


if __name__ == "__main__":
    main()
