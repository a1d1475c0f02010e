"""The task interface, the registry, and one folder for each task."""
