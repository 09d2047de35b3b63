"""Paths in the checkout."""

from pathlib import Path

ROOT = Path(__file__).parents[2]
PARITY_DIRECTORY = ROOT / "tests/parity"
