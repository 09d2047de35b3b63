"""The signed distance function of a crown: convex axial walls, intersected with an occlusal surface."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from jaxtyping import Float
from scipy.interpolate import PchipInterpolator

from dentaljax.geometry.distance_fields import Field, gaussian, smooth_max, smoothstep
from dentaljax.scans.synthetic.anatomy import OUTLINE_LEVELS, CrownForm, Outline

_OUTLINE_SAMPLE_COUNT = 512
_CUSP_SLOPE = 0.72


@dataclass(frozen=True, eq=False)
class Tooth:
    fdi: int
    form: CrownForm
    cervix: Float[np.ndarray, " 3"]
    axes: Float[np.ndarray, "3 3"]  # rows: mesial, facial, occlusal
    wear: float  # attrition of the tips, in millimetres
    gingival_height: float  # of the mid-facial gingival margin above the cervix
    is_present: bool  # a missing tooth still shapes the alveolar ridge

    @property
    def margin_centre(self) -> Float[np.ndarray, " 3"]:
        """The point of the long axis at the height of the gingival margin."""
        return self.cervix + self.gingival_height * self.axes[2]

    @property
    def bounds(self) -> Float[np.ndarray, "2 3"]:
        """The minimum and maximum corners of a padded bounding box."""
        width, depth, height = self.form[:3]
        box = product((-width / 2, width / 2), (-depth / 2, depth / 2), (-2, height))
        corners = np.array(list(box)) @ self.axes + self.cervix
        return np.array([corners.min(0) - 0.8, corners.max(0) + 0.8])

    def to_local_coordinates(self, x: Field, y: Field, z: Field | float) -> list[Field]:
        """Return the coordinates on `axes`, in millimetres from the cervix."""
        offsets = (self.axes @ self.cervix).tolist()
        return [a * x + b * y - offset + c * z for (a, b, c), offset in zip(self.axes.tolist(), offsets, strict=True)]

    def compute_distance(self, x: Field, y: Field, z: Field) -> Field:
        """Return the signed distance, negative inside. It is accurate only near the surface, as meshing requires."""
        form = self.form
        mesial, facial, occlusal = self.to_local_coordinates(x, y, z)
        top = _compute_occlusal_height(form, mesial, facial) if form.cusps else _compute_incisal_height(form, mesial)
        above = occlusal - form.height + smooth_max(-top, self.wear, 0.4)
        return smooth_max(_compute_wall_distance(form, mesial, facial, occlusal), 0.8 * above, 0.65)


@cache
def _interpolate_outline(outline: Outline) -> Float[np.ndarray, "3 samples"]:
    levels = np.linspace(OUTLINE_LEVELS[0], OUTLINE_LEVELS[-1], _OUTLINE_SAMPLE_COUNT)
    return PchipInterpolator(OUTLINE_LEVELS, outline[:3], axis=1)(levels).astype(np.float32)


def _compute_wall_distance(form: CrownForm, mesial: Field, facial: Field, occlusal: Field) -> Field:
    """Return the signed distance to superelliptic cross-sections that follow `form.outline`."""
    level = occlusal / form.height
    sample_index = (level - OUTLINE_LEVELS[0]) * (_OUTLINE_SAMPLE_COUNT / (OUTLINE_LEVELS[-1] - OUTLINE_LEVELS[0]))
    proximal_wall, facial_wall, lingual_wall = _interpolate_outline(form.outline).take(
        sample_index.astype(np.intp), axis=1, mode="clip"
    )
    facial_wall, lingual_wall = facial_wall * (form.depth / 2), lingual_wall * (form.depth / 2)
    if not form.cusps:
        lingual_wall -= (
            form.outline.fossa * smoothstep(np.abs(mesial) / form.width, 0.36, 0.08) * gaussian(level - 0.58, 0.22)
        )
        facial = facial + 0.045 * mesial**2 * smoothstep(level, 0.1, 0.7)  # the incisal edge follows the arch
    half_depth = (facial_wall + lingual_wall) / 2
    half_width = (
        proximal_wall
        * (form.width / 2)
        * (1 - form.taper * 2 * smoothstep(facial, 0.15 * form.depth, -0.7 * form.depth))
    )
    u = np.abs(mesial - form.skew * facial) / half_width + 1e-3
    v = np.abs(facial - (facial_wall - lingual_wall) / 2) / half_depth + 1e-3
    exponent = form.outline.squareness
    gradient_u, gradient_v = u ** (exponent - 1), v ** (exponent - 1)
    total = gradient_u * u + gradient_v * v
    gradient_norm = np.sqrt((gradient_u / half_width) ** 2 + (gradient_v / half_depth) ** 2)
    return (total - total ** (1 - 1 / exponent)) / gradient_norm


def _compute_incisal_height(form: CrownForm, mesial: Field) -> Field:
    """Return the height of the incisal edge relative to its tip. The distal corner is rounder than the mesial."""
    tip_distance = np.sqrt((mesial - 0.05 * form.width) ** 2 + 0.3) - 0.3**0.5
    corner = (mesial / (form.width / 2) - 0.08) ** 2
    return -form.incisal_slope * tip_distance - 0.8 * corner * corner * corner


def _compute_occlusal_height(form: CrownForm, mesial: Field, facial: Field) -> Field:
    """Return the height relative to the highest tip: a cone per cusp, fissures between cusps, and marginal ridges."""
    highest = second = np.full_like(mesial, -99)
    for cusp in form.cusps:
        mesial_offset, facial_offset = mesial - cusp.mesial * form.width / 2, facial - cusp.facial * form.depth / 2
        # Blending a cone with a pyramid gives each cusp its four ridges.
        cone_radius = np.sqrt(0.8 * mesial_offset**2 + facial_offset**2 + 0.15)
        radius = 0.7 * cone_radius + 0.24 * (np.abs(mesial_offset) + np.abs(facial_offset))
        # Supplemental grooves flank the triangular ridge, which runs to the central fossa.
        central_weight = smoothstep(-facial_offset * cusp.facial, 0.1, 0.8)
        grooves = gaussian(np.abs(mesial_offset) - 0.6 * np.abs(facial_offset), 0.5) * central_weight
        cone = 0.45 - cusp.drop - _CUSP_SLOPE * radius - 0.25 * grooves
        highest, second = np.maximum(highest, cone), np.maximum(second, np.minimum(highest, cone))
    cusps = highest - 0.5 * gaussian(highest - second, 0.55) * smoothstep(np.abs(facial) / form.depth, 0.55, 0.1)
    max_drop = max(cusp.drop for cusp in form.cusps)
    ridge_distance = np.abs(mesial - form.skew * facial) - (form.width / 2 - 1.1) + 0.06 * facial**2
    marginal_ridges = -1.1 - 0.5 * max_drop - 0.7 * ridge_distance**2
    return smooth_max(cusps, marginal_ridges, 0.4)
