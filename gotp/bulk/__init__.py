"""Many inputs at once: reading users' files, spreading the work, and resuming it."""
