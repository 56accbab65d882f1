"""Writes test_vectors/ from nothing but fixed seeds, so that it comes out the same on any machine."""
