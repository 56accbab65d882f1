"""Producing attestations: keys, inputs, reading, generating and signing."""
