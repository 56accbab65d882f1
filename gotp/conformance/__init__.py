"""The conformance suite: the runner, and our own verifier behind its contract (spec/conformance.md)."""
