"""The in-memory list of the directory's scans and cases, and the status of each."""

import threading
import uuid
from collections import Counter
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any

import numpy as np

from dentaljax.errors import UserError
from dentaljax.inference.batch import infer_patient_ids
from dentaljax.io.cases import CaseInput, group_cases
from dentaljax.io.input_paths import ScanInput, find_contained_inputs
from dentaljax.io.names import escape_control_characters
from dentaljax.io.output_files import get_output_path
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.server.directory import FileSignature, ServedDirectory, make_identifier, read_signature
from dentaljax.server.drafts import list_scans_with_drafts
from dentaljax.server.errors import RequestError
from dentaljax.server.label_summary import read_label_summary
from dentaljax.server.schemas import CaseSummary, ScanSummary

STATUS_ORDER = ("review", "no teeth found", "failed", "ok", "segmenting", "queued", "accepted")
MAX_OCCLUSION_OFFSET_MM = 15
MIN_OCCLUSION_COSINE = 0.85


@dataclass(eq=False)
class IndexedScan:
    id: str
    input: ScanInput
    label_candidates: list[Path] = field(default_factory=list)  # in order of precedence
    signatures: tuple[FileSignature, FileSignature] = (None, None)  # of the scan and the label file
    label_path: Path | None = None
    stored_fields: dict[str, Any] = field(default_factory=dict)  # `pose`, and those of `ScanSummary`
    needs_segmentation: bool = False
    is_segmenting: bool = False
    has_draft: bool = False

    @property
    def status(self) -> str:
        if self.is_segmenting:
            return "segmenting"
        return "queued" if self.needs_segmentation else self.stored_fields["status"]

    def summarise(self) -> ScanSummary:
        fields: dict[str, Any] = self.stored_fields | {"status": self.status}
        return ScanSummary(
            id=self.id,
            name=escape_control_characters(self.input.name.as_posix()),
            has_draft=self.has_draft,
            revision=make_identifier(self.signatures),
            **fields,
        )


@dataclass(frozen=True)
class IndexedCase:
    id: str
    name: Path
    scans: tuple[IndexedScan, ...]
    parts: tuple["IndexedCase", ...] = ()  # one per scan, if the names leave it open whether they are one case

    @property
    def is_one_case(self) -> bool:
        """Whether the names show it, or the stored poses put the scans' crowns against each other."""
        if not self.parts:
            return True
        first, second = (scan.stored_fields.get("pose") for scan in self.scans)
        if not (first and second):
            return False
        relative_pose = np.array(first) @ np.linalg.inv(second)
        is_opposed = min(-relative_pose[2, 2], relative_pose[1, 1]) > MIN_OCCLUSION_COSINE
        return bool(is_opposed and np.linalg.norm(relative_pose[:3, 3]) < MAX_OCCLUSION_OFFSET_MM)

    def summarise(self) -> CaseSummary:
        name = escape_control_characters(self.name.as_posix())
        return CaseSummary(id=self.id, name=name, scans=[scan.summarise() for scan in self.scans])


class ScanIndex:
    """Readers take no lock: the dictionaries are replaced, never modified."""

    def __init__(self, directory: ServedDirectory) -> None:
        self.directory = directory
        self.scans: dict[str, IndexedScan] = {}
        self._groups: list[IndexedCase] = []
        self._cases: dict[str, IndexedCase] = {}
        self.patient_ids: dict[ScanInput, str] = {}
        self.instance_id = uuid.uuid4()
        self.revision = 0  # incremented by each change to a summary
        self.work_available = threading.Event()
        self._refresh_lock, self._scan_lock = threading.Lock(), threading.RLock()

    def get_scan(self, scan_id: str) -> IndexedScan:
        if scan := self.scans.get(scan_id):
            return scan
        raise RequestError(HTTPStatus.NOT_FOUND, f"no scan has the id {scan_id!r:.40}: it may have been moved")

    def get_case(self, case_id: str) -> IndexedCase:
        if case := self._cases.get(case_id):
            return case
        raise RequestError(HTTPStatus.NOT_FOUND, f"no case has the id {case_id!r:.40}: it may have been moved")

    def list_cases(self) -> list[IndexedCase]:
        return [case for group in self._groups for case in ([group] if group.is_one_case else group.parts)]

    def summarise_cases(self) -> list[CaseSummary]:
        def get_priority(case: CaseSummary) -> tuple[int, float]:
            ranks = [-1 if scan.has_draft else STATUS_ORDER.index(scan.status) for scan in case.scans]
            return min(ranks), min(scan.lowest_confidence or 1 if scan.status == "review" else 1 for scan in case.scans)

        return sorted((case.summarise() for case in self.list_cases()), key=get_priority)

    def refresh(self) -> None:
        """Find added, removed and changed files. Only changed label files are read."""
        with self._refresh_lock:
            inputs = find_contained_inputs(self.directory.root)
            if inputs != [scan.input for scan in self.scans.values()]:
                self._replace_inputs(inputs)
            for scan in self.scans.values():
                self.refresh_scan(scan)
            with self._scan_lock:
                draft_ids = list_scans_with_drafts(self.directory)
                for scan in self.scans.values():
                    self.update_scan(scan, has_draft=scan.id in draft_ids)

    def refresh_scan(self, scan: IndexedScan) -> None:
        with self._scan_lock:
            label_path = next(filter(Path.exists, scan.label_candidates), None)
            signatures = read_signature(scan.input.path), read_signature(label_path) if label_path else None
            if scan.stored_fields and signatures == scan.signatures:
                return
            fields = self._read_stored_fields(label_path) if label_path else {"status": "queued"}
            is_scan_changed = bool(scan.stored_fields) and signatures[0] != scan.signatures[0]
            # Accepted labels are checked against the changed scan when they are next read.
            needs_segmentation = not label_path or (is_scan_changed and fields["status"] != "accepted")
            self.update_scan(
                scan,
                label_path=label_path,
                signatures=signatures,
                stored_fields=fields,
                needs_segmentation=needs_segmentation,
            )

    def update_scan(self, scan: IndexedScan, **changes: Any) -> None:
        with self._scan_lock:
            if any(getattr(scan, name) != value for name, value in changes.items()):
                vars(scan).update(changes)
                self.revision += 1
            if scan.needs_segmentation:
                self.work_available.set()

    def _read_stored_fields(self, label_path: Path) -> dict[str, Any]:
        try:
            return read_label_summary(self.directory.check_inside(label_path), self.directory.read_schema())
        except (UserError, OSError) as error:
            return {"status": "failed", "reasons": [self.directory.describe_error(error)]}

    def _replace_inputs(self, inputs: list[ScanInput]) -> None:
        previous, scans = {scan.input: scan for scan in self.scans.values()}, {}
        stem_counts = Counter(remove_scan_suffix(source.name) for source in inputs)
        for source in inputs:
            if source not in previous:
                stem = remove_scan_suffix(source.name)
                # Which of `a.stl` and `a.obj` owns `a.json` is decided by their hashes, when they are segmented.
                bases = [source.name, stem] if stem_counts[stem] == 1 else [source.name]
                candidates = [get_output_path(self.directory.root / base, "json") for base in bases]
                previous[source] = IndexedScan(make_identifier(source.name.as_posix()), source, candidates)
                self.refresh_scan(previous[source])
            scans[source] = previous[source]
        groups = group_cases(inputs)
        grouped_inputs = {source for group in groups for source in group.scans}
        groups += CaseInput(Path(), tuple(source for source in inputs if source not in grouped_inputs)).split()
        cases = [_make_case(group, scans) for group in groups]
        self.patient_ids = infer_patient_ids(inputs)
        with self._scan_lock:
            self.scans, self._groups = {scan.id: scan for scan in scans.values()}, cases
            self._cases = {case.id: case for group in cases for case in (group, *group.parts)}
            self.revision += 1
        self.work_available.set()


def _make_case(case: CaseInput, scans: dict[ScanInput, IndexedScan]) -> IndexedCase:
    members = tuple(scans[source] for source in case.scans)
    parts = () if case.is_certain else tuple(_make_case(part, scans) for part in case.split())
    return IndexedCase(make_identifier([scan.id for scan in members]), case.name, members, parts)
