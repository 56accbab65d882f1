"""What callers use: the verifier, which joins decisions to sources, and its verdicts as JSON."""
