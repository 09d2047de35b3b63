"""3D-IOSSeg (Li et al., 2024): `{train,test}/<patient>_<U|L>.ply`, labelled by face colour."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from dentaljax.errors import UserError
from dentaljax.io.discovery import is_scan, list_files
from dentaljax.io.output_files import is_predicted_mesh
from dentaljax.io.read import read_scan
from dentaljax.labels.conversion import convert_colours_to_fdi
from dentaljax.labels.label_file import read_scan_hash
from dentaljax.teeth import FDI_BY_CLASS, GINGIVA, IGNORE_LABEL, Jaw
from tfds_builders.iosseg_corrections import CORRECTIONS, Shift, correct_labels
from tfds_builders.plan import BuildPlan, LoadedScan, SourceEntry

SCAN_NAME_PATTERN = re.compile(r"(\d+)_([UL])\.ply", re.IGNORECASE)
PUBLISHED_SCAN_COUNTS = {"train": 120, "test": 60}
# 036 and 045 have the same lower jaw, and 071 and 095 appear to be one person.
PATIENT_ALIASES = {"045": "036", "095": "071"}
# The files have crowns to +y and incisors to +x.
POSE = np.array([[0, 0, -1, 0], [-1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]], float)

# fmt: off
PALETTE = {
    GINGIVA: (255, 255, 255),
    11: (255, 0, 0),     21: (127, 255, 0),    31: (255, 48, 48),    41: (139, 0, 0),
    12: (0, 0, 255),     22: (255, 246, 143),  32: (0, 191, 255),    42: (144, 238, 144),
    13: (0, 255, 0),     23: (60, 179, 113),   33: (255, 165, 0),    43: (0, 139, 139),
    14: (255, 255, 0),   24: (255, 106, 106),  34: (202, 255, 112),  44: (0, 0, 139),
    15: (0, 255, 255),   25: (131, 111, 255),  35: (200, 255, 255),  45: (139, 0, 139),
    16: (255, 0, 255),   26: (255, 211, 155),  36: (255, 228, 255),  46: (255, 105, 180),
    17: (30, 144, 255),  27: (255, 99, 71),    37: (255, 155, 255),  47: (230, 230, 250),
    18: (0, 255, 127),   28: (155, 48, 255),   38: (255, 69, 0),     48: (255, 228, 181),
}
# fmt: on


def matches_layout(files: Sequence[Path]) -> bool:
    meshes = [path for path in files if is_scan(path)]
    if not meshes or not all(map(_get_split, meshes)):
        return False
    label_paths = {f"{base}.json".lower() for mesh in meshes for base in (mesh, mesh.with_suffix(""))}
    # Label files that `segment` wrote must not override the published colours.
    return not any(
        path.name.lower() == "labelling.json" or (str(path).lower() in label_paths and not read_scan_hash(path))
        for path in files
    )


def plan(source: Path, corrected: bool = False) -> BuildPlan:
    """Return a plan with the published labels, to which `corrected` applies `CORRECTIONS`."""
    corrections = CORRECTIONS if corrected else {}
    meshes = [path for path in list_files(source) if is_scan(path)]
    entries = [
        _make_entry(path, split, corrections.get(path.stem.upper(), ()))
        for path in meshes
        if (split := _get_split(path))
    ]
    if not entries:
        raise UserError(f"{source} contains no 3D-IOSSeg scans; expected train/001_U.ply, test/002_L.ply, ...")
    scan_counts = Counter(entry.split for entry in entries)
    notes = [
        f"{split} has {scan_counts[split]} scans, where the published set has {published_count}"
        for split, published_count in PUBLISHED_SCAN_COUNTS.items()
        if scan_counts[split] != published_count
    ]
    problems = [f"{path}: not in train/ or test/ as <patient>_<U|L>.ply" for path in meshes if not _get_split(path)]
    if count := sum(entry.scan_id.upper() in corrections for entry in entries):
        notes.append(f"scans with model-labelled corrections to their published tooth numbers: {count}")
    return BuildPlan(entries, notes, problems, version=f"2 {corrections}", has_official_splits=True)


def _get_split(path: Path) -> str:
    directory_name = path.parent.name.lower()
    return directory_name if directory_name in PUBLISHED_SCAN_COUNTS and SCAN_NAME_PATTERN.fullmatch(path.name) else ""


def _make_entry(path: Path, split: str, shifts: tuple[Shift, ...]) -> SourceEntry:
    patient, letter = path.stem.upper().split("_")
    load = partial(_load_scan, path, "upper" if letter == "U" else "lower", shifts)
    return SourceEntry(path.stem, PATIENT_ALIASES.get(patient, patient), split, load, [path])


def _load_scan(path: Path, jaw: Jaw, shifts: tuple[Shift, ...]) -> LoadedScan:
    if is_predicted_mesh(path):
        raise UserError("its colours are a prediction from `segment`, and not 3D-IOSSeg's labels")
    scan = read_scan(path)
    if scan.face_colours is None:
        raise UserError("it has no face colours, which are 3D-IOSSeg's labels")
    fdi = convert_colours_to_fdi(scan.face_colours, {PALETTE[number]: number for number in FDI_BY_CLASS[jaw]})
    if not (fdi > GINGIVA).any():
        raise UserError(f"no face has the colour of one of 3D-IOSSeg's {jaw} teeth")
    counts = {"faces ignored because their colour matches no tooth of their jaw": int((fdi == IGNORE_LABEL).sum())}
    return LoadedScan(scan, correct_labels(fdi, shifts), jaw, POSE, counts)
