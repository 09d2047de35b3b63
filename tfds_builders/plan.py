"""The description of a source for the build: its scans, their splits and their loaders."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from dentaljax.geometry.mesh import Mesh
from dentaljax.io.names import escape_control_characters
from dentaljax.labels.conversion import FaceLabels, VertexLabels
from dentaljax.teeth import CLASS_NAMES
from tfds_builders.index import FORMAT_VERSION

SPLITS = ("train", "validation", "test", "unlabelled")
UNCORRECTED_NOTE = (
    "scans with only an uncorrected prediction, used as unlabelled (correct it, or run `dentaljax accept`)"
)
PRIMARY_TEETH_NOTE = "scans with primary teeth (51-85), which have no class and are ignored"


@dataclass(frozen=True, eq=False)
class LoadedScan:
    mesh: Mesh
    fdi: Int[np.ndarray, " faces"] | None = None
    jaw: str = ""
    pose: Float[np.ndarray, "4 4"] | None = None  # None: estimate it from the geometry
    counts: Mapping[str, int] = field(default_factory=dict)  # by note; summed over the dataset
    vertex_labels: VertexLabels | None = None  # if the source has them, for the challenge's scores
    classes: Int[np.ndarray, " faces"] | None = None  # replaces `fdi` if the plan's classes are not teeth
    origin_hash: str = ""  # geometry hash of the scan that this derives from; replaces its own in leakage checks

    @classmethod
    def from_tooth_labels(
        cls, mesh: Mesh, labels: FaceLabels, jaw: str, pose: Float[np.ndarray, "4 4"] | None = None
    ) -> "LoadedScan":
        if labels.is_prediction:
            return cls(mesh, jaw=jaw, pose=pose, counts={UNCORRECTED_NOTE: 1})
        permanent = labels.mask_primary_teeth()
        counts = {PRIMARY_TEETH_NOTE: int((permanent.fdi != labels.fdi).any())}
        return cls(mesh, permanent.fdi, jaw, pose, counts, permanent.vertices)


@dataclass(frozen=True)
class SourceEntry:
    """One scan of a source. If `load` returns no labels, the split "unlabelled" replaces `split`."""

    scan_id: str
    patient_id: str
    split: str
    load: Callable[[], LoadedScan]  # runs in a worker process
    files: Sequence[Path] = ()  # all that `load` depends on, the mesh first


@dataclass(frozen=True)
class BuildPlan:
    items: Sequence[SourceEntry]
    notes: Sequence[str] = ()  # warnings, such as missing scans
    problems: Sequence[str] = ()  # planning errors, reported together with the scans' loading errors
    version: int | str = 1  # of the source's own code
    has_official_splits: bool = False  # if so, overlaps between splits are notes and not errors
    classes: Sequence[str] = CLASS_NAMES


def compute_source_key(plan: BuildPlan, source: Path | None) -> str:
    """Return a hash of everything that the records depend on. Options act only through `plan`."""
    from dentaljax.scans.prepare import VERSION

    def describe_file(path: Path) -> tuple[str, int, int] | None:
        if source is None or not path.exists():
            return None
        status = path.stat()
        return path.relative_to(source, walk_up=True).as_posix(), status.st_size, status.st_mtime_ns

    scans = [(entry.scan_id, entry.patient_id, entry.split, *map(describe_file, entry.files)) for entry in plan.items]
    key = json.dumps([FORMAT_VERSION, VERSION, plan.version, plan.notes, plan.classes, scans])
    return hashlib.sha256(key.encode()).hexdigest()[:12]


def describe_skipped_files(description: str, files: Iterable[Path]) -> list[str]:
    """Return a note with the count of `files` and one example, or no note if there are none."""
    names = [escape_control_characters(path.name) for path in files]
    return [f"{description} (such as {names[0]}): {len(names):,}"] if names else []
