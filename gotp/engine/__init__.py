"""Running a model fast: loading it, the tuned and torch kernels, and decoding."""
