"""Watching a model as it writes, and, apart from that, steering it."""

from .live import Monitor, TokenReading

__all__ = ["Monitor", "TokenReading"]
