"""Offline HTML pages: of a pack, an attestation and an audit."""
