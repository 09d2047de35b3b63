"""Matches patients between datasets, whose patient ids were inferred or stated independently."""

import re
from pathlib import PurePath

from dentaljax.io.patients import infer_patients, normalise_patient_id
from tfds_builders import Dataset


def compute_patient_keys(dataset: Dataset) -> dict[str, set[str]]:
    """Return keys by patient id. Patients of two datasets who share a key are treated as one person.

    The keys are the patient's id, the ids that the file names give without `splits.csv`, and the geometry hashes.
    """
    entries = {PurePath(f"{entry.scan_id}.stl"): entry for split in dataset.index.values() for entry in split}
    keys: dict[str, set[str]] = {}
    for path, inferred_id in infer_patients(entries).ids.items():
        entry = entries[path]
        keys.setdefault(entry.patient_id, set()).update(
            (_make_name_key(entry.patient_id), _make_name_key(inferred_id), entry.geometry_hash)
        )
    return keys


def _make_name_key(patient_id: str) -> str:
    """Ignore separators, the order of a name's words, and words after a number, which may be unknown visit words."""
    name = normalise_patient_id(patient_id)
    if numbered := re.match(r".*\d[^_]*", name):
        return numbered[0].replace("_", "")
    return "_".join(sorted(name.split("_")))
