"""Implementations of the operations in `dentaljax.ops`, and the choice between them for each device type."""
