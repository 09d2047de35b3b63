"""The pose of a scan from its labels."""

import numpy as np
from jaxtyping import Int

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.units import MM_PER_UNIT
from dentaljax.scans.pose import Pose, find_pose
from dentaljax.segmentation.arch import fit_arch
from dentaljax.teeth import FDI_BY_CLASS, GINGIVA, infer_jaw


def fit_labelled_pose(scan: Mesh, fdi: Int[np.ndarray, " faces"] | None, units: str) -> Pose:
    """Return the transform from `units` to the standard frame: from the teeth in `fdi`, or else from the shape."""
    scaling = np.diag([*[MM_PER_UNIT[units]] * 3, 1.0])
    mesh = scan.apply_transform(scaling)
    if fdi is None or not (jaw := infer_jaw(fdi)):
        return find_pose(mesh) @ scaling
    crowns = {
        index: Mesh(mesh.vertices, faces)
        for index, number in enumerate(FDI_BY_CLASS[jaw][1:], 1)
        if len(faces := mesh.faces[fdi == number])
    }
    centres = np.array([np.average(crown.centres, 0, crown.areas + 1e-20) for crown in crowns.values()])
    occlusal_direction = np.sum([crown.area_vectors.sum(0) for crown in crowns.values()], axis=0)
    return fit_arch(centres, np.array(list(crowns)), np.ones(len(crowns)), occlusal_direction) @ scaling


def correct_pose_side(scan: Mesh, fdi: Int[np.ndarray, " faces"], pose: Pose, units: str) -> Pose:
    """Return `pose`, or a new one if a partial arch has been renumbered as the other side."""
    quadrants, x = (fdi // 10 - 1) % 4, scan.vertices[scan.faces[:, 0]] @ pose[0, :3] + pose[0, 3]
    expected_signs = np.where(quadrants % 2, -1, 1)  # quadrants 1 and 3 are at +x
    if (expected_signs * x)[fdi > GINGIVA].sum() >= 0:
        return pose
    fitted = fit_labelled_pose(scan, fdi, units)
    # A whole arch fits its mirrored numbers only upside down.
    return fitted if fitted[2, :3] @ pose[2, :3] > 0 else pose
