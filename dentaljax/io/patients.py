"""Infers each scan's patient from the structure of a whole tree of paths.

1. `name_fields` reduces each path to a sequence of fields.
2. `patient_fields` skips the leading fields that group patients, such as a clinic, and selects the next one.
3. `name_affixes` merges names that differ only in a recurring affix.
4. This module assigns an id to each merged name.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import PurePath

from dentaljax.io.name_affixes import merge_affixed_names
from dentaljax.io.name_fields import DATE, MAX_VISIT_COUNT, Field, Words, extract_fields, join_words
from dentaljax.io.names import UNNAMED_PATIENT, extract_patient_label
from dentaljax.io.patient_fields import find_common_name, find_shared_fields, select_patient_fields

MAX_UNNAMED_VISIT_COUNT = 4


@dataclass(frozen=True)
class PatientInference:
    ids: dict[PurePath, str]  # for every path; the best estimate where the layout is ambiguous
    ambiguities: dict[PurePath, str]  # the cause, for each path whose patient the layout does not determine


def infer_patients(paths: Iterable[PurePath]) -> PatientInference:
    """Return a patient id for each of `paths`, which are all absolute or all relative to one directory.

    Never raises, and reads no file.
    """
    fields = {path: extract_fields(path) for path in paths}
    named = _infer_named_patients({path: path_fields for path, path_fields in fields.items() if path_fields})
    unnamed = _infer_unnamed_patients([path for path, path_fields in fields.items() if not path_fields])
    ids = named.ids | unnamed.ids
    return PatientInference({path: ids[path] for path in fields}, named.ambiguities | unnamed.ambiguities)


def infer_patient(path: PurePath) -> str:
    """Return the patient id of `path`, without the context of other paths."""
    return infer_patients([path]).ids[path]


def normalise_patient_id(patient_id: str) -> str:
    """Return `patient_id` without visit and jaw words, to compare ids from two trees: p7 for p7_pre and p7_post."""
    return "_".join(field.text for field in extract_fields(PurePath(f"{patient_id}.stl"))) or patient_id


def _infer_named_patients(fields: Mapping[PurePath, list[Field]]) -> PatientInference:
    patient_fields, field_ambiguities = select_patient_fields(fields)
    names = {path: field.words for path, field in patient_fields.items()}
    keys, name_causes = merge_affixed_names(set(names.values()))
    id_by_name = _assign_ids(keys)
    ids = {path: id_by_name[name] for path, name in names.items()}
    name_ambiguities = {path: name_causes[name] for path, name in names.items() if name in name_causes}
    shared_ambiguities = find_common_name(fields, patient_fields, ids) | find_shared_fields(fields, patient_fields, ids)
    ambiguities = shared_ambiguities | name_ambiguities | field_ambiguities
    return PatientInference(_prefer_path_labels(ids), ambiguities)


def _assign_ids(keys: Mapping[Words, Words]) -> dict[Words, str]:
    """Return the id of each name in `keys`: the words common to all names with its key."""
    names_by_key = defaultdict(list)
    for name in sorted(keys):
        names_by_key[keys[name]].append(name)
    ids: dict[Words, str] = {}
    for names in names_by_key.values():
        common_words = tuple(word for word in names[0] if all(word in name for name in names))
        ids |= dict.fromkeys(names, join_words(common_words or names[0]))
    return ids


def _infer_unnamed_patients(paths: Collection[PurePath]) -> PatientInference:
    """Assign `paths` with no field to one patient, unless names such as T01 are the patient numbers."""
    labels = {path: extract_patient_label(path) for path in paths}
    distinct = sorted(set(labels.values()))
    has_dates = any(DATE.search(label) for label in distinct)
    if len(distinct) == 1 or (len(distinct) > MAX_VISIT_COUNT and not has_dates):
        return PatientInference(labels, {})
    if has_dates or len(distinct) > MAX_UNNAMED_VISIT_COUNT or any(re.search(r"\d\d", label) for label in distinct):
        cause = f"{distinct[0]!r} and {distinct[1]!r} may be two patients, or two visits of one patient"
        return PatientInference(labels, dict.fromkeys(paths, cause))
    return PatientInference(dict.fromkeys(paths, UNNAMED_PATIENT), {})


def _prefer_path_labels(ids: dict[PurePath, str]) -> dict[PurePath, str]:
    """Replace `ids` by the paths' labels where those group the scans identically: hashed splits depend on them."""
    labels = {path: extract_patient_label(path) for path in ids}
    pairs = {(ids[path], labels[path]) for path in ids}
    id_counts, label_counts = (Counter(pair[index] for pair in pairs) for index in (0, 1))
    equivalent = {patient: label for patient, label in pairs if id_counts[patient] == label_counts[label] == 1}
    labels_are_names = all(extract_fields(PurePath(f"{label}.stl")) for label in label_counts)
    if len(equivalent) == len(pairs) > 1 and labels_are_names:
        return labels
    # Otherwise a label is used only if it contains the inferred name and no visit word.
    retained = {
        patient: label
        for patient, label in equivalent.items()
        if _remove_separators(patient) in _remove_separators(label) == _remove_separators(normalise_patient_id(label))
    }
    return {path: retained.get(patient, patient) for path, patient in ids.items()}


def _remove_separators(text: str) -> str:
    return re.sub(r"[\W_]", "", text)
