"""Stub segmentations, for tests that need no network."""

import numpy as np
from scan_files import compute_arch_fdi

from dentaljax.geometry.mesh import Mesh
from dentaljax.io.read import read_scan
from dentaljax.segmentation.result import Segmentation, Tooth
from dentaljax.teeth import FDI_BY_UNIVERSAL, infer_jaw


def make_segmentation(mesh, fdi, pose=None, review=()):
    teeth = [
        Tooth(number, 0.9, tuple(centres.mean(0).tolist()), float(np.ptp(centres[:, 0])), len(centres))
        for number in FDI_BY_UNIVERSAL[1:]
        if len(centres := mesh.centres[fdi == number])
    ]
    return Segmentation(mesh, infer_jaw(fdi), fdi, tuple(teeth), np.eye(4) if pose is None else pose, review=review)


def segment_ridge(scan, model=None, jaw=None):
    """Return two teeth on a `make_arch_mesh`, with FDI numbers that are also Universal numbers; none if it is flat."""
    mesh = scan if isinstance(scan, Mesh) else read_scan(scan)
    return make_segmentation(mesh, compute_arch_fdi(mesh.centres, (31, 41) if jaw == "lower" else (21, 22)))
