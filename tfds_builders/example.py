"""Converts between a `Record` and the flat dictionary of features that TFDS stores."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.record import RECORD_FACE_COUNT, Record

TEXT_FEATURES = ("scan_id", "patient_id", "jaw", "geometry_hash")
TENSOR_FEATURES: dict[str, tuple[tuple[int | None, ...], type]] = {
    "vertices": ((None, 3), np.float32),
    "faces": ((RECORD_FACE_COUNT, 3), np.int32),
    "labels": ((RECORD_FACE_COUNT,), np.int8),
    "pose": ((4, 4), np.float64),
    "original_labels": ((None,), np.int8),
    "original_to_face": ((None,), np.int32),
}


def encode_record(record: Record) -> dict[str, Any]:
    tensors = {
        "vertices": record.mesh.vertices,
        "faces": record.mesh.faces,
        "labels": record.labels,
        "pose": record.pose,
        "original_labels": record.original_labels,
        "original_to_face": record.original_to_face,
    }
    return {
        **{name: np.asarray(tensors[name], dtype) for name, (_, dtype) in TENSOR_FEATURES.items()},
        "scan_id": record.scan_id,
        "patient_id": record.patient_id,
        "jaw": record.jaw,
        "geometry_hash": record.geometry_hash,
    }


def decode_example(example: Mapping[str, Any]) -> Record:
    return Record(
        mesh=Mesh(example["vertices"], example["faces"]),
        labels=example["labels"],
        jaw=example["jaw"].decode(),
        scan_id=example["scan_id"].decode(),
        patient_id=example["patient_id"].decode(),
        geometry_hash=example["geometry_hash"].decode(),
        pose=example["pose"],
        original_labels=example["original_labels"],
        original_to_face=example["original_to_face"],
    )
