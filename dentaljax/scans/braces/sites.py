"""Finds the bonding site of each bracket: the centre of the crown's facial surface."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from dentaljax.geometry.distance_fields import Field, gaussian
from dentaljax.scans.braces.samples import SurfaceSamples
from dentaljax.scans.braces.volume import Points
from dentaljax.teeth import GINGIVA

# A typical arch, from central incisor to third molar: the yaw of each facial direction from -y, and each width.
_FACIAL_YAWS_RADIANS = np.radians([8, 25, 48, 65, 72, 76, 82, 85])
_CROWN_WIDTHS_MM = np.array([7, 6.2, 7.3, 7, 7, 10.5, 10, 9.5])
_MIN_CROWN_AREA_MM2 = 15
_MIN_CROWN_HEIGHT_MM = 2.6
_MIN_CROWN_WIDTHS_MM = (3.2, 3.2, 3.8, 3.8, 3.8, 5, 5, 5)  # for a pad, from central incisor to third molar
_Z_AXIS = np.array([0.0, 0, 1])


@dataclass(frozen=True, eq=False)
class BondingSite:
    tooth: int  # its class
    centre: Float[np.ndarray, " 3"]
    axes: Float[np.ndarray, "3 3"]  # rows: tangential (towards higher classes), occlusal, facial
    curvatures: tuple[float, float]  # of the enamel: facial = c[0] * tangential**2 + c[1] * occlusal**2
    width: float
    height: float

    @property
    def position(self) -> int:
        """1 for a central incisor, 8 for a third molar."""
        return max(9 - self.tooth, self.tooth - 8)

    @property
    def is_wide_enough(self) -> bool:
        return self.width >= _MIN_CROWN_WIDTHS_MM[self.position - 1]

    def to_local_coordinates(self, points: Points) -> tuple[Field, ...]:
        return tuple(np.tensordot(self.axes.astype(np.float32), points - self.centre.astype(np.float32), (1, -1)))


def find_bonding_sites(rng: np.random.Generator, samples: SurfaceSamples) -> list[BondingSite]:
    """Return the sites in class order. Skip teeth that are barely erupted, obstructed, or cut by the scan boundary."""
    teeth = samples[samples.classes > GINGIVA]
    classes = np.flatnonzero(np.bincount(teeth.classes, teeth.areas) > _MIN_CROWN_AREA_MM2)
    if not len(classes):
        return []
    crowns = [teeth[teeth.classes == tooth] for tooth in classes]
    centres = np.array([np.average(crown.points, 0, crown.areas) for crown in crowns])
    height_fraction = rng.uniform(0.48, 0.6)
    sites = [
        _find_site(rng, crown, facial, height_fraction + rng.normal(0, 0.02))
        for crown, facial in zip(crowns, _estimate_facial_directions(classes, centres), strict=True)
    ]
    return [site for site in sites if site and site.is_wide_enough and _is_unobstructed(site, teeth)]


def _estimate_facial_directions(
    classes: Int[np.ndarray, " teeth"], centres: Float[np.ndarray, "teeth 3"]
) -> Float[np.ndarray, "teeth 3"]:
    """Return the facial directions of a typical arch, each rotated to fit the neighbouring `centres`, if any.

    Planar points are represented as complex numbers x + iy.
    """
    facial = -1j * np.exp(1j * np.concatenate([_FACIAL_YAWS_RADIANS[::-1], -_FACIAL_YAWS_RADIANS]))
    spans = -1j * facial * np.concatenate([_CROWN_WIDTHS_MM[::-1], _CROWN_WIDTHS_MM])
    typical, actual = (spans.cumsum() - spans / 2)[classes - 1], centres[:, 0] + 1j * centres[:, 1]
    weights = gaussian(classes[:, None] - classes, 2.2)
    weights /= weights.sum(1, keepdims=True)
    rotations = weights @ (actual * typical.conj()) - (weights @ actual) * (weights @ typical).conj() + 1
    facial = facial[classes - 1] * rotations / np.abs(rotations)
    return np.column_stack([facial.real, facial.imag, np.zeros(len(classes))])


def _find_site(
    rng: np.random.Generator, crown: SurfaceSamples, facial: Float[np.ndarray, " 3"], height_fraction: float
) -> BondingSite | None:
    """Return the site on `crown`, or None if the facial surface is too small.

    `height_fraction` is 0 at the gingival margin and 1 at the occlusal edge.
    """
    tangential, facial_offsets, z = crown.points @ np.cross(facial, _Z_AXIS), crown.points @ facial, crown.points[:, 2]
    exposed = crown.normals @ facial > 0.35
    # Exclude the slopes of lingual cusps, whose normals are also facial.
    exposed &= facial_offsets > np.percentile(facial_offsets, 98) - 3.5 - 0.5 * np.abs(z - z[facial_offsets.argmax()])
    if crown.areas[exposed].sum() < _MIN_CROWN_AREA_MM2 / 2:
        return None
    left, right = np.percentile(tangential[exposed], (2, 98))
    midpoint = (left + right) / 2 + rng.normal(0, 0.15)
    strip = exposed & (np.abs(tangential - midpoint) < 0.25 * (right - left))
    if not strip.any():
        return None
    low, high = np.percentile(z[strip], (1, 99))
    if high - low < _MIN_CROWN_HEIGHT_MM:
        return None
    target = max(low + height_fraction * (high - low), high - 5.5)  # gingival recession does not lower a bracket
    nearest = np.flatnonzero(strip)[np.argsort(np.hypot(tangential - midpoint, z - target)[strip])[:8]]
    centre = crown.points[nearest[facial_offsets[nearest].argmax()]]

    patch = crown[(np.linalg.norm(crown.points - centre, axis=1) < 2.3) & (crown.normals @ facial > 0.1)]
    normal = _normalise_vector(_normalise_vector(patch.areas @ patch.normals) + 0.15 * facial)
    tangent = _normalise_vector(np.cross(normal, _Z_AXIS) + rng.normal(0, 0.06) * _Z_AXIS)
    occlusal = _normalise_vector(np.cross(tangent, normal))
    axes = np.array([np.cross(normal, occlusal), occlusal, normal])
    u, v, w = axes @ (patch.points - centre).T
    offset, *curvatures = np.linalg.lstsq(np.column_stack([np.ones_like(u), u**2, v**2]), w)[0]
    curvatures = np.clip(curvatures, -0.25, 0).tolist()
    return BondingSite(
        int(crown.classes[0]), centre + offset * normal, axes, tuple(curvatures), float(right - left), float(high - low)
    )


def _is_unobstructed(site: BondingSite, teeth: SurfaceSamples) -> bool:
    tangential, occlusal, facial = site.to_local_coordinates(teeth.points)
    is_obstacle = (
        (np.abs(tangential) < 1.4)
        & (np.abs(occlusal) < 1.4)
        & (facial > 0.4)
        & (facial < 6)
        & (teeth.classes != site.tooth)
    )
    return bool(teeth.areas[is_obstacle].sum() < 1)


def _normalise_vector(vector: Float[np.ndarray, " 3"]) -> Float[np.ndarray, " 3"]:
    return vector / np.linalg.norm(vector)
