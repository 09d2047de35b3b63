"""The JSON objects of a case, and of a jaw's landmarks in the 3DTeethLand format."""

from typing import Any

import numpy as np

from dentaljax.analysis.case import CaseAnalysis
from dentaljax.analysis.jaw import JawAnalysis
from dentaljax.analysis.tooth import ToothAnalysis
from dentaljax.evaluation.landmarks import LANDMARK_CLASSES
from dentaljax.io.names import escape_control_characters
from dentaljax.segmentation.crown_axes import get_crown_type

TOOTH_VALUE_KEYS = ("mesiodistal_width_mm", "buccolingual_width_mm", "crown_height_mm", "tip_degrees", "torque_degrees")
KEYPOINT_CLASSES = dict(zip(("mesial", "distal", "cusps", "inner", "outer", "facial"), LANDMARK_CLASSES, strict=True))
DECIMAL_COUNT = 3


def encode_case(case: CaseAnalysis) -> dict[str, Any]:
    return {
        "status": case.status,
        "review": [escape_control_characters(reason) for reason in case.review],
        "warnings": list(case.warnings),
        "in_occlusion": case.is_in_occlusion,
        "measurements": {
            key: round(value, DECIMAL_COUNT) if isinstance(value, float) else value
            for key, value in case.measurements.items()
        },
        "unavailable": case.unavailable,
        "jaws": {name: _encode_jaw(jaw) for name, jaw in case.jaws.items()},
        "teeth": [_encode_tooth(tooth, jaw) for jaw in case.jaws.values() for tooth in jaw.teeth.values()],
    }


def encode_keypoints(jaws: list[JawAnalysis], scan_name: str) -> dict[str, Any]:
    """Return the content of the `__kpt.json` file of one scan. 3DTeethLand marks no cusp on a canine."""
    objects = [
        {"class": KEYPOINT_CLASSES[name], "coord": point, "score": tooth.confidence, "instance_id": tooth.fdi}
        for jaw in jaws
        for tooth in jaw.segmentation.teeth
        if tooth.fdi in jaw.teeth
        for name, points in jaw.teeth[tooth.fdi].landmarks.to_dict().items()
        if name in KEYPOINT_CLASSES and (name != "cusps" or get_crown_type(tooth.fdi) > 3)
        for point in _encode_points(points.reshape(-1, 3), jaw)
    ]
    return {
        "version": "1.1",
        "description": "landmarks",
        "key": scan_name,
        "objects": [{"key": f"uuid_{index}"} | keypoint for index, keypoint in enumerate(objects)],
    }


def _encode_jaw(jaw: JawAnalysis) -> dict[str, Any]:
    to_scan = np.linalg.inv(jaw.pose)
    return {
        "units": jaw.segmentation.units,
        "labels": "verified" if jaw.segmentation.is_verified else "predicted",
        "pose": jaw.pose.tolist(),
        "occlusal_plane": {
            "point": _encode_points(to_scan[:3, 3], jaw),
            "normal": (to_scan[:3, 2] * jaw.surface.scale).tolist(),
        },
        "arch_curve": _encode_points(jaw.arch_curve, jaw),
    }


def _encode_tooth(tooth: ToothAnalysis, jaw: JawAnalysis) -> dict[str, Any]:
    return {
        "fdi": tooth.fdi,
        "jaw": jaw.jaw,
        **{key: round(getattr(tooth, key), DECIMAL_COUNT) for key in TOOTH_VALUE_KEYS},
        "frame": tooth.frame.tolist(),
        "landmarks": {name: _encode_points(points, jaw) for name, points in tooth.landmarks.to_dict().items()},
        "gingival_margin": _encode_points(tooth.gingival_margin, jaw),
    }


def _encode_points(points: np.ndarray, jaw: JawAnalysis) -> list[Any]:
    """Round to at most 0.1 µm, whatever the scan's units."""
    return points.round(4 + int(np.ceil(np.log10(jaw.surface.scale) - 1e-6))).tolist()
