"""Converts a jaw's open surface to a signed distance field on a voxel grid."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import map_coordinates

from dentaljax.scans.braces.samples import SurfaceSamples

VOXEL_SIZE_MM = 0.32  # the largest size that resolves the thinnest archwire
TRUNCATION_DISTANCE_MM = 2 * VOXEL_SIZE_MM  # distances are valid only within this band around a surface

Points = Float[np.ndarray, "*points 3"]
GridValues = Float[np.ndarray, "x y z"]


@dataclass(frozen=True, eq=False)
class VoxelGrid:
    origin: Float[np.ndarray, " 3"]
    shape: tuple[int, ...]

    @classmethod
    def from_points(cls, *clouds: Float[np.ndarray, "points 3"]) -> "VoxelGrid":
        coordinates = np.ascontiguousarray(np.concatenate(clouds).T)
        low, high = coordinates.min(1) - 3 * VOXEL_SIZE_MM, coordinates.max(1) + 3 * VOXEL_SIZE_MM
        return cls(low.astype(np.float32), tuple(np.ceil((high - low) / VOXEL_SIZE_MM).astype(int) + 1))

    def get_block(self, bounds: Float[np.ndarray, "2 3"]) -> tuple[tuple[slice, ...], Float[np.ndarray, "i j k 3"]]:
        """Return the index and the positions of the grid nodes within `bounds`."""
        corners = np.clip(np.ceil((bounds - self.origin) / VOXEL_SIZE_MM).astype(int), 0, self.shape)
        index = tuple(slice(*limits) for limits in corners.T)
        return index, np.moveaxis(np.mgrid[index].astype(np.float32), 0, -1) * VOXEL_SIZE_MM + self.origin

    def interpolate(self, values: GridValues, points: Points) -> Float[np.ndarray, "*points"]:
        return map_coordinates(
            values, np.moveaxis((points - self.origin) / VOXEL_SIZE_MM, -1, 0), order=1, mode="nearest"
        )


def compute_jaw_distance_field(samples: SurfaceSamples, grid: VoxelGrid) -> tuple[GridValues, GridValues]:
    """Return the signed distance to the jaw, and the coverage (sample density): about 0.6 on the scan, 0 off it.

    The distance is a weighted mean of the distances to nearby samples' tangent planes (implicit moving least squares).
    The solid has vertical walls below the scan boundary, which the coverage distinguishes from the scan.
    """
    position = np.ascontiguousarray((samples.points - grid.origin).T) / VOXEL_SIZE_MM
    nearest = np.rint(position)
    steps = np.arange(-1, 2)
    offsets = (nearest - position)[:, None] + steps[:, None].astype(np.float32)  # axis, step, sample
    splines = np.where(steps[:, None] == 0, 0.75 - offsets**2, (1.5 - np.abs(offsets)) ** 2 / 2)
    splines[0] *= samples.areas / VOXEL_SIZE_MM**2
    heights = offsets * (samples.normals.T[:, None] * VOXEL_SIZE_MM)

    field, coverage = np.zeros((2, np.prod(grid.shape)), np.float32)
    centres = np.ravel_multi_index(tuple(nearest.astype(int)), grid.shape)
    for i, j, k in np.ndindex(3, 3, 3):
        nodes = centres + ((i - 1) * grid.shape[1] + j - 1) * grid.shape[2] + k - 1
        weights = splines[0, i] * splines[1, j] * splines[2, k]
        np.add.at(coverage, nodes, weights)
        np.add.at(field, nodes, weights * (heights[0, i] + heights[1, j] + heights[2, k]))

    known_indices = np.flatnonzero(coverage > 0)
    distances = field[known_indices] / coverage[known_indices]
    field = _propagate_signs_downwards(known_indices, distances, grid.shape)
    field[known_indices] = distances
    return field.reshape(grid.shape), coverage.reshape(grid.shape)


def _propagate_signs_downwards(
    known_indices: Int[np.ndarray, " known"], distances: Float[np.ndarray, " known"], shape: tuple[int, ...]
) -> Float[np.ndarray, " nodes"]:
    """Return a field with the sign of the next known node above each node. Crowns must point to +z."""
    signs = np.zeros(shape, np.int8)
    signs[..., -1] = 1
    signs.reshape(-1)[known_indices] = np.where(distances < 0, -1, 1)
    signed_indices = np.flatnonzero(signs)
    return np.repeat(
        signs.reshape(-1)[signed_indices] * np.float32(TRUNCATION_DISTANCE_MM), np.diff(signed_indices, prepend=-1)
    )
