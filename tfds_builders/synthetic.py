"""The dataset of procedural jaws, which has no source files."""

from functools import partial

import numpy as np

from dentaljax.errors import UserError
from dentaljax.teeth import Jaw
from tfds_builders.plan import BuildPlan, LoadedScan, SourceEntry

FIRST_SEEDS = {"train": 0, "validation": 1_000_000, "test": 2_000_000}
JAWS: tuple[Jaw, ...] = ("upper", "lower")


def plan(patients: tuple[int, int, int]) -> BuildPlan:
    """Return a plan of two jaws per patient. Smaller train, validation and test counts in `patients` give prefixes."""
    from dentaljax.scans.synthetic import VERSION

    if min(patients) < 0 or not any(patients):
        raise UserError(f"data.synthetic_patients={patients}; expected three non-negative counts, not all zero")
    entries = [
        SourceEntry(f"synthetic-{seed}_{jaw}", f"synthetic-{seed}", split, partial(_generate_scan, seed, jaw))
        for (split, first_seed), count in zip(FIRST_SEEDS.items(), patients, strict=True)
        for seed in range(first_seed, first_seed + count)
        for jaw in JAWS
    ]
    return BuildPlan(entries, version=VERSION)


def _generate_scan(seed: int, jaw: Jaw) -> LoadedScan:
    from dentaljax.scans.synthetic import generate_jaw

    mesh, fdi = generate_jaw(seed, jaw)
    return LoadedScan(mesh, fdi, jaw, pose=np.eye(4))
