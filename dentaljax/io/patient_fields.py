"""Selects the field of each path that identifies its patient.

The paths' fields form a tree. A path's first field is its head, and the fields that directly follow a head are that
head's children. A head is either a patient, whose children are visits, or a group, whose children are patients.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import Enum, auto
from pathlib import PurePath

from dentaljax.io.keywords import CASE_WORDS, PATIENT_WORDS
from dentaljax.io.name_fields import MAX_VISIT_COUNT, MAX_VISIT_WORD_COUNT, MIN_AXIS_RATIO, Field, FieldKind

MAX_SHARED_NAME_COUNT = 3  # a field that more patients share is not a person's name
MIN_GROUP_SIZE = 8
_KEYWORD_KINDS = (FieldKind.PATIENT_NUMBER, FieldKind.CASE_NUMBER)

type Children = Mapping[Field, set[Field]]  # by head


class _Role(Enum):
    PATIENT = auto()
    GROUP = auto()
    UNKNOWN = auto()


def select_patient_fields(
    fields: Mapping[PurePath, list[Field]],
) -> tuple[dict[PurePath, Field], dict[PurePath, str]]:
    """Return the patient field of each path in `fields`, and the cause for each ambiguous path.

    Heads that are groups are removed until none is left, so each pass pools the contents of the removed groups.
    """
    ambiguities: dict[PurePath, str] = {}
    while True:
        children: dict[Field, set[Field]] = {}
        for head, *tail in fields.values():
            children.setdefault(head, set()).update(tail[:1])
        roles = _classify_heads(children, {head for head, *tail in fields.values() if not tail})
        groups = {head for head, role in roles.items() if role is _Role.GROUP}
        is_common_prefix = len(children) == 1 and all(len(names) == 1 for names in children.values())
        if is_common_prefix and len(set(map(tuple, fields.values()))) > MAX_VISIT_COUNT:
            groups = set(children)  # too many scans for one patient, whatever the directory's name
        if not groups:
            unknown = {head for head, role in roles.items() if role is _Role.UNKNOWN}
            causes = _describe_ambiguities({head: children[head] for head in unknown})
            ambiguities |= {path: causes[head] for path, (head, *_) in fields.items() if head in causes}
            # The best estimate is that children which never recur are patients.
            names = [name for head in unknown for name in children[head]]
            if not unknown or len(set(names)) < len(names):
                return {path: head for path, (head, *_) in fields.items()}, ambiguities
            groups = unknown
        fields = {path: rest[1:] if rest[0] in groups and rest[1:] else rest for path, rest in fields.items()}


def find_shared_fields(
    fields: Mapping[PurePath, list[Field]], patient_fields: Mapping[PurePath, Field], ids: Mapping[PurePath, str]
) -> dict[PurePath, str]:
    """Return a cause for each path with a field that 2 to `MAX_SHARED_NAME_COUNT` of the patient `ids` share.

    Such a field may be a person's name in a tree that mixes layouts. Many patients share a visit word or a clinic.
    """
    paths_by_field = defaultdict(list)
    for path, path_fields in fields.items():
        patient = patient_fields[path]
        if patient.has_number_after(PATIENT_WORDS):
            continue
        is_name = patient.kind in (FieldKind.ALPHABETIC, FieldKind.CASE_NUMBER)
        for field in path_fields[path_fields.index(patient) if is_name else 0 :]:
            if not (field.is_counter or field.is_group):
                paths_by_field[field].append(path)
    causes: dict[PurePath, str] = {}
    for field, paths in paths_by_field.items():
        patients = sorted({ids[path] for path in paths})
        if 1 < len(patients) <= MAX_SHARED_NAME_COUNT and len(paths) < len(fields):
            cause = f"{patients[0]!r} and {patients[1]!r} may be two patients, or two scans of patient {field.text!r}"
            causes |= dict.fromkeys(paths, cause)
    return causes


def find_common_name(
    fields: Mapping[PurePath, list[Field]], patient_fields: Mapping[PurePath, Field], ids: Mapping[PurePath, str]
) -> dict[PurePath, str]:
    """Return a cause for every path if all share a word that may name one patient, whose visits `ids` are.

    In a tree of one patient, nothing recurs to show that `eka` in `ann_eka` and `toka` in `ann_toka` are visits.
    """
    patients, selected = sorted(set(ids.values())), set(patient_fields.values())
    if not 1 < len(patients) <= MAX_VISIT_WORD_COUNT or any(field.kind in _KEYWORD_KINDS for field in selected):
        return {}
    words_by_path = [
        {
            word
            for field in path_fields
            if not (field.is_group or field.is_counter) and (patient_fields[path].follows_jaw or not field.follows_jaw)
            for word in field.text.split("_")
        }
        for path, path_fields in fields.items()
    ]
    common_words = set.intersection(*words_by_path) - PATIENT_WORDS - CASE_WORDS
    remainders = [
        Field(tuple(word for word in field.text.split("_") if word not in common_words)) for field in selected
    ]
    are_words = all(field.may_be_visit_word for field in remainders if field.words)
    # In `ortho_1` and `ortho_2`, the numbers are more probably patients than visits.
    names = [word for word in common_words if are_words or Field((word,)).is_serial_number]
    if not names:
        return {}
    cause = f"{patients[0]!r} and {patients[1]!r} may be two patients, or two scans of patient {min(names)!r}"
    return dict.fromkeys(fields, cause)


def _classify_heads(children: Children, leaves: Collection[Field]) -> dict[Field, _Role]:
    """Return the role of each head that has `children`. `leaves` are the heads that are some path's last field."""
    siblings_by_kind: dict[FieldKind, dict[Field, set[Field]]] = defaultdict(dict)
    roles = {}
    for head, names in children.items():
        contains_patient = not head.has_number_after(PATIENT_WORDS) and any(
            name in children and (name in leaves or name.has_number_after(PATIENT_WORDS)) and not name.is_counter
            for name in names
        )
        if names and ((head.is_group and not head.is_serial_number) or contains_patient):
            roles[head] = _Role.GROUP
        else:
            siblings_by_kind[head.kind][head] = names
    numbered_kinds = siblings_by_kind.keys() - {FieldKind.ALPHABETIC}
    for kind, siblings in siblings_by_kind.items():
        if not (parents := [head for head, names in siblings.items() if names]):
            continue
        child_kinds = {name.kind for names in siblings.values() for name in names}
        if kind is FieldKind.ALPHABETIC and child_kinds <= numbered_kinds:
            role = _Role.GROUP  # extra/0413 beside 0412
        else:
            role = _Siblings(siblings, leaves).infer_role()
        roles |= dict.fromkeys(parents, role)
    return roles


class _Siblings:
    """Statistics of heads of one `FieldKind`, from which their common role is inferred."""

    def __init__(self, children: Children, leaves: Collection[Field]) -> None:
        self.heads, self.head_count = list(children), len(children)
        self.parents = {head: names for head, names in children.items() if names}
        self.heads_are_cases = all(head.has_number_after(CASE_WORDS) for head in children)
        self.heads_are_serial = all(head.is_serial_number for head in children)
        self.heads_are_identifiers = self.heads_are_cases or self.heads_are_serial
        self.parents_have_scans = all(head in leaves for head in self.parents)

        parent_counts = Counter(name for names in self.parents.values() for name in names)
        self.children, self.child_count = list(parent_counts), len(parent_counts)
        self.children_recur = max(parent_counts.values()) > 1
        self.children_are_patients = _is_majority(name.has_number_after(PATIENT_WORDS) for name in self.children)
        self.children_are_cases = _is_majority(name.has_number_after(CASE_WORDS) for name in self.children)
        self.children_are_serial = _is_majority(name.is_serial_number for name in self.children)
        self.children_are_identifiers = self.children_are_cases or self.children_are_serial
        self.children_are_counters = all(name.is_counter for name in self.children)
        self.children_follow_jaw = all(name.follows_jaw for name in self.children)

        self.fan_out = parent_counts.total() / len(self.parents)
        self.max_fan_out = max(map(len, self.parents.values()))
        self.heads_outnumber_children = self.head_count >= MIN_AXIS_RATIO * self.fan_out

    @property
    def children_share_component(self) -> bool:
        """Whether each child is in the same directory or file name as its head, as in `2024_001`."""
        return all(name.component == head.component for head, names in self.parents.items() for name in names)

    @property
    def may_be_single_patient(self) -> bool:
        """Whether there is one parent, whose children may be unknown visit words, as in `x/eka` and `x/toka`."""
        has_few_children = len(self.parents) == 1 and 1 < self.child_count <= MAX_VISIT_WORD_COUNT
        is_year = any(head.is_year for head in self.parents)
        return has_few_children and not is_year and all(name.may_be_visit_word for name in self.children)

    def infer_role(self) -> _Role:
        """Return the result of the first rule that applies."""
        return (
            self._classify_by_patient_word()
            or self._classify_by_jaw_position()
            or self._classify_single_head()
            or self._classify_years()
            or self._classify_by_fan_out()
            or self._classify_counters()
            or (self._classify_recurring_children() if self.children_recur else self._classify_unique_children())
        )

    def _classify_by_patient_word(self) -> _Role | None:
        """Classify `P7/x` and `x/P7`."""
        if all(head.has_number_after(PATIENT_WORDS) for head in self.heads):
            is_collection = self.children_are_patients or (self.head_count == 1 and self.fan_out > MAX_VISIT_COUNT)
            return _Role.UNKNOWN if is_collection and self.max_fan_out > 1 else _Role.PATIENT
        if not self.children_are_patients:
            return None
        may_be_visits = self.head_count >= MIN_AXIS_RATIO * self.child_count and self.child_count > 1
        return _Role.UNKNOWN if may_be_visits and not self.children_are_serial else _Role.GROUP

    def _classify_by_jaw_position(self) -> _Role | None:
        """Classify `ann_upper_x`: a field after the jaw word usually describes the scan."""
        if not self.children_follow_jaw or self.children_are_identifiers or self.fan_out > MAX_VISIT_COUNT:
            return None
        may_be_patients = self.head_count == 1 and self.child_count > 2 and not self.children_are_counters
        return _Role.UNKNOWN if may_be_patients else _Role.PATIENT

    def _classify_single_head(self) -> _Role | None:
        if self.head_count > 1:
            return None
        if self.fan_out > MAX_VISIT_COUNT or self.children_are_identifiers or not self.heads_are_identifiers:
            return _Role.UNKNOWN if self.may_be_single_patient else _Role.GROUP
        is_patient = self.children_share_component or self.children_are_counters or self.parents_have_scans
        return _Role.PATIENT if is_patient else _Role.UNKNOWN

    def _classify_years(self) -> _Role | None:
        """Classify `2024/x`. In `2023_001` and `2024_001`, the year may be part of the patient number."""
        are_years = all(head.is_year for head in self.heads)
        if not are_years or self.children_are_counters or not (self.children_recur or self.max_fan_out > 1):
            return None
        may_be_prefix = self.children_share_component and self.children_recur and self.children_are_serial
        return _Role.UNKNOWN if may_be_prefix else _Role.GROUP

    def _classify_by_fan_out(self) -> _Role | None:
        """Classify a few heads that each have many children."""
        if self.fan_out < max(MIN_GROUP_SIZE, 2 * self.head_count):
            return None
        if not (self.children_are_counters and self.children_recur):
            return _Role.GROUP
        return _Role.PATIENT if self.children_follow_jaw or self.heads_are_cases else _Role.UNKNOWN

    def _classify_counters(self) -> _Role | None:
        """Classify `ann/1` and `ann/2`."""
        may_be_patients = self.heads_outnumber_children or self.heads_are_identifiers or self.parents_have_scans
        return _Role.PATIENT if self.children_are_counters and may_be_patients else None

    def _classify_recurring_children(self) -> _Role:
        """Visits and formats come from a small vocabulary; patients who recur across batches do not."""
        if self.child_count <= max(2 * self.max_fan_out, self.head_count / MIN_AXIS_RATIO):
            is_grid = self.fan_out >= 0.8 * self.child_count or self.head_count >= 4 * self.child_count
            has_patient_numbers = self.heads_are_identifiers and not self.children_are_serial
            if is_grid and (self.heads_outnumber_children or has_patient_numbers):
                return _Role.PATIENT
            may_be_patients = self.children_are_identifiers or self.child_count >= MIN_AXIS_RATIO * self.head_count
            if may_be_patients and not (self.heads_are_serial or self.children_are_counters):
                return _Role.GROUP
        return _Role.PATIENT if self.heads_are_cases and not self.children_are_serial else _Role.UNKNOWN

    def _classify_unique_children(self) -> _Role:
        if self.max_fan_out == 1 or self.heads_are_cases or self.parents_have_scans:
            return _Role.PATIENT
        are_words = all(name.kind is FieldKind.ALPHABETIC for name in self.children)
        if are_words and self.fan_out >= self.head_count and not self.heads_are_serial:
            return _Role.UNKNOWN if self.may_be_single_patient else _Role.GROUP  # visit words would recur
        has_many_parents = len(self.parents) >= 4 * self.fan_out and self.max_fan_out <= MAX_VISIT_COUNT
        return _Role.PATIENT if has_many_parents and not self.children_are_cases else _Role.UNKNOWN


def _describe_ambiguities(children: Children) -> dict[Field, str]:
    """Return one cause for all the heads in `children`, or none if their role does not change the grouping."""
    parents: dict[Field, list[str]] = defaultdict(list)
    for head, names in children.items():
        for name in names:
            parents[name].append(head.text)
    causes = [
        f"{first!r} and {second!r} after {head.text!r} may be two patients, or two scans of patient {head.text!r}"
        for head, names in children.items()
        if len(names) > 1
        for first, second in [sorted(name.text for name in names)[:2]]
    ] or [
        f"{name.text!r} occurs after both {min(heads)!r} and {max(heads)!r}, which may be two patients or two of "
        f"the scans of patient {name.text!r}"
        for name, heads in parents.items()
        if len(heads) > 1
    ]
    return dict.fromkeys(children, min(causes)) if causes else {}


def _is_majority(flags: Iterable[bool]) -> bool:
    counts = Counter(flags)
    return counts[True] > counts[False]
