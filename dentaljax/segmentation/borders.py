"""Label transfer from the decimated mesh to the full-resolution mesh, with borders aligned to concave edges."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from dentaljax.geometry.decimation import find_nearest_faces
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import (
    find_border_vertices,
    find_face_neighbours,
    label_regions,
    orient_faces_consistently,
    reverse_winding,
)
from dentaljax.teeth import GINGIVA

DIFFUSION_LENGTH_MM = 0.8  # on a flat surface
CONCAVITY_SCALE_RADIANS = 0.1  # a concave dihedral angle of this size divides the conductance by e
DIFFUSION_ITERATION_COUNT = 48
MIN_REGION_AREA_FRACTION = 0.1  # of the largest region with the same label
MIN_GINGIVA_REGION_AREA_MM2 = 1.0  # absolute, since trimming can disconnect real gingiva, such as a papilla
MAX_TRANSFER_DISTANCE_MM = 1.5  # only a cast base that decimation omitted is farther from the decimated mesh

Probabilities = Float[np.ndarray, "faces classes"]


def remove_small_regions(mesh: Mesh, probabilities: Probabilities) -> Probabilities:
    """Return `probabilities` with each small region's rows replaced by the label distribution along its border."""
    labels, neighbours, areas = probabilities.argmax(1), find_face_neighbours(mesh), mesh.areas
    regions = label_regions(neighbours, labels)
    region_areas, largest_areas = np.bincount(regions, areas)[regions], np.zeros(probabilities.shape[1])
    np.maximum.at(largest_areas, labels, region_areas)
    is_small = region_areas < np.where(
        labels == GINGIVA, MIN_GINGIVA_REGION_AREA_MM2, MIN_REGION_AREA_FRACTION * largest_areas[labels]
    )
    face_indices, edge_indices = np.nonzero(is_small[:, None] & ~is_small[neighbours])
    label_counts = np.zeros((regions.max() + 1, probabilities.shape[1]), np.float32)
    np.add.at(label_counts, (regions[face_indices], labels[neighbours[face_indices, edge_indices]]), 1)
    edge_counts = label_counts.sum(1, keepdims=True)
    return np.where((edge_counts > 0)[regions], (label_counts / np.maximum(edge_counts, 1))[regions], probabilities)


def transfer_labels(coarse: Mesh, probabilities: Probabilities, dense: Mesh) -> Int[np.ndarray, " dense_faces"]:
    """Return the class of each face of `dense`, given `probabilities` on `coarse`.

    Both meshes must be welded and in millimetres, and `coarse` must have outward normals.
    """
    nearest, coarse_labels = find_nearest_faces(coarse, dense), probabilities.argmax(1)
    labels = coarse_labels[nearest]
    border_faces = np.flatnonzero(find_border_vertices(coarse, coarse_labels)[coarse.faces].any(1)[nearest])
    if len(border_faces):
        border_mesh = orient_faces_consistently(Mesh(dense.vertices, dense.faces[border_faces]))
        is_inverted = np.sum(border_mesh.area_vectors * coarse.area_vectors[nearest[border_faces]]) < 0
        border_mesh = reverse_winding(border_mesh, is_inverted)
        labels[border_faces] = _diffuse_probabilities(border_mesh, probabilities[nearest[border_faces]]).argmax(1)
    offsets = dense.centres - coarse.centres.take(nearest, axis=0)
    is_distant = np.einsum("fx,fx->f", offsets, offsets) > MAX_TRANSFER_DISTANCE_MM**2 + 4 * coarse.areas[nearest]
    return np.where(is_distant, GINGIVA, labels)


def _diffuse_probabilities(mesh: Mesh, probabilities: Probabilities) -> Probabilities:
    """Apply Jacobi iterations of a diffusion whose conductance decays with each edge's concave dihedral angle."""
    face_count, neighbours = len(mesh.faces), find_face_neighbours(mesh)
    corners, centres, areas = mesh.corners, mesh.centres, mesh.areas + 1e-12
    normals = mesh.area_vectors / areas[:, None]
    offsets = centres.take(neighbours, axis=0) - centres[:, None]
    distances = np.sqrt(np.einsum("fex,fex->fe", offsets, offsets)) + 1e-6
    concavities = np.einsum("fex,fex->fe", normals[:, None] - normals.take(neighbours, axis=0), offsets) / distances
    edges = np.roll(corners, -1, 1) - corners
    edge_lengths = np.sqrt(np.einsum("fex,fex->fe", edges, edges))
    conductances = edge_lengths / distances * np.exp(-np.maximum(concavities, 0) / CONCAVITY_SCALE_RADIANS)
    conductances = np.where(neighbours == np.arange(face_count)[:, None], 0, DIFFUSION_LENGTH_MM**2 * conductances)

    diagonal = (areas + conductances.sum(1))[:, None]
    weights = (conductances / diagonal).astype(np.float32)
    row_starts = 3 * np.arange(face_count + 1)
    iteration_matrix = sparse.csr_array((weights.ravel(), neighbours.ravel(), row_starts), (face_count, face_count))
    source = (areas[:, None] / diagonal).astype(np.float32) * probabilities
    for _ in range(DIFFUSION_ITERATION_COUNT):
        probabilities = iteration_matrix @ probabilities + source
    return probabilities
