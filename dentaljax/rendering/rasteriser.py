"""A NumPy z-buffer rasteriser, which needs no display or OpenGL."""

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy.ndimage import gaussian_filter

from dentaljax.geometry.mesh import Mesh

_SUPERSAMPLING_FACTOR = 2
_FILL_FRACTION = 0.94  # of the image, along the mesh's longer side
_LIGHT_DIRECTION = np.array([-0.36, 0.48, 0.8])
_HALF_VECTOR = (_LIGHT_DIRECTION + np.array([0, 0, 1])) / np.linalg.norm(_LIGHT_DIRECTION + np.array([0, 0, 1]))


def render_mesh(
    mesh: Mesh, colours: Float[np.ndarray, "faces 3"], *, size: int = 480, tilt: float = 0.0
) -> UInt8[np.ndarray, "height width 3"]:
    """Return a square orthographic occlusal view of `mesh`, with +x to the right and the incisors at the bottom.

    `tilt` rotates the camera about the x axis, in radians: pi / 2 gives the frontal view.
    """
    cos, sin = np.cos(tilt), np.sin(tilt)
    camera_mesh = Mesh(mesh.vertices @ np.array([[1, 0, 0], [0, cos, -sin], [0, sin, cos]]), mesh.faces)
    buffer_size = size * _SUPERSAMPLING_FACTOR
    corners = project_to_pixels(camera_mesh.corners, camera_mesh.corners.reshape(-1, 3), buffer_size)
    has_area = np.abs(_compute_doubled_areas(corners)) > 1e-9
    corners, colours = corners[has_area], np.asarray(colours, np.float32)[has_area]

    face, row, column = _rasterise_faces(corners)
    depth = _interpolate_corner_values(corners, corners[..., 2], face, row, column)
    pixel = row * buffer_size + column
    depth_buffer = np.full(buffer_size * buffer_size, -np.inf, np.float32)
    np.maximum.at(depth_buffer, pixel, depth)
    visible = np.flatnonzero(depth == depth_buffer[pixel])
    face, row, column, pixel = face[visible], row[visible], column[visible], pixel[visible]

    diffuse, specular = (
        _interpolate_corner_values(corners, light[has_area], face, row, column)
        for light in _compute_lighting(camera_mesh)
    )
    diffuse *= _compute_ambient_occlusion(depth_buffer.reshape(buffer_size, buffer_size))[
        row // _SUPERSAMPLING_FACTOR, column // _SUPERSAMPLING_FACTOR
    ]
    image = np.ones((3, buffer_size * buffer_size), np.float32)
    for channel, colour in zip(image, colours.T, strict=True):
        channel[pixel] = np.clip(colour[face] * diffuse + specular, 0, 1)
    downsampled = np.dstack([_downsample_channel(channel.reshape(buffer_size, buffer_size)) for channel in image])
    return np.rint(255 * downsampled).astype(np.uint8)


def project_to_pixels(
    points: Float[np.ndarray, "*points 3"], fitted_points: Float[np.ndarray, "fitted_points 3"], size: int
) -> Float[np.ndarray, "*points 3"]:
    """Return column, row and camera-space z in an image fitted to `fitted_points`. Pixel centres are integers."""
    if not len(fitted_points):
        return points
    low, high = fitted_points.min(0), fitted_points.max(0)
    scale = _FILL_FRACTION * size / max(*(high - low)[:2], 1e-12)
    return (points - (low + high) / 2) * (scale, -scale, scale) + (size - 1) / 2


def _compute_doubled_areas(corners: Float[np.ndarray, "faces 3 3"]) -> Float[np.ndarray, " faces"]:
    (x1, x2), (y1, y2), _ = (corners[:, 1:] - corners[:, :1]).T
    return x1 * y2 - x2 * y1


def _rasterise_faces(corners: Float[np.ndarray, "faces 3 3"]) -> tuple[Int[np.ndarray, " fragments"], ...]:
    """Return the face index, row and column of every fragment, by scanline conversion."""
    sorted_corners = np.take_along_axis(corners[..., :2], corners[..., 1:2].argsort(1), 1)
    face, row = _expand_integer_ranges(sorted_corners[:, 0, 1], sorted_corners[:, 2, 1])
    (x0, x1, x2), (y0, y1, y2) = sorted_corners.T[..., face]
    long_edge = x0 + (x2 - x0) * (row - y0) / (y2 - y0)
    x_end, y_end = np.where(row < y1, (x0, y0), (x2, y2))
    short_edge = x1 + (x_end - x1) * (row - y1) / (y_end - y1)
    span, column = _expand_integer_ranges(np.minimum(long_edge, short_edge), np.maximum(long_edge, short_edge))
    return face[span], row[span], column


def _expand_integer_ranges(
    low: Float[np.ndarray, " ranges"], high: Float[np.ndarray, " ranges"]
) -> tuple[Int[np.ndarray, " integers"], Int[np.ndarray, " integers"]]:
    """Return the range index and the value of every integer in each range [`low`, `high`)."""
    first = np.ceil(low).astype(int)
    counts = np.ceil(high).astype(int) - first
    range_indices = np.repeat(np.arange(len(counts)), counts)
    return range_indices, np.arange(len(range_indices)) + (first + counts - counts.cumsum())[range_indices]


def _interpolate_corner_values(
    corners: Float[np.ndarray, "faces 3 3"],
    values: Float[np.ndarray, "faces 3"],
    face: Int[np.ndarray, " fragments"],
    row: Int[np.ndarray, " fragments"],
    column: Int[np.ndarray, " fragments"],
) -> Float[np.ndarray, " fragments"]:
    (x1, x2), (y1, y2), _ = (corners[:, 1:] - corners[:, :1]).T
    delta1, delta2 = (values[:, 1:] - values[:, :1]).T / _compute_doubled_areas(corners)
    column_gradient, row_gradient = delta1 * y2 - delta2 * y1, delta2 * x1 - delta1 * x2
    intercept = values[:, 0] - column_gradient * corners[:, 0, 0] - row_gradient * corners[:, 0, 1]
    return (intercept[face] + column_gradient[face] * column + row_gradient[face] * row).astype(np.float32)


def _compute_lighting(mesh: Mesh) -> tuple[Float[np.ndarray, "faces 3"], Float[np.ndarray, "faces 3"]]:
    """Return the two-sided diffuse and specular intensities at each face corner."""
    normals = (mesh.vertex_normals[mesh.faces] * np.sign(mesh.area_vectors[:, None, 2:])).astype(np.float32)
    diffuse = 0.4 + 0.48 * np.maximum(normals @ _LIGHT_DIRECTION, 0) + 0.16 * normals[..., 2]
    return diffuse, 0.14 * np.maximum(normals @ _HALF_VECTOR, 0) ** 30


def _compute_ambient_occlusion(depth: Float[np.ndarray, "buffer_size buffer_size"]) -> Float[np.ndarray, "size size"]:
    """Return a factor that darkens pixels below the local mean `depth`: fissures, embrasures, gingival margins."""
    depth = depth[::_SUPERSAMPLING_FACTOR, ::_SUPERSAMPLING_FACTOR]
    is_covered = np.isfinite(depth)
    depth = np.where(is_covered, depth, 0)
    radius = len(depth) / 100
    mean_depth = gaussian_filter(depth, radius) / (gaussian_filter(is_covered.astype(np.float32), radius) + 1e-9)
    return 1 - 0.3 * np.tanh(np.maximum(mean_depth - depth, 0) / (_SUPERSAMPLING_FACTOR * radius))


def _downsample_channel(channel: Float[np.ndarray, "buffer_size buffer_size"]) -> Float[np.ndarray, "size size"]:
    step = _SUPERSAMPLING_FACTOR
    return np.mean([channel[row::step, column::step] for row, column in np.ndindex(step, step)], axis=0)
