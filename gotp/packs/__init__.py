"""The reference packs, and checking any pack against its model."""
