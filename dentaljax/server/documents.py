"""A scan as the editor sees it: its mesh, its label file and its draft."""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from http import HTTPStatus
from pathlib import Path

import numpy as np

from dentaljax.analysis.overrides import parse_landmark_overrides
from dentaljax.errors import UserError, require
from dentaljax.geometry.hashing import hash_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import orient_faces_consistently
from dentaljax.geometry.welding import merge_equal_vertices
from dentaljax.inference.batch import summarise_result
from dentaljax.io.output_files import get_output_path
from dentaljax.io.read import read_scan
from dentaljax.labels.label_file import BRACES_KEY, ScanMismatchError
from dentaljax.labels.schema import NUMBERINGS
from dentaljax.outputs.corrections import SavedResult, read_result, replace_labels, save_corrected_labels
from dentaljax.segmentation.result import Segmentation
from dentaljax.server.background import record_summary_row
from dentaljax.server.directory import SCHEMA_FILE_NAME, FileSignature, make_identifier, read_signature
from dentaljax.server.drafts import Annotations, apply_draft, get_draft_path, write_draft
from dentaljax.server.errors import RequestError
from dentaljax.server.index import IndexedScan, ScanIndex
from dentaljax.server.schemas import Edit
from dentaljax.system.locks import lock_output_directory
from dentaljax.teeth import IGNORE_LABEL

CACHED_SCAN_COUNT = 4  # two cases


class CachedMesh:
    def __init__(self, path: Path, signature: FileSignature) -> None:
        self.scan, self.signature = read_scan(path), signature
        self.hash = hash_mesh(self.scan)

    @cached_property
    def surface(self) -> Mesh:
        """The scan's faces in their own order, connected and consistently wound."""
        return orient_faces_consistently(merge_equal_vertices(self.scan))


@dataclass(frozen=True, eq=False)
class Document:
    mesh: CachedMesh
    label_path: Path
    draft_path: Path
    stored_result: Segmentation
    stored: Annotations
    current: Annotations  # with the draft applied
    version: str

    @property
    def has_draft(self) -> bool:
        return self.current is not self.stored

    @cached_property
    def result(self) -> Segmentation:
        """The segmentation with the draft applied."""
        return replace_labels(self.stored_result, self.current.face_labels)


class DocumentStore:
    def __init__(self, index: ScanIndex, write: Collection[str]) -> None:
        self._index, self._directory, self._write = index, index.directory, write
        self._load_mesh = lru_cache(CACHED_SCAN_COUNT)(CachedMesh)
        self._load_labels = lru_cache(CACHED_SCAN_COUNT)(self._read_labels)

    def load_mesh(self, scan: IndexedScan) -> CachedMesh:
        return self._load_mesh(self._directory.check_inside(scan.input.path), read_signature(scan.input.path))

    def load_document(self, scan: IndexedScan, *, use_cache: bool = True) -> Document:
        """Return the current state on disk. Bulk readers pass `use_cache=False`, to keep the open case in memory."""
        self._index.refresh_scan(scan)
        if not (label_path := scan.label_path):
            reasons = scan.stored_fields.get("reasons", ["it has not been segmented yet"])
            raise RequestError(HTTPStatus.CONFLICT, f"{scan.input.name}: {reasons[0]}")
        self._directory.check_outputs_inside(label_path)
        mesh = self.load_mesh(scan) if use_cache else CachedMesh(self._directory.check_inside(scan.input.path), None)
        paths = label_path, get_output_path(label_path.with_suffix(""), "vtp"), self._directory.root / SCHEMA_FILE_NAME
        signatures = tuple(map(read_signature, paths))
        try:
            result, stored = (self._load_labels if use_cache else self._read_labels)(mesh, label_path, signatures)
        except ScanMismatchError:
            if scan.status != "failed":  # segmenting replaces a stale prediction, and reports stale corrections
                self._index.update_scan(scan, needs_segmentation=True)
            raise
        draft_path = get_draft_path(self._directory, scan.id, mesh.hash)
        current = apply_draft(draft_path, stored)
        digest = hashlib.sha256(current.face_labels.tobytes() + current.face_braces.tobytes()).hexdigest()
        version = make_identifier(mesh.hash, signatures, digest, json.dumps(current.landmarks), current is stored)
        return Document(mesh, label_path, draft_path, result, stored, current, version)

    def apply_edit(self, scan: IndexedScan, edit: Edit) -> None:
        with self._lock_document(scan) as document:
            if edit.scan_hash != document.mesh.hash:
                raise RequestError(HTTPStatus.CONFLICT, f"{scan.input.name} was replaced after this edit was made")
            try:
                edited = _apply_edit(document, edit)
            except UserError as error:  # unlike an unreadable label file, this cannot pass, so the page must not retry
                raise RequestError(HTTPStatus.BAD_REQUEST, str(error)) from None
            write_draft(document.draft_path, document.stored, edited)

    def discard_draft(self, scan: IndexedScan, version: str) -> None:
        with self._lock_document(scan, version) as document:
            document.draft_path.unlink(missing_ok=True)

    def accept_document(self, scan: IndexedScan, version: str) -> SavedResult:
        """Write the state `version` to the label file as accepted, and rebuild the files that derive from it."""
        with self._lock_document(scan, version) as document:
            current, path = document.current, document.label_path
            fields = {"landmarks": current.landmarks or None}
            if current.face_braces.any() or document.stored.face_braces.any():
                fields[BRACES_KEY] = current.face_braces.tolist()
            saved = save_corrected_labels(
                path,
                document.mesh.scan,
                current.face_labels,
                self._write,
                fields=fields,
                schema=self._directory.read_schema(),
            )
            document.draft_path.unlink(missing_ok=True)
        self._index.refresh_scan(scan)
        record_summary_row(self._directory, summarise_result(scan.input, saved, path.relative_to(self._directory.root)))
        return saved

    @contextmanager
    def _lock_document(self, scan: IndexedScan, expected_version: str | None = None) -> Iterator[Document]:
        """Exclude other writers of drafts, including a second server on the same directory."""
        with lock_output_directory(self._directory.get_state_path()):
            document = self.load_document(scan)
            if expected_version not in (None, document.version):
                raise RequestError(
                    HTTPStatus.CONFLICT, f"{scan.input.name} was changed in another tab or on disk: review it again"
                )
            yield document
            self._index.update_scan(scan, has_draft=document.draft_path.exists())

    def _read_labels(self, mesh: CachedMesh, path: Path, _signatures: object) -> tuple[Segmentation, Annotations]:
        result, label_file = read_result(path, mesh.scan, self._directory.read_schema())
        parse_landmark_overrides(label_file.fields)
        braces, landmarks = label_file.get_braces(len(mesh.scan.faces)), label_file.fields.get("landmarks") or {}
        return result, Annotations(result.face_labels.astype(np.int8), braces.astype(np.int8), landmarks)


def _apply_edit(document: Document, edit: Edit) -> Annotations:
    current, classes = document.current, document.stored_result.classes
    labels, braces = current.face_labels.copy(), current.face_braces.copy()
    valid_labels = {IGNORE_LABEL, *(range(len(classes)) if classes else NUMBERINGS["fdi"])}
    for name, values, assignments, valid_values, description in (
        ("face_labels", labels, edit.face_labels, valid_labels, "a class index" if classes else "an FDI number or 0"),
        ("face_braces", braces, edit.face_braces, {0, 1}, "0 or 1"),
    ):
        for assignment in assignments:
            require(assignment.value in valid_values, f"{name}: value must be {description}, not {assignment.value}")
            last_face = max(assignment.faces, default=0)
            require(last_face < len(values), f"{name}: faces must be below {len(values):,}, not {last_face:,}")
            values[assignment.faces] = assignment.value
    moved = edit.model_dump(mode="json", include={"landmarks"})["landmarks"]
    landmarks = {fdi: points for fdi, points in (current.landmarks | moved).items() if points}
    parse_landmark_overrides({"landmarks": landmarks})
    return Annotations(labels, braces, landmarks)
