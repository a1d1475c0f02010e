"""Moved to `ratings`."""

from spoken_stereoset.dataset.ratings import export_sheets

__all__ = ["export_sheets"]
