"""The commands that work on a run of any task."""
