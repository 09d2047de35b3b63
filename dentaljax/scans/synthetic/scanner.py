"""Simulates an intraoral scanner: an irregular boundary and measurement noise."""

import numpy as np
from jaxtyping import Float

from dentaljax.geometry.distance_fields import sample_noise, smooth_max, smooth_min, smoothstep
from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.synthetic.gingiva import AlveolarRidge, PlanarMap
from dentaljax.teeth import Jaw

_NOISE_STD_MM = 0.012


def sample_scan_boundary(
    rng: np.random.Generator, jaw: Jaw, ridge: AlveolarRidge, x: PlanarMap, y: PlanarMap
) -> PlanarMap:
    """Return the minimum scanned height at each map point."""
    boundary_noise = 0.8 * sample_noise(rng, 28, x, y) + 0.3 * sample_noise(rng, 5, x, y)
    depth = np.clip(rng.uniform(5.5, 8.5) + boundary_noise, 4, 9.5) * (1 - 0.25 * ridge.posterior_weight)
    # Distances inside the scan boundary in the occlusal view, in millimetres.
    distal_limit = rng.uniform(8, 12) - ridge.distal_distance - 0.07 * ridge.facial_distance**2
    coverage = smooth_min(distal_limit, 11 - np.abs(ridge.facial_distance), 2)
    if jaw == "upper":
        depth += 20 * smoothstep(ridge.facial_distance, 0, -3)
        terminal_y = y[(ridge.distal_distance < 0) & (np.abs(ridge.facial_distance) < 1)].max()
        palate = smooth_min(terminal_y - rng.uniform(-3, 12) + 0.01 * x**2 - y, 5 - ridge.distal_distance, 3)
        coverage = smooth_max(coverage, np.minimum(palate, -ridge.facial_distance), 3)
    return ridge.crest - depth + 40 * smoothstep(coverage + boundary_noise, 0.5, -0.5)


def add_scanner_noise(rng: np.random.Generator, mesh: Mesh, softness: Float[np.ndarray, " vertices"]) -> Mesh:
    """Return `mesh` centred, with white noise and a smooth deformation that grows with `softness` (0 to 1)."""
    deformation = np.column_stack([sample_noise(rng, 10, *mesh.vertices.T) for _ in range(3)])
    vertices = (
        mesh.vertices + (0.05 + 0.1 * softness[:, None]) * deformation + rng.normal(0, _NOISE_STD_MM, deformation.shape)
    )
    return Mesh((vertices - vertices.mean(0)).astype(np.float32), mesh.faces)
