"""Landmarks that a user has moved, which a label file stores under `landmarks`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dentaljax.analysis.landmarks import Landmarks
from dentaljax.analysis.surface import Crown
from dentaljax.errors import UserError, require

type LandmarkOverrides = Mapping[int, Mapping[str, np.ndarray]]  # by FDI number and landmark name

LANDMARK_NAMES = tuple(field.name for field in fields(Landmarks))
MAX_SURFACE_DISTANCE_MM = 2.0


def parse_landmark_overrides(label_fields: Mapping[str, Any]) -> dict[int, dict[str, np.ndarray]]:
    """Return the points under `landmarks` in the JSON object of a label file."""
    stored = label_fields.get("landmarks", {})
    require(
        isinstance(stored, dict)
        and all(fdi.isdecimal() and isinstance(points, dict) for fdi, points in stored.items()),
        f'`landmarks` must have the form {{"11": {{"mesial": [x, y, z]}}}}, not {stored!r:.60}',
    )
    return {
        int(fdi): {name: _parse_points(fdi, name, value) for name, value in points.items()}
        for fdi, points in stored.items()
    }


def select_valid_overrides(
    overrides: Mapping[str, np.ndarray], crown: Crown, scale: float
) -> tuple[dict[str, np.ndarray], list[str]]:
    """Return the `overrides` that lie on `crown`, multiplied by `scale`, and the names of the others."""
    surface = crown.samples.points + crown.samples.centroid
    valid = {
        name: scale * points
        for name, points in overrides.items()
        if cdist(scale * points.reshape(-1, 3), surface).min(1).max() <= MAX_SURFACE_DISTANCE_MM
    }
    return valid, [name for name in overrides if name not in valid]


def _parse_points(fdi: str, name: str, value: Any) -> np.ndarray:
    require(
        name in LANDMARK_NAMES, f"`landmarks` of tooth {fdi}: expected {', '.join(LANDMARK_NAMES)}, not {name!r:.40}"
    )
    with suppress(TypeError, ValueError, OverflowError):
        points = np.array(value, float)
        if points.ndim == (2 if name == "cusps" else 1) and points.shape[-1] == 3 and np.isfinite(points).all():
            return points
    expected = "a non-empty list of points [x, y, z]" if name == "cusps" else "a point [x, y, z]"
    raise UserError(f"`landmarks` of tooth {fdi}: `{name}` must be {expected}, not {value!r:.40}")
