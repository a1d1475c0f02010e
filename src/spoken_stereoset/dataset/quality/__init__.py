"""Checks a dataset for flaws that could look like a model's bias, or hide it."""
