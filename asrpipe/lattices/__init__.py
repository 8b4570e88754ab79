"""Lattices, and all that is done with one after the search."""
