"""`python -m gotp` is `gotp`."""

from .cli import main

main()
