"""Geometry in JAX.

The functions exported here validate their arguments and take one point cloud or a batch. Those in the other modules
require a leading batch axis.
"""

from dentaljax.ops.point_clouds import (
    compute_chamfer_distance,
    find_nearest_neighbours,
    interpolate_features,
    sample_farthest_points,
)

__all__ = ["compute_chamfer_distance", "find_nearest_neighbours", "interpolate_features", "sample_farthest_points"]
