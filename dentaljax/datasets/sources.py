"""Loads a dataset's scans from their source files, at full resolution."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from dentaljax.config import Data
from dentaljax.datasets.splits import get_dataset_name, open_splits
from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.labels.conversion import FaceLabels
from dentaljax.system.progress import make_progress_bar
from dentaljax.teeth import IGNORE_LABEL, Jaw
from tfds_builders.catalogue import make_plan
from tfds_builders.plan import BuildPlan, SourceEntry


@dataclass(frozen=True, eq=False)
class SourceScan:
    entry: SourceEntry
    mesh: Mesh
    ground_truth: FaceLabels
    jaw: Jaw


@dataclass(frozen=True)
class Source:
    name: str
    plan: BuildPlan

    @classmethod
    def open(cls, data: Data) -> "Source":
        require(not data.built, "a built dataset lacks the original meshes: pass their directory as --source")
        name = get_dataset_name(data)
        plan = make_plan(
            name,
            Path(data.dir).absolute() if data.dir else None,
            split=data.split,
            labelled=True,
            patients=data.synthetic_patients,
            corrected=data.corrected_labels,
        )
        require(not plan.problems, "\n  ".join(plan.problems))
        return cls(name, plan)

    def select_entries(self, data: Data, split: str) -> list[SourceEntry]:
        """Return the entries of `split`, or those of every labelled split if it is "all"."""
        if split in ("train", "validation"):  # a run holds out validation patients from the built training split
            references = getattr(open_splits(replace(data, extra_synthetic=0)), split)
            scan_ids = {reference.entry.scan_id for reference in references}
            return [entry for entry in self.plan.items if entry.scan_id in scan_ids]
        if split == "all":
            return [entry for entry in self.plan.items if entry.split != "unlabelled"]
        return [entry for entry in self.plan.items if entry.split == split]


def load_source_scan(entry: SourceEntry, counts: Counter[str] | None = None) -> SourceScan | None:
    """Return the scan of `entry`, or None if it has no labels. Add the counts of its build notes to `counts`."""
    try:
        loaded = entry.load()
    except UserError as error:
        raise UserError(f"{entry.scan_id}: {error}") from None
    if counts is not None:
        counts.update(loaded.counts)
    if loaded.fdi is None or (loaded.fdi == IGNORE_LABEL).all():
        return None
    ground_truth = FaceLabels(loaded.fdi, vertices=loaded.vertex_labels)
    return SourceScan(entry, loaded.mesh, ground_truth, "lower" if loaded.jaw == "lower" else "upper")


def iterate_labelled_scans(
    entries: list[SourceEntry], description: str, counts: Counter[str] | None = None
) -> Iterator[SourceScan]:
    """Load `entries` lazily, so that memory does not grow with the dataset. `description` labels the progress bar."""
    progress = make_progress_bar(entries, description, unit="scan")
    return filter(None, (load_source_scan(entry, counts) for entry in progress))
