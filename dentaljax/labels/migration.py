"""Maps label files from version 0.3.0 and earlier onto scans that are now read with other faces or in another order.

Those versions fanned concave polygons from their first corner, and read GLB files through trimesh, which reorders
the parts and copies shared vertices. A label file's `scan_hash` shows whether it indexes such a mesh.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from jaxtyping import Int

from dentaljax.geometry.hashing import hash_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.triangulation import triangulate_polygons
from dentaljax.io.scan import Polygons, Scan
from dentaljax.labels.conversion import FaceLabels, VertexLabels
from dentaljax.labels.scan_identity import compute_tolerance


@dataclass(frozen=True, eq=False)
class LegacyIndexing:
    """A scan as version 0.3.0 read it, and the index in that `mesh` of each current face and vertex."""

    mesh: Mesh
    face_indices: Int[np.ndarray, " faces"]
    vertex_indices: Int[np.ndarray, " vertices"]

    def migrate_labels(self, labels: FaceLabels) -> FaceLabels:
        """Return `labels`, which index `mesh`, for the current faces and vertices."""
        if vertices := labels.vertices:
            vertices = VertexLabels(vertices.fdi[self.vertex_indices], vertices.instances[self.vertex_indices])
        return replace(labels, fdi=labels.fdi[self.face_indices], vertices=vertices)


def find_legacy_indexing(scan: Mesh, scan_hash: object) -> LegacyIndexing | None:
    """Return the indexing of `scan` in version 0.3.0, if it differs from the current one and has `scan_hash`."""
    if not isinstance(scan, Scan) or not (scan.polygons or scan.glb_path) or scan_hash in (None, hash_mesh(scan)):
        return None
    if scan.polygons:
        return _match_fans(scan, scan.polygons, scan_hash)
    legacy = _read_glb_with_trimesh(scan.glb_path) if scan.glb_path else None
    return _match_parts(scan, legacy) if legacy and hash_mesh(legacy) == scan_hash else None


def _match_fans(scan: Mesh, polygons: Polygons, scan_hash: object) -> LegacyIndexing | None:
    """Map each face of `scan` to the triangle of its polygon's fan that contains its centroid."""
    # No polygon is concave if all vertices coincide, so each is fanned.
    fan_faces, polygon_indices = triangulate_polygons(np.zeros_like(scan.vertices), *polygons)
    legacy = Mesh(scan.vertices, fan_faces)
    if hash_mesh(legacy) != scan_hash:
        return None
    face_indices, corners, centres, normals = np.arange(len(fan_faces)), legacy.corners, scan.centres, scan.area_vectors
    for index in np.flatnonzero((fan_faces != scan.faces).any(axis=1)):
        start, end = np.searchsorted(polygon_indices, polygon_indices[index] + np.arange(2))
        offsets = corners[start:end] - centres[index]
        # All three signed areas are positive only in a triangle that contains the centroid and is not inverted.
        signed_areas = np.cross(offsets, np.roll(offsets, -1, axis=1)) @ normals[index]
        face_indices[index] = start + signed_areas.min(axis=1).argmax()
    return LegacyIndexing(legacy, face_indices, np.arange(len(scan.vertices)))


def _read_glb_with_trimesh(path: Path) -> Mesh | None:
    import trimesh

    try:
        with path.open("rb") as file:
            mesh = trimesh.load_mesh(file, "glb", process=False, skip_materials=True)
    except Exception:  # trimesh has no common exception type; version 0.3.0 rejected such a file
        return None
    return Mesh(np.asarray(mesh.vertices, np.float32), mesh.faces)


def _match_parts(scan: Mesh, legacy: Mesh) -> LegacyIndexing | None:
    """Match the faces of `scan` and `legacy` by centroid. Return None if a face of `scan` is not in `legacy`."""
    from scipy.spatial import KDTree

    distances, face_indices = KDTree(legacy.centres).query(scan.centres)
    if distances.max() > compute_tolerance(scan):
        return None
    # A used vertex maps to a corner of the matching face, because `legacy` may also have unused copies of it.
    vertex_indices = KDTree(legacy.vertices).query(scan.vertices)[1]
    faces = legacy.faces[face_indices]
    for column in scan.faces.T:
        corner_distances = np.linalg.norm(legacy.vertices[faces] - scan.vertices[column, None], axis=2)
        vertex_indices[column] = faces[np.arange(len(faces)), corner_distances.argmin(axis=1)]
    return LegacyIndexing(legacy, face_indices, vertex_indices)
