"""The splits that a run uses, and the checks against data leakage. No other package imports `tfds_builders`."""

from tfds_builders.dataset import Dataset, is_synthetic
from tfds_builders.plan import UNCORRECTED_NOTE, SourceEntry

__all__ = ["UNCORRECTED_NOTE", "Dataset", "SourceEntry", "is_synthetic"]
