"""Moved to `hub`."""

from spoken_stereoset.dataset.hub import download

__all__ = ["download"]
