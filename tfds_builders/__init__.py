"""TFDS datasets of jaws. Importing this package registers teeth3ds, iosseg, braces, scan_folder and synthetic."""

import importlib

from wrapt import register_post_import_hook

from tfds_builders.building import build_bonded_dataset, build_dataset
from tfds_builders.catalogue import DATASET_NAMES, detect_dataset_name
from tfds_builders.dataset import Dataset, is_synthetic, open_dataset
from tfds_builders.index import Entry

__all__ = [
    "DATASET_NAMES",
    "Dataset",
    "Entry",
    "build_bonded_dataset",
    "build_dataset",
    "detect_dataset_name",
    "is_synthetic",
    "open_dataset",
]

# TFDS takes a second to import, and only writing or reading records needs it. The hook runs at once if it is imported.
register_post_import_hook(lambda _: importlib.import_module("tfds_builders.builders"), "tensorflow_datasets")
