"""The append-only log: storing, proving, exporting and watching it."""
