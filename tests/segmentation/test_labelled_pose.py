"""The pose of a scan from its labels."""

import numpy as np
from scipy.spatial.transform import RigidTransform, Rotation

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.segmentation.labelled_pose import correct_pose_side, fit_labelled_pose


def test_pose_is_recovered_and_follows_a_change_of_side():
    mesh, fdi = generate_jaw(3, "upper")
    transform = RigidTransform.from_components((3, 4, 5), Rotation.random(rng=0)).as_matrix()
    scan = mesh.apply_transform(np.diag([0.1, 0.1, 0.1, 1]) @ transform)
    pose = fit_labelled_pose(scan, fdi, "centimetres")
    assert np.allclose((pose @ transform)[:3, :3] / 10, np.eye(3), atol=0.15)

    mirrored = np.where(fdi > 20, fdi - 10, np.where(fdi > 0, fdi + 10, 0))
    assert all(correct_pose_side(scan, labels, pose, "centimetres") is pose for labels in (fdi, mirrored))
    segment = Mesh(scan.vertices, scan.faces[fdi >= 24])
    corrected_pose = correct_pose_side(segment, mirrored[fdi >= 24], pose, "centimetres")
    assert (
        segment.apply_transform(pose).centres[:, 0].max()
        < 0
        < segment.apply_transform(corrected_pose).centres[:, 0].min()
    )
