"""One-click selection of a crown."""

import numpy as np
import pytest

from dentaljax.geometry.topology import reverse_winding
from dentaljax.scans.synthetic import generate_jaw
from dentaljax.segmentation.crown_selection import select_crown


@pytest.mark.parametrize("is_inside_out", [False, True])
def test_selection_matches_each_tooth_type_and_takes_no_other_tooth(is_inside_out):
    mesh, fdi = generate_jaw(3, "upper")
    centres = mesh.centres
    for number in range(11, 18):
        faces = np.flatnonzero(fdi == number)
        central_faces = faces[np.linalg.norm(centres[faces, :2] - centres[faces, :2].mean(0), axis=1) < 1]
        seed_face = central_faces[centres[central_faces, 2].argmax()]
        selected = select_crown(reverse_winding(mesh, is_inside_out), np.isin(fdi, (0, number)), seed_face)
        assert set(fdi[selected]) <= {0, number}
        assert len(np.intersect1d(selected, faces)) > 0.85 * len(np.union1d(selected, faces))
