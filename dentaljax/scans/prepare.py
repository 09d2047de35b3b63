"""Converts a scan of any face count and pose to a `Record`."""

from typing import cast

import numpy as np
from jaxtyping import Float, Int

from dentaljax.errors import UserError
from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh, subdivide_mesh
from dentaljax.geometry.hashing import hash_geometry
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import orient_faces_consistently, reverse_winding
from dentaljax.geometry.units import require_millimetres
from dentaljax.geometry.welding import weld_mesh
from dentaljax.scans.pose import find_pose
from dentaljax.scans.record import RECORD_FACE_COUNT, Record
from dentaljax.teeth import IGNORE_LABEL, Jaw, convert_fdi_to_classes, infer_jaw

VERSION = 3  # increment when the same files give different records, so that datasets are rebuilt


def prepare_record(
    mesh: Mesh,
    *,
    fdi: Int[np.ndarray, " original_faces"] | None = None,
    classes: Int[np.ndarray, " original_faces"] | None = None,
    jaw: str = "",
    pose: Float[np.ndarray, "4 4"] | None = None,
    scan_id: str = "",
    patient_id: str = "",
) -> Record:
    """Return the `Record` of `mesh`. By default `pose` is estimated from the geometry, and `jaw` inferred from `fdi`.

    Pass labels of custom classes as `classes`, instead of `fdi`.
    """
    face_count = len(mesh.faces)
    for name, values in (("fdi", fdi), ("classes", classes)):
        if values is not None and len(values) != face_count:
            raise UserError(f"{name} has {len(values):,} labels; expected one for each of {face_count:,} faces")
    labels, jaw = _convert_labels(fdi, jaw, face_count) if classes is None else (classes.astype(np.int8), jaw)
    welded, kept_indices = weld_scan(mesh)
    resampled, face_to_original, original_to_face = _resample_with_index_maps(welded, kept_indices, mesh)
    aligned, pose = align_mesh(resampled, pose)

    # Shuffled, so that a face's index reveals neither its position nor its class.
    order = np.random.RandomState(0).permutation(RECORD_FACE_COUNT)
    return Record(
        mesh=Mesh(aligned.vertices.astype(np.float32), aligned.faces[order]),
        labels=labels[face_to_original[order]],
        jaw=jaw,
        scan_id=scan_id,
        patient_id=patient_id,
        geometry_hash=hash_geometry(welded),
        pose=np.asarray(pose, np.float64),
        original_labels=labels,
        original_to_face=np.argsort(order).astype(np.int32)[original_to_face],
    )


def _convert_labels(
    fdi: Int[np.ndarray, " faces"] | None, jaw: str, face_count: int
) -> tuple[Int[np.ndarray, " faces"], str]:
    if fdi is None:
        return np.full(face_count, IGNORE_LABEL, np.int8), jaw
    jaw = jaw or infer_jaw(fdi)
    return convert_fdi_to_classes(fdi, cast(Jaw, jaw or "upper")), jaw  # GINGIVA is the same in both jaws


def weld_scan(mesh: Mesh) -> tuple[Mesh, Int[np.ndarray, " kept_faces"]]:
    """Return the welded `mesh` and its faces' original indices. Reject zero area, and units other than millimetres."""
    welded, kept_indices = weld_mesh(mesh)
    if not len(kept_indices):
        raise UserError(f"all {len(mesh.faces):,} faces have zero area; expected at least 1 face with an area")
    require_millimetres(welded)
    return _canonicalise_winding(welded), kept_indices


def align_mesh(mesh: Mesh, pose: Float[np.ndarray, "4 4"] | None = None) -> tuple[Mesh, Float[np.ndarray, "4 4"]]:
    """Return `mesh` in the standard frame with outward winding, and the transform. By default `pose` is estimated."""
    mesh = orient_faces_consistently(mesh)
    pose = find_pose(mesh) if pose is None else pose
    return _orient_faces_outwards(mesh.apply_transform(pose)), pose


def map_to_original_faces(
    values: Int[np.ndarray, " kept"], welded: Mesh, kept_indices: Int[np.ndarray, " kept"], original: Mesh
) -> Int[np.ndarray, " original_faces"]:
    """Map `values` from the faces of `welded` to those of `original`.

    Duplicate and degenerate faces, which welding removes, take the value of the nearest face of `welded`.
    """
    result = np.full(len(original.faces), -1)
    result[kept_indices] = values
    if len(removed_indices := np.flatnonzero(result < 0)):
        result[removed_indices] = values[
            find_nearest_faces(welded, Mesh(original.vertices, original.faces[removed_indices]))
        ]
    return result


def _resample_with_index_maps(
    welded: Mesh, kept_indices: Int[np.ndarray, " welded_faces"], original: Mesh
) -> tuple[Mesh, Int[np.ndarray, " faces"], Int[np.ndarray, " original_faces"]]:
    """Return the mesh with `RECORD_FACE_COUNT` faces, and the face index maps to and from `original`."""
    if len(welded.faces) > RECORD_FACE_COUNT:
        resampled = resample_mesh(welded, RECORD_FACE_COUNT)
        original_to_face = map_to_original_faces(find_nearest_faces(resampled, welded), welded, kept_indices, original)
        return resampled, kept_indices[find_nearest_faces(welded, resampled)], original_to_face
    resampled, parents = subdivide_mesh(welded, RECORD_FACE_COUNT)
    original_to_face = find_nearest_faces(resampled, original)  # final only for faces removed by welding
    unique_parents, first_children = np.unique(parents, return_index=True)
    original_to_face[kept_indices[unique_parents]] = first_children
    return resampled, kept_indices[parents], original_to_face


def _canonicalise_winding(mesh: Mesh) -> Mesh:
    """Return `mesh` with a canonical winding order, so that a scan and its reversed copy decimate identically."""
    sample = Mesh(mesh.vertices, mesh.faces[:: 1 + len(mesh.faces) // (2 * RECORD_FACE_COUNT)])
    centres = sample.centres
    volume = np.sum((centres - centres.mean(axis=0)) * sample.area_vectors, dtype=np.float64)
    return reverse_winding(mesh) if volume < 0 else mesh


def _orient_faces_outwards(mesh: Mesh) -> Mesh:
    """Return the aligned `mesh`, wound so that the signed volume under it (or inside it, if closed) is positive."""
    heights = mesh.centres[:, 2]
    return reverse_winding(mesh) if (heights - heights.min()) @ mesh.area_vectors[:, 2] < 0 else mesh
