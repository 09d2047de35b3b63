"""Assigns a patient and a split to each of a user's scans."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePath

from dentaljax.io.name_fields import extract_fields
from dentaljax.io.names import extract_patient_label, normalise_name, parse_patient_label
from dentaljax.io.patients import PatientInference, infer_patients
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.system.files import SURROGATE_ESCAPES
from tfds_builders.split_names import read_path_splits
from tfds_builders.split_table import FILE_NAME, Row

TEST_HASH_MODULUS = 5  # one patient in five is a test patient


@dataclass
class Assignment:
    patients: dict[PurePath, str]
    splits: dict[PurePath, str]
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ambiguities: dict[PurePath, str] = field(default_factory=dict)  # the cause, for each scan that needs a table row
    hashed: set[PurePath] = field(default_factory=set)  # scans whose split nothing states


def assign_splits(scans: Sequence[PurePath], rows: Sequence[Row]) -> Assignment:
    """Take each split from `rows`, or else the path, the patient's other scans, or a hash of the patient id."""
    inference = infer_patients(scans)
    row_by_scan, problems = _match_scans(scans, [row for row in rows if row.scan], inference.ids)
    patient_rows = [row for row in rows if not row.scan]
    listed = _find_listed_patients(inference, patient_rows) | _extend_to_unlisted_scans(inference, row_by_scan)
    patients = inference.ids | listed

    path_splits, unclear_splits = read_path_splits(scans)
    table_splits = _match_patients(patients, patient_rows, problems)
    table_splits |= {scan: row.split for scan, row in row_by_scan.items() if row.split}
    stated = path_splits | table_splits
    inherited = {patients[scan]: split for scan, split in stated.items() if split not in ("", "unlabelled")}
    splits = {
        scan: stated[scan] or inherited.get(patients[scan]) or _compute_hashed_split(patients[scan]) for scan in scans
    }
    hashed = {scan for scan in scans if not stated[scan] and patients[scan] not in inherited}

    ambiguities = {scan: cause for scan, cause in inference.ambiguities.items() if scan not in listed}
    if all(stated[scan] for scan in ambiguities) and not _shares_name_across_splits(ambiguities, splits):
        ambiguities = {}  # whichever field is the patient, no patient is in two splits
    # A table that lists a scan with no split leaves it to the hash.
    ambiguities |= {
        scan: cause
        for scan, cause in unclear_splits.items()
        if scan not in table_splits and not (scan in row_by_scan and table_splits)
    }

    overridden_count = sum(path_splits[scan] not in ("", split) for scan, split in table_splits.items())
    counts = {
        f"scans given no split by {FILE_NAME} or their directory, and split by patient": len(hashed)
        if inherited
        else 0,
        f"scans whose split in {FILE_NAME} overrides that of their directory": overridden_count,
    }
    notes = [f"{description}: {count:,}" for description, count in counts.items() if count]
    return Assignment(patients, splits, problems, notes, ambiguities, hashed)


def _extend_to_unlisted_scans(inference: PatientInference, row_by_scan: Mapping[PurePath, Row]) -> dict[PurePath, str]:
    """Return the stated patients. An unlisted scan takes that of the listed scans with the same inferred patient."""
    stated = {scan: row.patient for scan, row in row_by_scan.items() if row.patient}
    by_id, by_label = defaultdict(set), defaultdict(set)
    for scan, patient in stated.items():
        by_id[inference.ids[scan]].add(patient)
        by_label[inference.ids[scan], extract_patient_label(scan)].add(patient)
    extended = {}
    for scan, inferred in inference.ids.items():
        candidates = by_id[inferred]
        if len(candidates) > 1 or scan in inference.ambiguities:
            candidates = by_label[inferred, extract_patient_label(scan)]
        if len(candidates) == 1:
            extended[scan] = min(candidates)
    return extended | stated


def _find_listed_patients(inference: PatientInference, rows: Sequence[Row]) -> dict[PurePath, str]:
    """Return the patient of each scan whose path has exactly one of the patient names that `rows` list."""
    names, listed = {row.patient for row in rows}, {}
    label_counts = Counter(
        patient for patient, _ in {(id_, extract_patient_label(s)) for s, id_ in inference.ids.items()}
    )
    for scan, inferred in inference.ids.items():
        is_ambiguous = scan in inference.ambiguities
        if inferred in names and not is_ambiguous:
            continue
        candidates = {inferred, *(field.text for field in extract_fields(scan))}
        if is_ambiguous or label_counts[inferred] == 1:  # a label such as "pre" must not divide a patient
            candidates |= {extract_patient_label(scan), *map(parse_patient_label, scan.parent.parts)}
        if len(matches := candidates & names) == 1:
            listed[scan] = matches.pop()
    return listed


def _shares_name_across_splits(scans: Iterable[PurePath], splits: Mapping[PurePath, str]) -> bool:
    splits_by_name = defaultdict(set)
    for scan in scans:
        for name in extract_fields(scan):
            splits_by_name[name].add(splits[scan])
    return any(len(name_splits - {"unlabelled"}) > 1 for name_splits in splits_by_name.values())


def _match_scans(
    scans: Sequence[PurePath], rows: Sequence[Row], inferred: Mapping[PurePath, str]
) -> tuple[dict[PurePath, Row], list[str]]:
    """Return the row of each listed scan, and the problems. A row may omit the scan's suffix and directories."""
    by_path, by_name = defaultdict(list), defaultdict(list)
    for scan in scans:
        for form in (scan, remove_scan_suffix(scan)):
            by_path[normalise_name(form.as_posix())].append(scan)
            by_name[normalise_name(form.name)].append(scan)
    row_by_scan: dict[PurePath, Row] = {}
    problems = []
    for row in rows:
        matches = by_path.get(_resolve_identifier(row.scan, by_path)) or by_name.get(
            _resolve_identifier(row.scan, by_name), []
        )
        if len(matches) != 1:
            problems.append(f"{row.location}: {len(matches) or 'no'} scans are named {_quote_cell(row.scan)}")
            continue
        if SURROGATE_ESCAPES.search(row.patient):
            row = replace(row, patient=_resolve_identifier(row.patient, [inferred[matches[0]]]))
        if (first := row_by_scan.setdefault(matches[0], row)).patient != row.patient or first.split != row.split:
            problems.append(f"{row.location}: conflicts with an earlier row for scan {row.scan!r}")
    return row_by_scan, problems


def _match_patients(patients: dict[PurePath, str], rows: Sequence[Row], problems: list[str]) -> dict[PurePath, str]:
    split_by_patient: dict[str, str] = {}
    patient_ids = set(patients.values())
    for row in rows:
        if (patient := _resolve_identifier(row.patient, patient_ids)) not in patient_ids:
            problems.append(f"{row.location}: no scan belongs to patient {_quote_cell(patient)}")
        elif row.split and split_by_patient.setdefault(patient, row.split) != row.split:
            problems.append(f"{row.location}: conflicts with an earlier row for patient {row.patient!r}")
    return {scan: split_by_patient[patient] for scan, patient in patients.items() if patient in split_by_patient}


def _resolve_identifier(cell: str, names: Collection[str]) -> str:
    """Return the only one of `names` that equals `cell` up to lost leading zeros or misencoded accents, or `cell`."""
    if cell in names:
        return cell
    accented = r"(?:[^\x00-\x7f]|ss)+"  # case folding maps ß to ss
    pattern = re.compile("0*" * cell.isdecimal() + accented.join(map(re.escape, SURROGATE_ESCAPES.split(cell))))
    matches = [name for name in names if pattern.fullmatch(name)]
    return matches[0] if len(matches) == 1 else cell


def _quote_cell(cell: str) -> str:
    return repr(cell) + (': save the table as "CSV UTF-8"' if SURROGATE_ESCAPES.search(cell) else "")


def _compute_hashed_split(patient: str) -> str:
    """Return a split that depends only on `patient`, so that adding scans reassigns none."""
    digest = hashlib.sha256(patient.encode(errors="surrogateescape")).hexdigest()
    return "test" if int(digest, 16) % TEST_HASH_MODULUS == 0 else "train"
