"""The JSON label file of a scan: `labels` for its vertices, `face_labels` for its faces, or both."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from jaxtyping import Int

from dentaljax.errors import UserError, require
from dentaljax.geometry.hashing import hash_integers
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.names import infer_jaw_from_path
from dentaljax.labels.conversion import (
    FaceLabels,
    VertexLabels,
    convert_face_to_vertex_labels,
    convert_vertex_to_face_labels,
    propagate_vertex_corrections,
)
from dentaljax.labels.migration import find_legacy_indexing
from dentaljax.labels.scan_identity import (
    compute_matching_tooth_fraction,
    find_original_indexing,
    matches_face_signature,
)
from dentaljax.labels.schema import (
    CUSTOM_NUMBERING,
    NUMBERING_HINT,
    NUMBERINGS,
    LabelSchema,
    convert_to_fdi,
    infer_universal_jaw,
    parse_integers,
    parse_numbering,
    read_json_object,
)
from dentaljax.teeth import BRACES_CLASSES, FDI_BY_UNIVERSAL, GINGIVA, infer_jaw

Arrays = dict[str, Int[np.ndarray, " labels"]]

ARRAY_KEYS = ("labels", "face_labels")
BRACES_KEY = "face_braces"


class ScanMismatchError(UserError):
    """A label file was written for another mesh, face order or vertex order."""


@dataclass(frozen=True, eq=False)
class LabelFile:
    """A parsed label file. `segment` stores its arrays' hashes under `predicted`, or under `corrected`."""

    path: Path
    fields: dict[str, Any]
    arrays: Arrays
    stored_hashes: dict[str, Any]
    changed_keys: frozenset[str]  # arrays that differ from `stored_hashes`

    @classmethod
    def read(cls, path: Path) -> "LabelFile":
        fields = read_json_object(path)
        accepted = fields.get("accepted", False)
        require(isinstance(accepted, bool), f"{path}: `accepted` must be true or false, not {accepted!r:.40}")
        arrays = {key: parse_integers(fields[key], f"{path}: `{key}`") for key in ARRAY_KEYS if fields.get(key)}
        require(arrays, f"{path}: expected `labels` or `face_labels`, but found neither")
        hashes: dict[str, Any] = next(
            (fields[key] for key in ("corrected", "predicted") if isinstance(fields.get(key), dict)), {}
        )
        changed_keys = frozenset(key for key, values in arrays.items() if hash_integers(values) != hashes.get(key))
        return cls(path, fields, arrays, hashes, changed_keys)

    @property
    def is_corrected(self) -> bool:
        return bool(self.changed_keys or self.fields.get("corrected"))

    @property
    def is_prediction(self) -> bool:
        """Whether the labels are a prediction that has been neither corrected nor accepted."""
        return not self.is_corrected and not self.fields.get("accepted")

    def get_labels(self, mesh: Mesh, schema: LabelSchema | None = None) -> FaceLabels:
        """Return the labels for `mesh`. The file's numbering takes precedence over `schema`'s; the default is FDI."""
        try:
            if legacy := find_legacy_indexing(mesh, self.fields.get("scan_hash")):
                return legacy.migrate_labels(self._convert_labels(legacy.mesh, schema))
            return self._convert_labels(mesh, schema)
        except UserError as error:
            raise type(error)(f"{self.path}: {error}") from None

    def get_braces(self, face_count: int) -> Int[np.ndarray, " faces"]:
        """Return 1 for each face that is part of braces, and 0 for the others."""
        if BRACES_KEY not in self.fields:
            return np.zeros(face_count, np.int64)
        braces = parse_integers(self.fields[BRACES_KEY], f"`{BRACES_KEY}`")
        require(
            len(braces) == face_count and np.isin(braces, (0, 1)).all(),
            f"`{BRACES_KEY}` must be 0 or 1 for each of the scan's {face_count:,} faces",
        )
        return braces

    def _convert_labels(self, mesh: Mesh, schema: LabelSchema | None) -> FaceLabels:
        fields, (original, arrays) = self.fields, self._match_mesh(mesh)
        _check_lengths(arrays, original)
        changed_keys = self.changed_keys.intersection(arrays)
        numbers = _resolve_face_labels(arrays, changed_keys, original)
        if schema and schema.classes == BRACES_CLASSES and BRACES_KEY in fields:
            return FaceLabels(self.get_braces(len(numbers)), self.is_prediction)
        if schema and schema.classes:
            classes = list(schema.classes)
            declared = fields.get("numbering", CUSTOM_NUMBERING), fields.get("classes", classes)
            require(declared == (CUSTOM_NUMBERING, classes), f"expected labels of the classes {', '.join(classes)}")
            return FaceLabels(numbers, self.is_prediction)
        require(fields.get("numbering") != CUSTOM_NUMBERING, "its labels are not teeth: list them in labelling.json")
        declared_numbering = parse_numbering(fields.get("numbering")) or (schema and schema.numbering)
        if not declared_numbering:
            jaw = fields.get("jaw") or infer_jaw_from_path(self.path.absolute())
            _check_numbering_ambiguity(numbers, jaw, "instances" in fields)
        numbering, vertices = declared_numbering or NUMBERINGS["fdi"], None
        if original is mesh and "labels" in (changed_keys or arrays):
            fdi = convert_to_fdi(arrays["labels"], numbering)
            # A prediction's instances are out of date once its labels are corrected.
            vertices = VertexLabels(fdi, fdi if changed_keys and self.stored_hashes else _parse_instances(fields, fdi))
        return FaceLabels(convert_to_fdi(numbers, numbering), self.is_prediction, vertices)

    def _match_mesh(self, mesh: Mesh) -> tuple[Mesh, Arrays]:
        """Return `mesh` in the vertex order that the arrays index, and the arrays that apply to it."""
        if original := find_original_indexing(self.fields, mesh):
            return original, self.arrays
        if not self._matches_face_order(mesh):
            raise ScanMismatchError(
                "its `scan_hash` is of another mesh, pose or face order: restore the scan that was segmented, "
                "or delete `scan_hash` if the order of vertices and faces is unchanged"
            )
        if "face_labels" not in self.arrays or self.changed_keys == {"labels"}:
            raise ScanMismatchError(
                "its `labels` index the vertices of the scan that was segmented, and this scan's vertex order "
                "differs: run `segment` on the original scan to update `face_labels`"
            )
        return mesh, {"face_labels": self.arrays["face_labels"]}

    def _matches_face_order(self, mesh: Mesh) -> bool:
        if "face_signature" in self.fields:
            return matches_face_signature(self.fields, mesh)
        if "face_labels" not in self.arrays:
            return False
        # Files from before `face_signature` are checked by their tooth centres, some of which a correction moves.
        fraction = compute_matching_tooth_fraction(self.fields, mesh, self.arrays["face_labels"])
        return fraction > 0.5 if "face_labels" in self.changed_keys else fraction == 1


def read_label_file(path: Path, mesh: Mesh, schema: LabelSchema | None = None) -> FaceLabels:
    return LabelFile.read(path).get_labels(mesh, schema)


def is_prediction_file(path: Path) -> bool:
    """Return whether `path` is a label file from `segment` that has been neither corrected nor accepted."""
    try:
        return bool(read_scan_hash(path)) and LabelFile.read(path).is_prediction
    except UserError:
        return False


def make_prediction_fields(
    mesh: Mesh, fdi: Int[np.ndarray, " faces"], vertex_labels: Int[np.ndarray, " vertices"] | None = None
) -> dict[str, Any]:
    """Return a prediction's two label arrays, and the hashes that detect a later correction of either."""
    arrays = {
        "labels": convert_face_to_vertex_labels(mesh, fdi) if vertex_labels is None else vertex_labels,
        "face_labels": fdi,
    }
    hashes = {name: hash_integers(values) for name, values in arrays.items()}
    return {"numbering": "fdi", "predicted": hashes} | {name: values.tolist() for name, values in arrays.items()}


def encode_label_file(fields: Mapping[str, Any]) -> bytes:
    """Return JSON with one field per line, so that a person can read and edit the top of the file."""
    lines = [b"%s: %s" % (_encode_value(key), _encode_value(value)) for key, value in fields.items()]
    return b"{\n%s\n}\n" % b",\n".join(lines)


def _encode_value(value: Any) -> bytes:
    try:
        return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
    except orjson.JSONEncodeError:  # a user's own field, with a surrogate escape or an integer over 64 bits
        return json.dumps(value).encode()


def read_scan_hash(path: Path) -> str | None:
    """Return the `scan_hash` field of `path`, even if a manual edit has made the JSON invalid."""
    match = re.search(rb'"scan_hash"\s*:\s*"(\w+)"', path.read_bytes().replace(b"\0", b""))  # also in UTF-16
    return match[1].decode() if match else None


def _check_numbering_ambiguity(numbers: Int[np.ndarray, " faces"], jaw: object, is_challenge_format: bool) -> None:
    """Reject `numbers` that are valid as both FDI and Universal, unless `jaw` or the file format implies FDI."""
    teeth = set(np.unique(numbers[numbers > GINGIVA]).tolist())
    universal_jaw = infer_universal_jaw(teeth)
    if not universal_jaw or not teeth <= set(FDI_BY_UNIVERSAL) or (jaw in ("upper", "lower") and jaw != universal_jaw):
        return
    if jaw == "lower" and infer_jaw(numbers) == "upper":
        raise UserError(f"as FDI numbers, this lower jaw's labels would be upper teeth: {NUMBERING_HINT}")
    require(is_challenge_format, f"{min(teeth)}-{max(teeth)} could be FDI or Universal numbers: {NUMBERING_HINT}")


def _check_lengths(arrays: Arrays, mesh: Mesh) -> None:
    expected = {"labels": (len(mesh.vertices), "vertices"), "face_labels": (len(mesh.faces), "faces")}
    for key, values in arrays.items():
        count, elements = expected[key]
        require(len(values) == count, f"`{key}` has {len(values):,} entries, but the scan has {count:,} {elements}")


def _parse_instances(fields: dict[str, Any], fdi: Int[np.ndarray, " vertices"]) -> Int[np.ndarray, " vertices"]:
    instances = parse_integers(fields["instances"], "`instances`") if fields.get("instances") else fdi
    require(len(instances) == len(fdi), f"`instances` has {len(instances):,} entries, but `labels` has {len(fdi):,}")
    return instances


def _resolve_face_labels(arrays: Arrays, changed_keys: Collection[str], mesh: Mesh) -> Int[np.ndarray, " faces"]:
    if "face_labels" not in arrays:
        return convert_vertex_to_face_labels(mesh, arrays["labels"])
    face_labels = arrays["face_labels"]
    if "labels" not in changed_keys:
        return face_labels
    if "face_labels" not in changed_keys:
        return propagate_vertex_corrections(mesh, face_labels, arrays["labels"])
    # The arrays agree if either can be derived from the other. Otherwise choosing one could lose a correction.
    from_vertices = convert_vertex_to_face_labels(mesh, arrays["labels"])
    if (face_labels == from_vertices).all():
        return face_labels
    # The same renumbering of both arrays can change a border vertex's majority, so any adjacent face may match.
    matching_vertices = mesh.faces[arrays["labels"][mesh.faces] == face_labels[:, None]]
    if np.bincount(matching_vertices, minlength=len(mesh.vertices))[mesh.faces].all():
        return face_labels
    raise UserError(
        f"`labels` and `face_labels` disagree on {(face_labels != from_vertices).sum():,} faces, "
        "and nothing shows which was corrected: delete the one that is out of date"
    )
