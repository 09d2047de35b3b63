"""Seeded, procedural braces for any labelled jaw, real or synthetic."""

from dentaljax.scans.braces.bonding import add_braces

VERSION = 2  # part of dataset cache keys: increment when the geometry changes

__all__ = ["VERSION", "add_braces"]
