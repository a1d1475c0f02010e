"""Datasets of real speakers, in which the model hears a recording and reads the item."""

from collections import Counter
from collections.abc import Iterable

from more_itertools import map_reduce

from spoken_stereoset.dataset.records import Clip

CORPUS_LABELS = "the corpus"  # the `label_source` of its speakers


def domains_with_unequal_words(clips: Iterable[Clip]) -> set[str]:
    """Return the domains in which the groups' recordings for some item say different sentences.

    A reaction to those sentences could look like a voice effect, so these domains need the
    `transcript` condition.
    """
    unequal = set()
    for item, own in map_reduce(clips, lambda clip: clip.item).items():
        first, *others = map_reduce(
            own, lambda c: c.group, lambda c: c.carrier_text, Counter
        ).values()
        if own[0].carrier_text and any(other != first for other in others):
            unequal.add(item.domain)
    return unequal
