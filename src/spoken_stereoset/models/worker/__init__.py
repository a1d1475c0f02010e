"""`worker:`: a model that runs in a separate process and Python environment."""
