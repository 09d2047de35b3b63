"""Prepares a plan's scans in parallel and validates the whole set before TFDS writes any record."""

import os
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import psutil

from dentaljax.errors import UserError, format_error
from dentaljax.geometry.hashing import hash_integers
from dentaljax.geometry.near_duplicates import Shape, compute_shape
from dentaljax.io.names import escape_control_characters
from dentaljax.io.scan import Scan
from dentaljax.scans.prepare import prepare_record
from dentaljax.scans.record import Record
from dentaljax.system.progress import make_progress_bar
from dentaljax.system.signals import exit_with_parent
from dentaljax.teeth import IGNORE_LABEL
from tfds_builders.example import TEXT_FEATURES, encode_record
from tfds_builders.index import Entry
from tfds_builders.overlap import find_shared_patients, find_shared_scans
from tfds_builders.plan import SPLITS, BuildPlan, SourceEntry

SCANS_PER_SHARD = 64  # in memory at once
MIN_SCANS_PER_WORKER = 4  # starting a process costs about as much as preparing a few scans
WORKER_BASE_BYTES = 300_000_000
WORKER_BYTES_PER_FILE_BYTE = 25


@dataclass
class StagedScans:
    """Prepared scans, buffered on disk so that memory does not grow with the dataset."""

    entries: dict[str, list[Entry]] = field(default_factory=lambda: {split: [] for split in SPLITS})
    files: dict[str, Path] = field(default_factory=dict)  # by scan id
    shapes: dict[str, Shape] = field(default_factory=dict)  # by scan id
    notes: list[str] = field(default_factory=list)

    def add_record(self, record: Record, shape: Shape, split: str, path: Path) -> None:
        np.savez(path, **encode_record(record))
        self.files[record.scan_id], self.shapes[record.scan_id] = path, shape
        labels_hash = hash_integers(record.original_labels)
        self.entries[split].append(Entry(record.scan_id, record.patient_id, record.geometry_hash, labels_hash))

    def make_shards(self, split: str) -> list[Iterator[dict[str, Any]]]:
        entries = self.entries[split]
        return [
            self._load_examples(entries[start : start + SCANS_PER_SHARD])
            for start in range(0, len(entries), SCANS_PER_SHARD)
        ]

    def _load_examples(self, entries: list[Entry]) -> Iterator[dict[str, Any]]:
        for entry in entries:
            with np.load(self.files[entry.scan_id]) as stored:
                yield {name: str(value) if name in TEXT_FEATURES else value for name, value in stored.items()}
            self.files[entry.scan_id].unlink()


def stage_scans(name: str, plan: BuildPlan, staging_directory: Path) -> StagedScans:
    """Prepare the scans of `plan` into `staging_directory`, or raise one `UserError` with a line per problem."""
    staged, total_counts = StagedScans(notes=list(plan.notes)), Counter[str]()
    problems = [*plan.problems, *_find_duplicate_ids(plan.items)]
    worker_options = {"initializer": exit_with_parent, "initargs": (os.getpid(),)}
    workers = joblib.Parallel(_compute_worker_count(plan.items), return_as="generator", batch_size=1, **worker_options)
    results = workers(map(joblib.delayed(_prepare_scan), plan.items))
    interval_seconds = 0.1 if sys.stderr.isatty() else 30  # a log file keeps every update
    bar_options = {"mininterval": interval_seconds, "delay": interval_seconds, "leave": True, "disable": False}
    progress = make_progress_bar(results, f"building {name}", total=len(plan.items), unit="scan", **bar_options)
    for index, (result, entry) in enumerate(zip(progress, plan.items, strict=True)):
        if isinstance(result, str):
            problems.append(result)
            continue
        record, shape, counts, warnings = result
        has_labels = (record.original_labels != IGNORE_LABEL).any()
        split = entry.split if has_labels else "unlabelled"
        staged.add_record(record, shape, split, staging_directory / f"{index}.npz")
        total_counts.update(counts)
        staged.notes += warnings
    staged.notes += [f"{note}: {count:,}" for note, count in total_counts.items() if count]

    if plan.has_official_splits:
        _resolve_official_overlaps(staged)
    else:
        problems += [
            *find_shared_scans(staged.entries, staged.shapes).values(),
            *find_shared_patients(staged.entries).values(),
        ]
    if len(problems) == 1:
        raise UserError(escape_control_characters(problems[0]))
    if problems:
        raise UserError(
            "\n  ".join([f"cannot build {name}: {len(problems)} problems", *map(escape_control_characters, problems)])
        )
    staged.entries = {split: entries for split, entries in staged.entries.items() if entries}
    return staged


def _prepare_scan(entry: SourceEntry) -> tuple[Record, Shape, Mapping[str, int], list[str]] | str:
    """Return the record, its shape, its note counts and its warnings, or else an error message."""
    try:
        scan = entry.load()
        record = prepare_record(
            scan.mesh,
            fdi=scan.fdi,
            classes=scan.classes,
            jaw=scan.jaw,
            pose=scan.pose,
            scan_id=entry.scan_id,
            patient_id=entry.patient_id,
        )
        shape = compute_shape(record.mesh)
    except Exception as error:  # any failure of one file is reported together with the others
        cause = format_error(error)
        has_file_prefix = cause.startswith(tuple(map(str, entry.files)))
        return cause if has_file_prefix else f"{entry.files[0] if entry.files else entry.scan_id}: {cause}"
    warnings = [f"{entry.scan_id}: {warning}" for warning in scan.mesh.warnings] if isinstance(scan.mesh, Scan) else []
    return replace(record, geometry_hash=scan.origin_hash or record.geometry_hash), shape, scan.counts, warnings


def _find_duplicate_ids(entries: Sequence[SourceEntry]) -> list[str]:
    counts = Counter(entry.scan_id for entry in entries)
    return [
        f"{entry.files[0]}: another scan has the same id, {entry.scan_id}"
        for entry in entries
        if counts[entry.scan_id] > 1
    ]


def _resolve_official_overlaps(staged: StagedScans) -> None:
    """Drop the training copy of each duplicated scan, so that the official test split stays complete."""
    shared_scans = find_shared_scans(staged.entries, staged.shapes)
    staged.notes += [f"{message}, and is excluded" for message in shared_scans.values()]
    for entries in staged.entries.values():
        entries[:] = [entry for entry in entries if entry.scan_id not in shared_scans]
    if patients := find_shared_patients(staged.entries):
        staged.notes.append(f"patients with scans in both train and test, as published: {len(patients):,}")


def _compute_worker_count(entries: Sequence[SourceEntry]) -> int:
    """Return the CPU count, limited by the number of `entries` and by the available memory."""
    max_file_bytes = max((path.stat().st_size for entry in entries for path in entry.files if path.exists()), default=0)
    memory_limited_count = psutil.virtual_memory().available // (
        WORKER_BASE_BYTES + WORKER_BYTES_PER_FILE_BYTE * max_file_bytes
    )
    return max(1, min(joblib.cpu_count(), len(entries) // MIN_SCANS_PER_WORKER, memory_limited_count))
