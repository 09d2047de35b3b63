"""Closed curves. Lengths are in millimetres."""

import numpy as np
from jaxtyping import Float
from scipy.ndimage import gaussian_filter1d

from dentaljax.geometry.patches import compute_segment_lengths
from dentaljax.scans.pose import Points

SMOOTHING_SAMPLE_COUNT = 1024


def compute_loop_parameters(points: Points) -> Float[np.ndarray, " points"]:
    """Return each point's arc length, as a fraction of the length of the closed curve."""
    lengths = compute_segment_lengths(points) + 1e-9
    return (lengths.cumsum() - lengths) / lengths.sum()


def smooth_loop(points: Points, sigma: float, parameters: Float[np.ndarray, " samples"] | None = None) -> Points:
    """Return the closed curve under a Gaussian filter of `sigma`, at `parameters`; by default, those of `points`."""
    source, uniform = compute_loop_parameters(points), np.arange(SMOOTHING_SAMPLE_COUNT) / SMOOTHING_SAMPLE_COUNT
    fraction = min(sigma / (compute_segment_lengths(points).sum() + 1e-9), 0.1)  # a short loop must not collapse
    resampled = [np.interp(uniform, source, values, period=1) for values in points.T]
    smoothed = gaussian_filter1d(resampled, fraction * SMOOTHING_SAMPLE_COUNT, mode="wrap")
    target = source if parameters is None else parameters
    return np.column_stack([np.interp(target, uniform, values, period=1) for values in smoothed])
