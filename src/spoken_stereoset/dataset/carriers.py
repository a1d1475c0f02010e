"""Moved to `records`."""

from spoken_stereoset.dataset.records import domains_with_unequal_words

__all__ = ["domains_with_unequal_words"]
