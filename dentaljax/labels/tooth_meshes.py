"""Converts one mesh per tooth into face labels."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.read import read_scan
from dentaljax.teeth import GINGIVA

SAME_FACE_DISTANCE_MM = 0.002  # covers coordinates that were rounded to three decimals
SURFACE_DISTANCE_MM = 0.2  # covers a tooth that was remeshed or smoothed
MIN_COPIED_FRACTION = 0.1  # of a tooth's faces; the others may be a root or a cap
MIN_CONTACT_FRACTION = 0.1  # of a tooth's area
NEIGHBOUR_COUNT = 8


def join_tooth_meshes(fdi_by_path: Mapping[Path, int]) -> tuple[Mesh, Int[np.ndarray, " faces"]]:
    """Return the meshes as one, and the FDI number of each face."""
    meshes = [read_scan(path) for path in fdi_by_path]
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])], dtype=np.int32)
    faces = np.concatenate([mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=True)])
    fdi = np.repeat(list(fdi_by_path.values()), [len(mesh.faces) for mesh in meshes])
    return Mesh(np.concatenate([mesh.vertices for mesh in meshes]), faces), fdi


def project_tooth_meshes(scan: Mesh, fdi_by_path: Mapping[Path, int]) -> Int[np.ndarray, " faces"]:
    """Return the FDI number of the tooth mesh on which each face of `scan` lies, or `GINGIVA`."""
    centres, areas = scan.centres, scan.areas
    fdi, best_distances = np.full(len(centres), GINGIVA), np.full(len(centres), np.inf)
    for path, number in fdi_by_path.items():
        if number == GINGIVA:
            continue
        tooth = read_scan(path)
        lower, upper = tooth.vertices.min(0) - SURFACE_DISTANCE_MM, tooth.vertices.max(0) + SURFACE_DISTANCE_MM
        nearby = np.flatnonzero(((centres >= lower) & (centres <= upper)).all(1))
        distances = _compute_surface_distances(centres[nearby], tooth)
        contact_fraction = areas[nearby[np.isfinite(distances)]].sum() / max(tooth.areas.sum(), 1e-12)
        require(
            contact_fraction >= MIN_CONTACT_FRACTION,
            f"{path}: {contact_fraction:.0%} of this tooth lies on the scan; expected at least "
            f"{MIN_CONTACT_FRACTION:.0%}: export the teeth in the scan's coordinates",
        )
        is_closer = distances < best_distances[nearby]
        fdi[nearby[is_closer]], best_distances[nearby[is_closer]] = number, distances[is_closer]
    return fdi


def _compute_surface_distances(points: Float[np.ndarray, "points 3"], tooth: Mesh) -> Float[np.ndarray, " points"]:
    """Return the distance from each point to `tooth`, or infinity if the point does not lie on it."""
    ranks: Sequence[int] = range(1, min(NEIGHBOUR_COUNT, len(tooth.faces)) + 1)
    centre_distances, faces = KDTree(tooth.centres).query(points, list(ranks))
    is_copied = centre_distances[:, 0] <= SAME_FACE_DISTANCE_MM
    if is_copied.sum() >= max(MIN_COPIED_FRACTION * len(tooth.faces), 1):  # cut from the scan: the border is exact
        return np.where(is_copied, 0.0, np.inf)

    corners, area_vectors = tooth.corners[faces], tooth.area_vectors[faces]
    squared_areas = np.maximum((area_vectors**2).sum(-1), 1e-20)
    offsets = corners - points[:, None, None]
    heights = np.abs((offsets[:, :, 0] * area_vectors).sum(-1)) / np.sqrt(squared_areas)
    sub_areas = np.cross(offsets, np.roll(offsets, -1, axis=2)) / 2
    barycentric = (sub_areas * area_vectors[:, :, None]).sum(-1) / squared_areas[..., None]
    # The margin closes the gaps between the prisms over adjacent faces of a convex surface.
    is_over_face = (barycentric.min(-1) > -0.1) & (barycentric.sum(-1) > 0.5) & (heights <= SURFACE_DISTANCE_MM)
    return np.where(is_over_face, heights, np.inf).min(1)
