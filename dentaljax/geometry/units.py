"""Inference of a scan's length unit from its size."""

import numpy as np

from dentaljax.errors import UserError
from dentaljax.geometry.mesh import Mesh

MM_PER_UNIT = {"millimetres": 1.0, "metres": 1000.0, "inches": 25.4, "centimetres": 10.0, "micrometres": 0.001}
SCAN_WIDTH_RANGE_MM = (15, 400)  # from a few teeth to more than a mounted cast
JAW_WIDTH_RANGE_MM = (30, 120)


def measure_width(mesh: Mesh) -> float:
    """Return the extent of `mesh` along its longest principal axis, excluding outliers such as stray fragments."""
    points = Mesh(mesh.vertices, mesh.faces[:: 1 + len(mesh.faces) // 20_000]).corners.reshape(-1, 3).astype(float)
    low, high = np.percentile(points @ np.linalg.eigh(np.cov(points.T)).eigenvectors, (1, 99), axis=0)
    return float((high - low).max())


def find_candidate_units(width: float) -> list[str]:
    if SCAN_WIDTH_RANGE_MM[0] <= width <= SCAN_WIDTH_RANGE_MM[1]:
        return ["millimetres"]
    return [
        name for name, scale in MM_PER_UNIT.items() if JAW_WIDTH_RANGE_MM[0] <= width * scale <= JAW_WIDTH_RANGE_MM[1]
    ]


def infer_units(mesh: Mesh) -> str:
    """Return the unit in which `mesh` has a jaw's width, or "millimetres" if there is not exactly one."""
    candidates = find_candidate_units(measure_width(mesh))
    return candidates[0] if len(candidates) == 1 else "millimetres"


def require_millimetres(mesh: Mesh) -> None:
    width = measure_width(mesh)
    if (candidates := find_candidate_units(width)) != ["millimetres"]:
        hint = f"is it in {' or '.join(candidates)}?" if candidates else "is it a jaw?"
        raise UserError(f"the mesh is {width:.3g} units wide, but scans must be in millimetres: {hint}")
