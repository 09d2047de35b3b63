"""Braces datasets: a user's scans and masks, or synthetic braces bonded onto jaws with labelled teeth."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from dentaljax.errors import require
from dentaljax.scans.record import Record
from dentaljax.teeth import BRACES_CLASSES, are_tooth_classes
from tfds_builders import scan_folder
from tfds_builders.dataset import Dataset
from tfds_builders.plan import BuildPlan, LoadedScan, SourceEntry


def plan(source: Path) -> BuildPlan:
    return scan_folder.plan(source, use_labels=True, classes=BRACES_CLASSES)


def make_bonded_plan(jaws: Dataset, max_scan_counts: tuple[int, int]) -> BuildPlan:
    """Keep each jaw in its split, so that a network pre-trained on the training jaws can be tested on the others."""
    from dentaljax.scans.braces import VERSION

    has_tooth_labels = are_tooth_classes(jaws.classes) and jaws.index.keys() & {"train", "test"}
    require(has_tooth_labels, f"synthetic braces need jaws with labelled teeth, and this {jaws.name} dataset has none")
    source_entries, jaw_entries = [], []
    for split, max_count in zip(("train", "test"), max_scan_counts, strict=True):
        by_patient = sorted(enumerate(jaws.index.get(split, ())), key=lambda pair: pair[1].patient_id)
        for row_index, entry in by_patient[:max_count]:
            load = partial(_load_bonded_scan, jaws.splits[split], row_index)
            source_entries.append(SourceEntry(entry.scan_id, entry.patient_id, split, load))
            jaw_entries.append(entry)
    version = f"{VERSION} {jaw_entries}"
    return BuildPlan(source_entries, version=version, has_official_splits=True, classes=BRACES_CLASSES)


def _load_bonded_scan(records: Sequence[Record], row_index: int) -> LoadedScan:
    from dentaljax.scans.braces import add_braces

    record = records[row_index]
    mesh, _, mask = add_braces(record.mesh, record.labels, np.random.default_rng(int(record.geometry_hash, 16)))
    classes = mask.astype(np.int8)
    return LoadedScan(mesh, jaw=record.jaw, pose=np.eye(4), classes=classes, origin_hash=record.geometry_hash)
