"""Published probe results, repeated with controls. Each module has a reader for its rows, and `run`."""
