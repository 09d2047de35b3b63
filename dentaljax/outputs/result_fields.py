"""The mapping between a `Segmentation` and the keys of its JSON file."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from jaxtyping import Int

from dentaljax.io.names import escape_control_characters
from dentaljax.io.output_files import CHECKSUM_PLACEHOLDER
from dentaljax.labels.conversion import convert_face_to_vertex_labels
from dentaljax.labels.label_file import BRACES_KEY, make_prediction_fields
from dentaljax.labels.scan_identity import compute_identity_fields
from dentaljax.labels.schema import CUSTOM_NUMBERING
from dentaljax.segmentation.result import Segmentation
from dentaljax.segmentation.tooth import Tooth

DERIVED_KEYS = frozenset(
    (
        *("seal", "scan_hash", "face_signature", "topology_hash", "jaw", "status", "review", "accepted", "units"),
        *("pose", "classes", "teeth", "numbering", "predicted", "corrected", "labels", "face_labels", "instances"),
    )
)


def build_result_fields(
    result: Segmentation, metadata: Mapping[str, Any], vertex_labels: Int[np.ndarray, " vertices"] | None = None
) -> dict[str, Any]:
    """Return the JSON object of `result`, including `metadata`: `id_patient` and user-defined keys.

    `vertex_labels` defaults to the majority label of each vertex's faces.
    """
    if vertex_labels is None:
        vertex_labels = convert_face_to_vertex_labels(result.scan, result.face_labels)
    label_fields = make_prediction_fields(result.scan, result.face_labels, vertex_labels)
    fields = {
        "seal": CHECKSUM_PLACEHOLDER,
        "accepted": result.accepted,
        **{key: value for key, value in metadata.items() if key != BRACES_KEY},
        "jaw": result.jaw,
        "status": result.status,
        "review": [escape_control_characters(reason) for reason in result.review],
        "units": result.units,
        "pose": result.pose.tolist(),
    }
    if result.classes:
        fields["classes"] = result.classes
    else:
        fields["teeth"] = [_encode_tooth(tooth, instance) for instance, tooth in enumerate(result.teeth, 1)]
    fields |= {
        **compute_identity_fields(result.scan),
        "numbering": CUSTOM_NUMBERING if result.classes else label_fields["numbering"],
        "corrected" if result.is_corrected else "predicted": label_fields["predicted"],
        "labels": label_fields["labels"],
        "face_labels": label_fields["face_labels"],
    }
    if not result.classes:
        instance_by_fdi = np.zeros(256, np.uint8)
        instance_by_fdi[[tooth.fdi for tooth in result.teeth]] = np.arange(1, len(result.teeth) + 1)
        fields["instances"] = instance_by_fdi.take(vertex_labels)
    if BRACES_KEY in metadata:  # with the other long arrays
        fields[BRACES_KEY] = metadata[BRACES_KEY]
    return fields


def format_patient_id(patient_id: str, path: PurePath) -> str:
    """Return the case-folded `patient_id` in the case that `path` has, since the challenge's ids are upper case."""
    spellings = re.findall(re.escape(patient_id), path.as_posix(), re.IGNORECASE)
    return escape_control_characters(spellings[-1] if spellings else patient_id)


def decode_teeth(fields: Mapping[str, Any]) -> tuple[Tooth, ...]:
    """Return the stored teeth, or none if an edit has made them unreadable: they are derived data."""
    try:
        return tuple(map(_decode_tooth, fields["teeth"]))
    except (KeyError, TypeError, ValueError, OverflowError):
        return ()


def _encode_tooth(tooth: Tooth, instance: int) -> dict[str, Any]:
    return {
        "fdi": tooth.fdi,
        "universal": tooth.universal,
        "name": tooth.name,
        "instance": instance,
        "confidence": tooth.confidence,
        "centre": tooth.centre,
        "width": tooth.width,
        "faces": tooth.faces,
    }


def _decode_tooth(stored: Mapping[str, Any]) -> Tooth:
    x, y, z = map(float, stored["centre"])
    return Tooth(
        fdi=int(stored["fdi"]),
        confidence=float(stored["confidence"]),
        centre=(x, y, z),
        width=float(stored["width"]),
        faces=int(stored["faces"]),
    )
