"""A user's directory of scans, in any pose, with or without labels."""

import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from dentaljax.errors import UserError, format_error, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.discovery import is_mesh, is_scan, is_unreadable_mesh, list_files
from dentaljax.io.names import escape_control_characters, infer_jaw_from_path, normalise_name
from dentaljax.io.output_files import ANALYSIS_SUFFIX, KEYPOINT_SUFFIX, get_output_base, is_predicted_mesh
from dentaljax.io.read import PARSERS, list_external_buffers, read_scan
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.conversion import FaceLabels
from dentaljax.labels.schema import LabelSchema, read_label_schema
from dentaljax.labels.selection import select_labels
from dentaljax.labels.text_file import TEXT_SUFFIXES, is_label_text, read_label_text
from dentaljax.teeth import CLASS_NAMES, IGNORE_LABEL, infer_jaw
from tfds_builders import split_table
from tfds_builders.archives import check_archives_extracted
from tfds_builders.assignment import Assignment, assign_splits
from tfds_builders.label_sources import find_tooth_meshes, pair_label_texts
from tfds_builders.plan import UNCORRECTED_NOTE, BuildPlan, LoadedScan, SourceEntry, describe_skipped_files
from tfds_builders.split_names import parse_split

VERSION = 2
SCHEMA_FILE_NAME = "labelling.json"
UNLABELLED_NOTE = "scans with no labels, used only for pre-training"
ARRAY_SUFFIXES = (".npy", ".npz", ".mat", ".pkl", ".pt", ".h5")
MAX_LISTED_FILE_COUNT = 50


@dataclass(frozen=True)
class _ScanFiles:
    """A scan, and the sources of its labels in order of precedence."""

    mesh: Path | None  # None if the scan is `teeth` joined
    json_files: Sequence[Path] = ()
    copy: Path | None = None
    text: Path | None = None
    teeth: Mapping[Path, int] = field(default_factory=dict)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.mesh, *self.json_files, self.copy, self.text, *self.teeth) if path]


def matches_layout(files: Sequence[Path]) -> bool:
    return any(map(is_mesh, files)) and bool(
        any(path.name.lower() in (split_table.FILE_NAME, SCHEMA_FILE_NAME) for path in files)
        or _find_label_files(files)
        or _find_labelled_copies(files)
        or any(map(is_label_text, files))
        or find_tooth_meshes([path for path in files if is_scan(path)], None).files
    )


def plan(source: Path, *, use_labels: bool, classes: tuple[str, ...] = ()) -> BuildPlan:
    """Return a plan whose labels are tooth numbers, unless `classes` or `labelling.json` specifies custom classes."""
    files = list_files(source)
    check_archives_extracted(files)
    settings = {path.name.lower(): path for path in files if path.parent == source}
    table_file = settings.get(split_table.FILE_NAME)  # its patients apply to unlabelled scans too
    schema_file = settings.get(SCHEMA_FILE_NAME) if use_labels else None
    schema = read_label_schema(schema_file) if schema_file else LabelSchema()
    if classes:
        require(schema.classes in ((), classes), f"{schema_file} names other classes: build it as scan_folder")
        schema = replace(schema, classes=classes)
    scans, problems = _find_scans(source, files, schema)
    require(
        scans, "\n  ".join(problems) or f"{source} contains no scans; expected files ending in {', '.join(PARSERS)}"
    )
    table = split_table.read_split_table(table_file) if table_file else split_table.SplitTable()
    assignment = assign_splits(list(scans), table.rows)

    entries, base_counts = [], Counter(map(remove_scan_suffix, scans))
    for name, scan in scans.items():
        base = remove_scan_suffix(name)
        scan_id = (name if base_counts[base] > 1 else base).as_posix()
        split = assignment.splits[name] if use_labels else "unlabelled"
        if split == "unlabelled":
            load = partial(_load_unlabelled_scan, scan, infer_jaw_from_path(name))
            inputs = [scan.mesh] if scan.mesh else list(scan.teeth)
        else:
            load = partial(_load_labelled_scan, scan, infer_jaw_from_path(name), schema)
            inputs = scan.paths + ([schema_file] if schema_file else [])
        inputs += [buffer for path in inputs for buffer in list_external_buffers(path)]
        entries.append(
            SourceEntry(
                escape_control_characters(scan_id),
                escape_control_characters(assignment.patients[name]),
                split,
                load,
                inputs,
            )
        )

    notes = describe_skipped_files("scans in formats that cannot be read", filter(is_unreadable_mesh, files))
    if use_labels:
        used = {table_file, schema_file, *(path for scan in scans.values() for path in scan.paths)}
        unused = [path for path in files if path not in used and not is_mesh(path)]
        unused = [path for path in unused if not path.name.endswith((ANALYSIS_SUFFIX, KEYPOINT_SUFFIX))]
        tables = [path for path in unused if _is_split_list(path)]
        _check_assignment(source, assignment, [] if table_file else tables)
        notes += assignment.notes + _describe_ignored_labels(source, scans, assignment, set(unused) - set(tables))
        notes += _describe_files(
            f"tables that are not read, as only {split_table.FILE_NAME} in the source's root is", source, tables
        )
        if table.ignored_columns:
            notes.append(
                escape_control_characters(
                    f"ignored columns of {split_table.FILE_NAME}: {', '.join(table.ignored_columns)}"
                )
            )
    return BuildPlan(entries, notes, problems + assignment.problems, VERSION, classes=schema.classes or CLASS_NAMES)


def _find_scans(source: Path, files: Sequence[Path], schema: LabelSchema) -> tuple[dict[Path, _ScanFiles], list[str]]:
    """Return the files of each scan by its path relative to `source`, and any problems in pairing them."""
    copies = {} if schema.classes else _find_labelled_copies(files)
    meshes = [path for path in files if is_scan(path) or path in copies]
    teeth = find_tooth_meshes(meshes, schema.numbering)
    meshes = [path for path in meshes if path not in teeth.files]
    json_files = _find_label_files(files)
    texts = pair_label_texts(meshes, [path for path in files if is_label_text(path)])
    scans = {
        path: _ScanFiles(path, json_files.get(path, ()), copies.get(path), texts.get(path), teeth.by_scan.get(path, {}))
        for path in meshes
    }
    scans |= {name: _ScanFiles(None, teeth=fdi_by_path) for name, fdi_by_path in teeth.by_joined_name.items()}
    return {path.relative_to(source): scans[path] for path in sorted(scans)}, teeth.problems


def _check_assignment(source: Path, assignment: Assignment, unread_tables: Sequence[Path]) -> None:
    """Reject a layout that does not determine the patients, or whose stated split the hash would replace."""
    table_path = source / split_table.FILE_NAME
    for path in unread_tables if assignment.hashed else ():
        require(
            path.suffix.lower() not in (*TEXT_SUFFIXES, ".json", ".xls") and not zipfile.is_zipfile(path),
            escape_control_characters(
                f"{path} may state a split, but is not read: "
                f"save the split as {table_path} with the columns scan and split, or remove the file"
            ),
        )
    if not assignment.ambiguities:
        return
    rows = [
        (
            scan.as_posix(),
            patient,
            "" if scan in assignment.hashed else assignment.splits[scan],
            assignment.ambiguities.get(scan, ""),
        )
        for scan, patient in assignment.patients.items()
    ]
    try:
        remedy = f"correct the draft {split_table.write_draft_table(source, rows)} and save it as {table_path}"
    except OSError as error:
        remedy = f"list each scan, patient and split in {table_path} (no draft could be written: {format_error(error)})"
    scan, cause = min(assignment.ambiguities.items())
    count = len(assignment.ambiguities)
    raise UserError(
        escape_control_characters(
            f"the patient or split of {count:,} scans, such as {scan}, is ambiguous: {cause}; {remedy}"
        )
    )


def _is_split_list(path: Path) -> bool:
    """Return whether `path` is named like `splits.xlsx`, `data_split.csv` or `test.txt`."""
    is_list = path.suffix.lower() in (*TEXT_SUFFIXES, ".json", ".xls", ".xlsx", ".ods")
    return normalise_name(path.name).startswith("split") or (
        is_list and ("split" in normalise_name(path.stem) or bool(parse_split(path.stem)))
    )


def _describe_ignored_labels(
    source: Path, scans: Mapping[Path, _ScanFiles], assignment: Assignment, unused: Collection[Path]
) -> list[str]:
    bases = {normalise_name(str(source / remove_scan_suffix(name))) for name in scans}
    orphans = [path for path in unused if path.suffix.lower() == ".json" or is_label_text(path)]
    unreadable = [
        path
        for path in set(unused).difference(orphans)
        if path.suffix.lower() in ARRAY_SUFFIXES
        or (path.suffix.lower() in TEXT_SUFFIXES and normalise_name(str(path.with_suffix(""))) in bases)
    ]
    unlabelled = [
        path
        for name, scan in scans.items()
        if assignment.splits[name] == "unlabelled"
        for path in scan.paths
        if path != scan.mesh
    ]
    return [
        *_describe_files("ignored label files with no scan of the same name", source, orphans),
        *_describe_files("ignored files that are not JSON or a text list of integer labels", source, unreadable),
        *_describe_files("ignored label files of scans whose split is unlabelled", source, unlabelled),
    ]


def _describe_files(description: str, source: Path, paths: Iterable[Path]) -> list[str]:
    names = sorted(escape_control_characters(path.relative_to(source).as_posix()) for path in paths)
    listed = ", ".join(names[:MAX_LISTED_FILE_COUNT]) + (", ..." if len(names) > MAX_LISTED_FILE_COUNT else "")
    return [f"{description} ({listed}): {len(names):,}"] if names else []


def _find_label_files(files: Sequence[Path]) -> dict[Path, list[Path]]:
    """Return the JSON files by mesh. `a.stl.json` distinguishes `a.stl` from `a.obj`, and precedes `a.json`."""
    by_name = {normalise_name(str(path)): path for path in files}
    paths_by_mesh: dict[Path, list[Path]] = {}
    for mesh in filter(is_mesh, files):
        for base in (mesh, get_output_base(mesh) or remove_scan_suffix(mesh)):
            if label_file := by_name.get(normalise_name(f"{base}.json")):
                paths_by_mesh.setdefault(mesh, []).append(label_file)
    return paths_by_mesh


def _find_labelled_copies(files: Sequence[Path]) -> dict[Path, Path]:
    """Return the VTP output of `segment` by scan. A VTP whose scan is absent is its own key, and is used as a scan."""
    label_files = _find_label_files(files)
    bases = {path: [file.with_suffix("") for file in label_files.get(path, ())] for path in files if is_scan(path)}
    scans = {normalise_name(str(base)): path for path in bases for base in (path, remove_scan_suffix(path))}
    scans |= {normalise_name(str(base)): path for path, names in bases.items() for base in names}
    # Of two scans that share `a.json`, `a.fdi.vtp` belongs to the one that has no label file of its own.
    scans |= {
        normalise_name(str(names[0] if names else remove_scan_suffix(path))): path for path, names in bases.items()
    }
    copies = {base: path for path in files if path.suffix.lower() == ".vtp" and (base := get_output_base(path))}
    return {scans.get(normalise_name(str(base)), path): path for base, path in copies.items()}


def _load_unlabelled_scan(files: _ScanFiles, named_jaw: str) -> LoadedScan:
    from dentaljax.labels.tooth_meshes import join_tooth_meshes

    return LoadedScan(read_scan(files.mesh) if files.mesh else join_tooth_meshes(files.teeth)[0], jaw=named_jaw)


def _load_labelled_scan(files: _ScanFiles, named_jaw: str, schema: LabelSchema) -> LoadedScan:
    scan, labels, counts = _read_labels(files, schema)
    if not labels or (labels.fdi == IGNORE_LABEL).all():
        return LoadedScan(scan, jaw=named_jaw, counts=counts or {UNLABELLED_NOTE: 1})
    if count := len(schema.classes):
        unknown = np.setdiff1d(labels.fdi, range(IGNORE_LABEL, count))[:8].tolist()
        require(not unknown, f"labels {unknown} are not among the {count} classes, which are numbered 0 to {count - 1}")
        return LoadedScan(scan, jaw=named_jaw, counts=counts, classes=labels.fdi)
    loaded = LoadedScan.from_tooth_labels(scan, labels, infer_jaw(labels.fdi) or named_jaw)
    return replace(loaded, counts={**loaded.counts, **counts})


def _read_labels(files: _ScanFiles, schema: LabelSchema) -> tuple[Mesh, FaceLabels | None, dict[str, int]]:
    """Return the scan, its ground truth from the first source that has any, and counts of the ignored sources."""
    from dentaljax.labels.tooth_meshes import join_tooth_meshes, project_tooth_meshes

    has_predicted_teeth = bool(files.teeth) and all(is_predicted_mesh(path) for path, fdi in files.teeth.items() if fdi)
    use_teeth = bool(files.teeth) and not has_predicted_teeth and not schema.classes
    ignored = []
    if files.mesh is None:
        joined, fdi = join_tooth_meshes(files.teeth)
        return joined, FaceLabels(fdi) if use_teeth else None, {UNCORRECTED_NOTE: 1} if has_predicted_teeth else {}
    scan, labels, has_prediction = select_labels(files.mesh, files.json_files, files.copy, schema)
    if files.text and labels:
        ignored.append(files.text)
    elif files.text:
        labels = read_label_text(files.text, scan, schema)
    if use_teeth and not labels:
        labels = FaceLabels(project_tooth_meshes(scan, files.teeth))
    elif files.teeth and not has_predicted_teeth:
        ignored.append(min(files.teeth))
    counts = {
        f"ignored label sources named {escape_control_characters(path.name)}, as the scan has other labels": 1
        for path in ignored
    }
    return scan, labels, {UNCORRECTED_NOTE: 1} if not labels and (has_prediction or has_predicted_teeth) else counts
