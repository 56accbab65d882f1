"""Plumbing that knows nothing of the protocol: files, the database, optional extras and statistics."""
