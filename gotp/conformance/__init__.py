"""The conformance suite: the runner, and our own verifier behind its contract (spec/conformance.md)."""

from .runner import Result, run_suite

__all__ = ["Result", "run_suite"]
