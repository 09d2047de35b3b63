"""Positions an upper and a lower jaw in occlusion, and joins them into one mesh."""

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from dentaljax.geometry.decimation import subdivide_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import concatenate_meshes
from dentaljax.geometry.welding import weld_mesh
from dentaljax.scans.pose import Pose
from dentaljax.scans.variants.labelled_mesh import LabelledMesh, Variant
from dentaljax.teeth import GINGIVA, MIRRORED_CLASS

ANTAGONIST_ROTATION = np.diag([-1.0, 1.0, -1.0])  # 180 degrees about y, which keeps the incisors at -y


def find_opposing_teeth(jaw: LabelledMesh, antagonist: LabelledMesh) -> list[int]:
    """Return the classes of `jaw` whose opposing tooth is in `antagonist`."""
    opposing = {MIRRORED_CLASS[tooth] for tooth in antagonist.teeth}
    return [tooth for tooth in jaw.teeth if tooth in opposing]


def compute_occlusion_pose(jaw: LabelledMesh, antagonist: LabelledMesh, rng: np.random.Generator) -> Pose:
    """Return the rigid transform that puts `antagonist` in occlusion with `jaw`. Several teeth must be opposed."""
    teeth = find_opposing_teeth(jaw, antagonist)
    targets = np.array([jaw.compute_centroid(tooth) for tooth in teeth])
    centres = np.array([antagonist.compute_centroid(MIRRORED_CLASS[tooth]) for tooth in teeth])
    # The last vector pair keeps the crowns facing each other when the teeth are nearly collinear.
    rotation = Rotation.align_vectors(
        np.vstack([targets - targets.mean(0), (0, 0, 10)]),
        np.vstack([(centres - centres.mean(0)) @ ANTAGONIST_ROTATION, (0, 0, 10)]),
    )[0].as_matrix()
    pose = np.eye(4)
    pose[:3, :3] = rotation @ ANTAGONIST_ROTATION
    pose[:3, 3] = targets.mean(0) - pose[:3, :3] @ centres.mean(0) + rng.normal((0, -0.5, 0), (0.5, 1, 0))

    jaw_points = jaw.get_vertices(jaw.classes > GINGIVA)
    antagonist_points = antagonist.mesh.apply_transform(pose).vertices[
        antagonist.get_vertex_mask(antagonist.classes > GINGIVA)
    ]
    distances, nearest = KDTree(jaw_points[:, :2]).query(antagonist_points[:, :2])
    overlapping = distances <= max(0.4, distances.min())
    pose[2, 3] -= np.percentile(
        antagonist_points[overlapping, 2] - jaw_points[nearest[overlapping], 2], rng.uniform(2, 22)
    )
    return pose


def sample_opening_pose(rng: np.random.Generator, centre: Float[np.ndarray, " 3"]) -> Pose:
    """Return a transform that opens the bite about a hinge 80 mm behind `centre`, and lifts the antagonist."""
    hinge, pose = np.add(centre, (0, 80, 0)), np.eye(4)
    pose[:3, :3] = Rotation.from_euler("x", -rng.uniform(0, 0.2)).as_matrix()
    pose[:3, 3] = hinge - pose[:3, :3] @ hinge + (0, 0, rng.uniform(0.5, 8))
    return pose


def join_jaws(first: Variant, second: Variant, weld_distance: float = 0.0) -> Variant:
    """Return one mesh with the faces of `first` and `second`, and their total face count.

    Faces within a nonzero `weld_distance` (mm) of the other jaw are removed, and the resulting boundaries are welded.
    """
    mesh = concatenate_meshes(first.mesh, second.mesh)
    parents = np.arange(len(mesh.faces))
    if weld_distance:
        distances, nearest = KDTree(first.mesh.vertices).query(second.mesh.vertices, distance_upper_bound=weld_distance)
        snapped = np.flatnonzero(np.isfinite(distances))
        vertices, in_contact = mesh.vertices.copy(), np.zeros(len(mesh.vertices), bool)
        vertices[len(first.mesh.vertices) + snapped] = vertices[nearest[snapped]]
        in_contact[len(first.mesh.vertices) + snapped] = in_contact[nearest[snapped]] = True
        parents = np.flatnonzero(~in_contact[mesh.faces].all(1))
        welded, kept_indices = weld_mesh(Mesh(vertices, mesh.faces[parents]))
        mesh, split_parents = subdivide_mesh(welded, len(mesh.faces))
        parents = parents[kept_indices[split_parents]]
    classes, attributes = (
        np.concatenate([first.classes, second.classes]),
        np.vstack([first.attributes, second.attributes]),
    )
    return Variant(mesh, classes[parents], attributes[parents], "both")
