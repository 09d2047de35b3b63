"""Normalised per-face input features."""

import numpy as np
from jaxtyping import Float

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.pose import find_pose

CROWN_FRAME_UNIT_MM = 15  # gives a jaw's coordinates about the standard deviation of a z-score


def compute_z_scores(
    values: Float[np.ndarray, "*items 3"], sample: Float[np.ndarray, "samples 3"], normalisation: str
) -> Float[np.ndarray, "*items 3"]:
    """Standardise `values` by the mean and standard deviation of `sample`.

    With `normalisation="per_axis"` each axis has its own standard deviation; otherwise the scaling is isotropic.
    """
    variance = sample.var(0, ddof=1, dtype=np.float64)
    standard_deviation = np.sqrt(variance if normalisation == "per_axis" else variance.mean())
    return ((values - sample.mean(0, dtype=np.float64)) / np.maximum(standard_deviation, 1e-8)).astype(np.float32)


def normalise_to_crown_frame(mesh: Mesh) -> Mesh:
    """Return `mesh` in the standard frame, with its origin relative to the incisors, in `CROWN_FRAME_UNIT_MM`.

    Unlike a z-score, the result is independent of the extent of the gingiva.
    """
    aligned = mesh.apply_transform(find_pose(mesh))
    _, depths, heights = aligned.centres.T
    anterior_y, occlusal_z = np.percentile(depths[heights > np.percentile(heights, 60)], 1), np.percentile(heights, 95)
    origin = (0, anterior_y + 20, occlusal_z - 6)  # millimetres: approximately the arch centroid
    return Mesh(((aligned.vertices - origin) / CROWN_FRAME_UNIT_MM).astype(np.float32), mesh.faces)


def compute_face_points(mesh: Mesh, normalisation: str) -> Float[np.ndarray, "faces 3"]:
    if normalisation == "crowns":
        return normalise_to_crown_frame(mesh).centres
    centres = mesh.centres
    return compute_z_scores(centres, centres, normalisation)


def _normalise_vectors(vectors: Float[np.ndarray, "items 3"]) -> Float[np.ndarray, "items 3"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20)


def compute_face_features(mesh: Mesh, normalisation: str, vertex_normals: bool) -> dict[str, np.ndarray]:
    """Return the mesh baselines' 24 features per face, or 15 without `vertex_normals`.

    Corners and normals are z-scored, and centres are scaled to the unit box.
    """
    if normalisation == "crowns":
        mesh = normalise_to_crown_frame(mesh)
    used_indices = np.unique(mesh.faces)
    vertices, face_normals = mesh.vertices[used_indices], _normalise_vectors(mesh.area_vectors)
    normals = compute_z_scores(face_normals, face_normals, normalisation)[:, None]
    if vertex_normals:
        sums = np.zeros(mesh.vertices.shape)
        np.add.at(sums, mesh.faces, _compute_corner_angles(mesh)[..., None] * face_normals[:, None])
        unit_vertex_normals = _normalise_vectors(sums)
        normals = np.concatenate(
            [
                compute_z_scores(unit_vertex_normals[mesh.faces], unit_vertex_normals[used_indices], normalisation),
                normals,
            ],
            1,
        )
    box_points = (mesh.centres - vertices.min(0)) / np.maximum(np.ptp(vertices, axis=0), 1e-8)
    return {
        "corners": mesh.corners
        if normalisation == "crowns"
        else compute_z_scores(mesh.corners, vertices, normalisation),
        "box_points": box_points.astype(np.float32),
        "normals": normals,
    }


def _compute_corner_angles(mesh: Mesh) -> Float[np.ndarray, "faces 3"]:
    corners = mesh.corners
    next_edges, previous_edges = (_normalise_vectors(np.roll(corners, step, 1) - corners) for step in (-1, 1))
    return np.arccos(np.clip((next_edges * previous_edges).sum(-1), -1, 1))
