"""What the tasks share: conditions, prompts, probes, early stopping and the scorer."""
