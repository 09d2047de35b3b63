"""Non-dental shapes, on which a network is trained to detect no teeth."""

import numpy as np
from scipy.spatial.transform import Rotation

from dentaljax.geometry.distance_fields import sample_noise, smooth_min
from dentaljax.geometry.isosurface import extract_isosurface
from dentaljax.geometry.mesh import Mesh


def generate_negative_sample(rng: np.random.Generator, grid_size: int = 44) -> Mesh:
    """Return a random union of rounded boxes, ellipsoids and tori, with optional noise, 25 to 90 mm wide."""
    points = np.stack(np.meshgrid(*[np.linspace(-1, 1, grid_size, dtype=np.float32)] * 3, indexing="ij"), -1)
    solid_count = rng.choice((1, 2, 4, 12))
    field = np.full(points.shape[:3], 9, np.float32)
    for _ in range(solid_count):
        size = rng.uniform(0.3, 0.75, 3) / solid_count**0.4
        local = (points - rng.uniform(-0.5, 0.5, 3) * (solid_count > 1)) @ Rotation.random(rng=rng).as_matrix()
        if rng.random() < 0.2:
            distance = np.hypot(np.hypot(local[..., 0], local[..., 1]) - size[0], local[..., 2]) - 0.06 - size[1] / 4
        else:
            distance = (np.linalg.norm(local / size, rng.choice((2, 2, 3, 12)), axis=-1) - 1) * size.min()
        field = smooth_min(field, distance, 0.05)
    field += rng.choice((0, 0.01, 0.03)) * sample_noise(
        rng, rng.uniform(0.15, 0.6), *np.moveaxis(points, -1, 0), wave_count=16
    )
    mesh = extract_isosurface(np.pad(field, 1, constant_values=0.1).astype(np.float32))
    return Mesh(
        (mesh.vertices * rng.uniform(25, 90) / np.ptp(mesh.vertices, axis=0).max()).astype(np.float32), mesh.faces
    )
