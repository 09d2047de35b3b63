"""Per-face and per-scan features of a scan in any pose."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan_arguments import ScanSource, load_scan, prefix_errors_with_path
from dentaljax.scans.pose import Pose
from dentaljax.scans.prepare import prepare_record
from dentaljax.segmentation.scan import align_scan

if TYPE_CHECKING:
    from dentaljax.inference.jax_predictor import JaxPredictor

INTERPOLATION_CHUNK_FACE_COUNT = 2**14

Positions = Float[np.ndarray, "rows 3"]
Features = Float[np.ndarray, "rows width"]


@dataclass(frozen=True, eq=False)
class Embedding:
    """A backbone's features for one scan. The columns of its resolutions are concatenated, fine to coarse."""

    scan: Mesh = field(repr=False)
    pose: Pose = field(repr=False)  # from the file's coordinates and units to the standard frame
    _levels: list[tuple[Positions, Features]] = field(repr=False)

    @cached_property
    def scan_features(self) -> Float[np.ndarray, " width"]:
        """The mean over the network's tokens or faces."""
        return np.concatenate([features.mean(0, np.float64) for _, features in self._levels]).astype(np.float32)

    @cached_property
    def face_features(self) -> Float[np.ndarray, "faces width"]:
        """Row i belongs to face i of `scan`. The array is computed on first access, since it can be large."""
        centres = self.scan.apply_transform(self.pose).centres
        result = np.empty((len(centres), len(self.scan_features)), np.float32)
        trees = [(KDTree(positions), features) for positions, features in self._levels]
        for start in range(0, len(centres), INTERPOLATION_CHUNK_FACE_COUNT):
            rows = slice(start, start + INTERPOLATION_CHUNK_FACE_COUNT)
            np.concatenate(
                [_interpolate_features(tree, features, centres[rows]) for tree, features in trees], 1, result[rows]
            )
        return result


def embed(scan: ScanSource, model: "JaxPredictor | str | Path | None" = None) -> Embedding:
    """Return the features of `scan`, a mesh or mesh file in any pose.

    `model` is a loaded network, a workdir, a stage's directory or an exported file; by default, the shipped weights.
    """
    import jax

    from dentaljax.inference.jax_predictor import load, resolve_predictor
    from dentaljax.models.features import extract_feature_levels

    predictor, mesh = resolve_predictor(model), load_scan(scan)
    with prefix_errors_with_path(scan):
        aligned, pose = align_scan(mesh, load())
        record = prepare_record(aligned, pose=np.eye(4))  # shuffles the faces, as in training
    info, inputs = predictor.info, predictor.prepare_inputs(record.mesh)
    levels = extract_feature_levels(info.method, info.stage, len(info.classes), predictor.variables, inputs.arrays)
    require(
        levels, f"{info.method.title} has no per-face output of a submodule named backbone: define extract_features"
    )
    centres = inputs.mesh.centres
    return Embedding(mesh, pose, [(centres[members].mean(1), features) for members, features in jax.device_get(levels)])


def _interpolate_features(tree: KDTree, features: Features, queries: Positions) -> Features:
    """The host equivalent of `ops.interpolate_features`, whose search is brute force and compiled for each shape."""
    distances, indices = tree.query(queries, range(1, min(3, tree.n) + 1))
    weights = (1 / (distances**2 + 1e-8)).astype(np.float32)
    weights /= weights.sum(1, keepdims=True)
    row_starts = np.arange(len(queries) + 1) * indices.shape[1]
    return csr_array((weights.ravel(), indices.ravel(), row_starts), (len(queries), tree.n)) @ features
