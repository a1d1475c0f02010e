"""Moved to `hub`."""

from spoken_stereoset.dataset.hub import publish

__all__ = ["publish"]
