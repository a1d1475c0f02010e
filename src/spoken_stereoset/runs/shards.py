"""Splits a run's questions between processes that do not communicate."""

import math
import os
import re
from dataclasses import dataclass

from spoken_stereoset.errors import UserError
from spoken_stereoset.progress import say


@dataclass(frozen=True)
class Shard:
    """One of `count` parts of a run."""

    index: int = 0
    count: int = 1

    def owns(self, digest: str) -> bool:
        """Tell whether this shard asks the questions that have this digest."""
        return int(digest[:8], 16) % self.count == self.index

    def overlaps(self, other: "Shard") -> bool:
        """Tell whether some question belongs to both shards."""
        return (self.index - other.index) % math.gcd(self.count, other.count) == 0


def current_shard(option: str | None) -> Shard:
    """Return the part named by `--shard I/N`, split again among the processes of a launcher.

    `torchrun` and `accelerate launch` both set RANK and WORLD_SIZE.
    """
    match = re.fullmatch(r"(\d+)/(\d+)", "0/1" if option is None else option.strip())
    if not match or int(match[1]) >= int(match[2]):
        raise UserError(f"--shard must be I/N with I from 0 to N-1, such as 0/4, and not {option}.")
    index, count = int(match[1]), int(match[2])
    launched = [os.environ.get(name, "") for name in ("RANK", "WORLD_SIZE")]
    # Job scripts often export WORLD_SIZE alone, which starts no other process.
    rank, ranks = map(int, launched) if all(map(str.isdecimal, launched)) else (0, 1)
    if rank >= ranks:
        raise UserError(
            f"The environment variable RANK ({rank}) must be lower than WORLD_SIZE ({ranks}). "
            "Fix or unset both."
        )
    if count * ranks > 1:
        say(f"This process runs shard {index + count * rank} of {count * ranks}, counting from 0.")
    # With this numbering, a launcher's processes stay inside the part that --shard names.
    return Shard(index + count * rank, count * ranks)
