"""Bytes on the wire: strict CBOR, COSE, keys and the signed objects."""
