"""`gotp-verify`, with its wording and its progress. Only this layer uses the terminal."""

from .verify import main

__all__ = ["main"]
