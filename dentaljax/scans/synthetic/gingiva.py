"""The soft tissue: a height map of the alveolar ridge and palate, intersected with a facial wall."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.interpolate import make_interp_spline
from scipy.ndimage import gaussian_filter, gaussian_filter1d
from scipy.spatial import KDTree

from dentaljax.geometry.distance_fields import Field, gaussian, lerp, sample_noise, smooth_max, smooth_min, smoothstep
from dentaljax.scans.synthetic.crown import Tooth
from dentaljax.teeth import Jaw

PlanarMap = Float[np.ndarray, "x y"]


@dataclass(frozen=True, eq=False)
class AlveolarRidge:
    """The coordinates of each map point relative to a smooth curve through the teeth's cervices."""

    facial_distance: PlanarMap  # signed distance from the curve, positive on the facial side
    posterior_weight: PlanarMap  # 0 at the anterior teeth and 1 at the molars
    distal_distance: PlanarMap  # distance distal to the centre of the terminal tooth
    crest: PlanarMap  # the height of the gingival margin, without scalloping
    half_width: PlanarMap

    @classmethod
    def from_teeth(cls, teeth: list[Tooth], x: PlanarMap, y: PlanarMap) -> "AlveolarRidge":
        knots = np.array([(*tooth.margin_centre, 0.47 * tooth.form.depth) for tooth in teeth])
        arc = np.r_[0, np.linalg.norm(np.diff(knots[:, :2], axis=0), axis=1).cumsum()]
        arc -= np.interp(0, np.maximum.accumulate(knots[:, 0]), arc)
        samples, step = np.linspace(arc[0] - 25, arc[-1] + 25, 160, retstep=True)
        curve = make_interp_spline(arc, knots, k=1)(np.clip(samples, arc[0], arc[-1]))
        curve[:, 1] += np.abs(samples - np.clip(samples, arc[0], arc[-1]))  # extends along +y beyond the terminal teeth
        curve = gaussian_filter1d(curve, 2.5 / step, axis=0, mode="nearest")

        nearest = KDTree(curve[:, :2]).query(np.dstack([x, y]))[1]
        tangent = np.gradient(curve[:, :2], axis=0)
        cos, sin = (tangent.T / np.linalg.norm(tangent, axis=1))[:, nearest]
        curve_x, curve_y, crest, half_width = curve.T[:, nearest]
        arc_position = samples[nearest] + (x - curve_x) * cos + (y - curve_y) * sin
        return cls(
            facial_distance=gaussian_filter((x - curve_x) * sin - (y - curve_y) * cos, 1, mode="nearest"),
            posterior_weight=smoothstep(np.abs(arc_position), 10, 48),
            distal_distance=np.maximum(arc_position - arc[-1], arc[0] - arc_position),
            crest=gaussian_filter(crest, 3),
            half_width=gaussian_filter(half_width, 3),
        )


@dataclass(frozen=True, eq=False)
class Gingiva:
    """The parameters of the gingival surface. Each field is a `PlanarMap`, or its values at a set of points."""

    height: Field
    normal_z: Field  # converts a height above the gingiva to a distance
    crest: Field
    wall: Field  # distance outside the facial wall, at the height of the crest
    wall_slope: Field  # facial offset of the wall per unit depth; negative at an undercut
    vestibule: Field  # the depth of the mucobuccal fold

    def compute_distance(self, z: Field | float) -> Field:
        """Return the signed distance at height `z`, negative inside."""
        depth = self.crest - z
        wall = self.wall - self.wall_slope * depth - 0.2 * np.maximum(depth - self.vestibule, 0) ** 2
        return smooth_max((z - self.height) * self.normal_z, wall, 1.2)


def sample_gingiva(
    rng: np.random.Generator, teeth: list[Tooth], jaw: Jaw, ridge: AlveolarRidge, x: PlanarMap, y: PlanarMap
) -> Gingiva:
    cervix_distance, margin = _compute_gingival_margin(teeth, x, y)
    ridge_distance = np.abs(ridge.facial_distance) - ridge.half_width
    # Near the teeth the gingiva follows each cervix; further away it follows the smooth ridge.
    ridge_weight, distal_weight = smoothstep(ridge_distance, -1, 3), smoothstep(ridge.distal_distance, 1, 8)
    tooth_distance = lerp(
        smooth_min(cervix_distance, ridge_distance + 2, 1),
        ridge_distance,
        np.maximum(0.9 * ridge_weight, distal_weight),
    )
    # The retromolar pad rises towards the ramus; the maxillary tuberosity descends.
    pad_slope = rng.uniform(0.15, 0.45) if jaw == "lower" else rng.uniform(-0.2, 0.05)
    pad = (
        ridge.crest
        + 0.9
        + pad_slope * np.maximum(ridge.distal_distance - 3, 0)
        - 0.06 * np.minimum(ridge.facial_distance**2, 30)
    )
    top = lerp(lerp(margin, pad, distal_weight), ridge.crest, smoothstep(ridge_distance, -1.5, 4))

    if jaw == "upper":
        lingual = _sample_palate(rng, tooth_distance, x, y - min(tooth.margin_centre[1] for tooth in teeth))
        wall_slope = lerp(rng.uniform(-0.3, -0.05), rng.uniform(0, 0.2), ridge.posterior_weight)
    else:
        slope = lerp(rng.uniform(1.2, 2), rng.uniform(2.5, 3.5), ridge.posterior_weight)
        lingual = 0.4 * np.maximum(tooth_distance, 0) + slope * smooth_max(tooth_distance - 1.3, 0, 1.5)
        wall_slope = lerp(rng.uniform(-0.25, 0), rng.uniform(0.3, 0.6), ridge.posterior_weight)
    facial = smooth_max(tooth_distance, 0, 0.6)
    height = top - lerp(lingual, facial, smoothstep(ridge.facial_distance, -1.5, 1.5))

    root_eminences = 0.4 * np.clip(ridge_distance - cervix_distance, -1.5, 2)
    wall = ridge.facial_distance - ridge.half_width - root_eminences - rng.uniform(1.2, 1.8)
    vestibule = rng.uniform(5, 8) - 1.5 * ridge.posterior_weight + 0.6 * sample_noise(rng, 20, x, y)
    normal_z = 1 / np.sqrt(1 + np.square(np.gradient(height, x[:, 0], y[0])).sum(0))
    return Gingiva(*np.array([height, normal_z, ridge.crest, wall, wall_slope, vestibule], np.float32))


def _compute_gingival_margin(teeth: list[Tooth], x: PlanarMap, y: PlanarMap) -> tuple[PlanarMap, PlanarMap]:
    """Return the distance to the nearest cervix, and the height of the scalloped gingival margin."""
    sharpness = 1.6
    weights, heights = np.zeros_like(x), np.zeros_like(x)
    for tooth in teeth:
        form, level = tooth.form, float(tooth.margin_centre[2])
        mesial, facial, _ = tooth.to_local_coordinates(x, y, level)
        u_squared, v_squared = (mesial / (0.43 * form.width)) ** 2, (facial / (0.5 * form.depth)) ** 2
        radius = np.sqrt(u_squared + v_squared) + 1e-6
        distance = np.sqrt(mesial**2 + facial**2) * (1 - 1 / radius)
        if tooth.is_present:
            papilla = (0.22 if form.cusps else 0.32) * form.height
            margin = papilla * np.minimum(u_squared / np.maximum(radius, 1), 1.1)
            # The gingival margin tilts with the tooth.
            margin += float(tooth.axes[1, 2]) * form.depth * (0.7 * smoothstep(facial / form.depth, -0.6, 0.6) - 0.15)
        else:
            distance, margin = np.maximum(distance + 0.7, 0), np.maximum(0.3 - 0.08 * facial**2, -1.5)
        weight = np.exp(-sharpness * np.minimum(distance, 30))
        weights += weight
        heights += weight * (level + margin)
    return -np.log(weights) / sharpness, heights / weights


def _sample_palate(
    rng: np.random.Generator, tooth_distance: PlanarMap, x: PlanarMap, incisor_distance: PlanarMap
) -> PlanarMap:
    """Return the depth of the palatal vault, with its rugae, midline raphe and incisive papilla."""
    depth = rng.uniform(10, 14)
    inward = smooth_max(tooth_distance - 1.2, 0, 2.5)
    slope = 0.65 + rng.uniform(0.7, 1.2) * smoothstep(incisor_distance, 4, 30)
    vault = depth * np.tanh(slope * inward / depth)
    vault = lerp(vault, gaussian_filter(vault, 4, mode="nearest"), smoothstep(tooth_distance, 3, 9))

    phase_noise = 0.6 * sample_noise(rng, 9, x, incisor_distance) + rng.uniform(-1.5, 1.5) * np.sign(x)
    folds = np.cos((incisor_distance + rng.uniform(-0.1, 0.45) * np.abs(x) + phase_noise) * 2 * np.pi / 3.8)
    palate_weight = smoothstep(tooth_distance, 2, 5)
    rugae = (
        smoothstep(folds, -0.5, 1)
        * smoothstep(np.abs(x), 0.3, 2)
        * smoothstep(incisor_distance, 23, 16)
        * palate_weight
    )
    raphe = gaussian(x, 1.1) * palate_weight
    papilla = gaussian(x, 1.6) * gaussian(incisor_distance - 6, 2.8)
    surface_noise = sample_noise(rng, 5, x, 0.5 * incisor_distance, wave_count=16) * palate_weight
    return vault - rng.uniform(0.7, 1.2) * rugae - 0.35 * raphe - 0.9 * papilla + 0.07 * surface_noise
