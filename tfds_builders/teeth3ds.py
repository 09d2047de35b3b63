"""Teeth3DS (Ben-Hamadou et al., 2022): `<ID>_<jaw>.{obj,json}` and the split lists, at any depth."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from dentaljax.errors import UserError, require
from dentaljax.io.discovery import is_scan, list_files
from dentaljax.io.read import read_scan
from dentaljax.labels.label_file import is_prediction_file, read_label_file, read_scan_hash
from dentaljax.labels.schema import NUMBERINGS, LabelSchema
from tfds_builders.plan import BuildPlan, LoadedScan, SourceEntry, describe_skipped_files
from tfds_builders.teeth3ds_lists import SPLIT_LISTS, read_split

SCAN_NAME_PATTERN = re.compile(r".+_(upper|lower)\.obj")
SAMPLE_DIRECTORY_PATTERN = re.compile("sample", re.IGNORECASE)


def matches_layout(files: Sequence[Path]) -> bool:
    """Match a download without its split lists too, so that it is never split by hash as a `scan_folder`."""
    has_lists = any(path.name in lists for path in files for lists in SPLIT_LISTS.values())
    scans = [path for path in files if SCAN_NAME_PATTERN.fullmatch(path.name)]
    has_part_directories = any(part.startswith("data_part_") for path in scans for part in path.parts)
    return bool(scans) and (has_lists or has_part_directories)


def plan(source: Path, split: str) -> BuildPlan:
    """Return a plan of the scans in `source`, with a note of the missing scan count if the download is partial."""
    if split not in SPLIT_LISTS:
        raise UserError(f"unknown Teeth3DS split {split!r}; expected {' or '.join(SPLIT_LISTS)}")
    files = list_files(source)
    meshes = _drop_duplicates(source, [path for path in files if SCAN_NAME_PATTERN.fullmatch(path.name)])
    if not meshes:
        raise UserError(f"{source} contains no Teeth3DS scans; expected <ID>_upper.obj and <ID>_lower.obj")
    label_files = _group_by_stem([path for path in files if path.suffix == ".json"])
    split_by_scan = read_split(source, files, split, label_files.keys())

    entries, problems = [], []
    for mesh in meshes:
        patient, jaw = mesh.stem.rsplit("_", 1)
        if mesh.stem not in split_by_scan:
            entries.append(SourceEntry(mesh.stem, patient, "unlabelled", partial(_load_scan, mesh, None, jaw), [mesh]))
        elif mesh.stem in label_files:
            label_path = _select_label_file(source, mesh, label_files[mesh.stem])
            load = partial(_load_scan, mesh, label_path, jaw)
            entries.append(SourceEntry(mesh.stem, patient, split_by_scan[mesh.stem], load, [mesh, label_path]))
        else:
            problems.append(f"{mesh}: its labels, {mesh.stem}.json, are missing")

    others = [path for path in files if is_scan(path) and not SCAN_NAME_PATTERN.fullmatch(path.name)]
    notes = describe_skipped_files("meshes skipped, as they are not named <ID>_<upper|lower>.obj", others)
    present = {mesh.stem for mesh in meshes}
    for subset in ("train", "test"):
        listed = {scan for scan in split_by_scan if split_by_scan[scan] == subset}
        require(listed, f"{source}: the lists of the {split} split name no {subset} scan: download them again")
        if missing := listed - present:
            notes.append(
                f"partial download: {len(missing):,} of the {len(listed):,} {subset} scans are missing "
                f"(such as {min(missing)}), so scores are not comparable with published ones"
            )
    if unlisted := present.intersection(label_files).difference(split_by_scan):
        notes.append(f"labelled scans in no split list, used as unlabelled: {len(unlisted):,}")
    return BuildPlan(entries, notes, problems, version=2, has_official_splits=True)


def _group_by_stem(paths: Sequence[Path]) -> dict[str, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[path.stem].append(path)
    return dict(groups)


def _is_sample(source: Path, path: Path) -> bool:
    return bool(SAMPLE_DIRECTORY_PATTERN.search(path.parent.relative_to(source).as_posix()))


def _drop_duplicates(source: Path, meshes: Sequence[Path]) -> list[Path]:
    """Drop the sample directory's copies of scans, and identical copies. The build rejects any other repeated id."""
    unique = []
    for paths in _group_by_stem(meshes).values():
        first, *others = [path for path in paths if not _is_sample(source, path)] or paths
        unique += [first, *(path for path in others if not filecmp.cmp(first, path, shallow=False))]
    return sorted(unique)


def _select_label_file(source: Path, mesh: Path, paths: Sequence[Path]) -> Path:
    """Prefer published labels to those from `segment`, then the file beside `mesh`, then one outside the sample."""
    if len(paths) == 1:
        return paths[0]
    ranks = {
        path: (
            bool(read_scan_hash(path)),
            is_prediction_file(path),
            path.parent != mesh.parent,
            _is_sample(source, path),
        )
        for path in paths
    }
    best = min(paths, key=ranks.__getitem__)
    for other in paths:
        is_consistent = ranks[other] > ranks[best] or filecmp.cmp(best, other, shallow=False)
        require(is_consistent, f"{best} and {other} contain different labels for {mesh.name}: remove the wrong one")
    return best


def _load_scan(mesh: Path, label_path: Path | None, jaw: str) -> LoadedScan:
    scan, pose = read_scan(mesh), np.eye(4)  # Teeth3DS's frame is the standard frame
    if not label_path:
        return LoadedScan(scan, jaw=jaw, pose=pose)
    return LoadedScan.from_tooth_labels(
        scan, read_label_file(label_path, scan, LabelSchema(NUMBERINGS["fdi"])), jaw, pose
    )
