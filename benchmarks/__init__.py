"""The figures in docs/figures.md. Run each from the checkout as `python -m benchmarks.NAME`."""
