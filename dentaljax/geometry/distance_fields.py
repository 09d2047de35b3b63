"""Blending functions and noise for signed distance fields."""

import numpy as np
from jaxtyping import Float

Field = Float[np.ndarray, "*points"]


def smooth_min(a: Field | float, b: Field | float, blend: float) -> Field:
    """Return the union of the fields `a` and `b`, filleted where they differ by less than `blend`."""
    return np.minimum(a, b) - np.maximum(blend - np.abs(a - b), 0) ** 2 / (4 * blend)


def smooth_max(a: Field | float, b: Field | float, blend: float) -> Field:
    return -smooth_min(-a, -b, blend)


def lerp(a: Field | float, b: Field | float, weight: Field) -> Field:
    return a + (b - a) * weight


def smoothstep(value: Field, start: float, end: float) -> Field:
    """Return the cubic Hermite interpolation from 0 at `start` to 1 at `end`."""
    fraction = np.clip((value - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def gaussian(value: Field, width: float) -> Field:
    return np.exp(-np.minimum((value / width) ** 2, 30))  # denormal numbers are slow


def sample_noise(rng: np.random.Generator, wavelength: float, *coordinates: Field, wave_count: int = 8) -> Field:
    """Return smooth unit-variance noise at `coordinates`, as a sum of `wave_count` random sinusoids."""
    frequencies = rng.normal(0, 2 * np.pi / wavelength / len(coordinates) ** 0.5, (wave_count, len(coordinates)))
    phases = np.stack(coordinates, -1) @ frequencies.T + rng.uniform(0, 2 * np.pi, wave_count)
    return np.sin(phases.astype(np.float32)).sum(-1) * (2 / wave_count) ** 0.5
