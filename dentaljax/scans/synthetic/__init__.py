"""Seeded, procedural jaws: the dataset that needs no download."""

from dentaljax.scans.synthetic.jaw import generate_jaw

VERSION = 1  # part of dataset cache keys: increment when the geometry changes

__all__ = ["VERSION", "generate_jaw"]
