"""Trust decisions. They take bytes, trusted keys and a time, and do no I/O."""
