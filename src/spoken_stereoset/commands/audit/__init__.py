"""`audit`: every model on every benchmark, from one command."""
