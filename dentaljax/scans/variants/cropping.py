"""Removes regions of a scan."""

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist

from dentaljax.geometry.distance_fields import sample_noise
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.teeth import GINGIVA

MIN_ARCH_TOOTH_COUNT = 6  # to modify a dentition or crop an arch


def trim_gingiva(jaw: LabelledMesh, margin: float) -> LabelledMesh:
    """Remove the gingiva further than `margin` millimetres from the teeth."""
    return jaw.select_faces(jaw.compute_distances(jaw.classes > GINGIVA, 2 * margin)[jaw.mesh.faces].mean(1) < margin)


def crop_below_plane(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Remove the faces below a random plane near the lowest gingival margin."""
    heights = jaw.mesh.centres @ (*rng.normal(0, 0.03, 2), 1)
    return jaw.select_faces(heights > np.percentile(heights[jaw.classes > GINGIVA], 1) - rng.uniform(0, 4))


def crop_to_teeth(jaw: LabelledMesh, teeth: list[int], rng: np.random.Generator) -> LabelledMesh:
    """Crop `jaw` to `teeth` and their gingiva. The boundary is irregular, and may cross an adjacent tooth."""
    centres = jaw.mesh.centres
    centroids = np.array([centres[jaw.classes == tooth].mean(0) for tooth in jaw.teeth])
    distances, is_selected = cdist(centres[:, :2], centroids[:, :2]), np.isin(jaw.teeth, teeth)
    to_selected, to_others = distances[:, is_selected].min(1), distances[:, ~is_selected].min(1, initial=np.inf)
    boundary_noise = rng.uniform(0, 1) * sample_noise(rng, 10, *centres.T)
    overshoot = rng.uniform(-2, 8) * (rng.random() < 0.6)
    return jaw.select_faces(
        (to_selected + boundary_noise < to_others + overshoot) & (to_selected + boundary_noise < rng.uniform(10, 25))
    )


def add_holes(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    centres = jaw.mesh.centres
    holes = rng.choice(centres, rng.integers(1, 12))
    return jaw.select_faces((cdist(centres, holes) > rng.uniform(0.4, 2.2, len(holes))).all(1))


def crop_segment(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Crop `jaw` to a random segment of 2 to 9 consecutive teeth."""
    teeth = jaw.teeth
    count = min(rng.choice((2, 3, 4, 5, 6, 7, 9), p=(0.03, 0.14, 0.27, 0.2, 0.18, 0.12, 0.06)), len(teeth))
    first = np.clip(rng.integers(-2, len(teeth) - count + 3), 0, len(teeth) - count)
    return crop_to_teeth(jaw, teeth[first : first + count], rng)


def crop_last_molars(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """With probability 0.12, crop up to one terminal tooth from each side of `jaw`."""
    teeth = jaw.teeth
    if len(teeth) < MIN_ARCH_TOOTH_COUNT or rng.random() > 0.12:
        return jaw
    return crop_to_teeth(jaw, teeth[rng.integers(2) : len(teeth) - rng.integers(2)], rng)


def crop_sphere(jaw: LabelledMesh, centre: Float[np.ndarray, " 3"], radius: float) -> LabelledMesh:
    return jaw.select_faces(np.linalg.norm(jaw.mesh.centres - centre, axis=1) < radius)
