"""The landmarks and the gingival margin of a crown. Lengths are in millimetres."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np
from jaxtyping import Float

from dentaljax.analysis.curves import smooth_loop
from dentaljax.analysis.surface import Crown
from dentaljax.geometry.patches import find_boundary_loops
from dentaljax.scans.pose import Points, Vector, Weights
from dentaljax.scans.synthetic.anatomy import PERMANENT_FORMS, PRIMARY_FORMS, CrownForm
from dentaljax.segmentation.crown_axes import find_contact_points, get_crown_type, get_mesial_sign, is_upper_tooth
from dentaljax.teeth import PRIMARY_TEETH, Jaw

MARGIN_POINT_COUNT = 96
MARGIN_SMOOTHING_MM = 0.6
PEAK_SOFTNESS_MM = 0.1
CUSP_SEARCH_STIFFNESS = 0.15  # per millimetre: the height that a cusp must gain per squared distance from its prior
MIN_CUSP_DISTANCE_MM = 1.5


@dataclass(frozen=True, eq=False)
class Landmarks:
    mesial: Vector
    distal: Vector
    facial: Vector  # the centre of the facial surface
    inner: Vector  # on the lingual gingival margin
    outer: Vector  # on the facial gingival margin
    cusps: Points  # none on an incisor
    incisal: Vector | None  # the midpoint of an incisor's edge

    def to_dict(self) -> dict[str, np.ndarray]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def map_points(self, function: Callable[[np.ndarray], np.ndarray]) -> "Landmarks":
        return replace(self, **{name: function(value) for name, value in self.to_dict().items()})


def get_mean_form(fdi: int) -> CrownForm:
    jaw: Jaw = "upper" if is_upper_tooth(fdi) else "lower"
    return (PRIMARY_FORMS if fdi in PRIMARY_TEETH else PERMANENT_FORMS)[jaw][fdi % 10 - 1]


def trace_gingival_margin(crown: Crown) -> Points:
    """Return the smoothed border of the crown, with its first point repeated at the end.

    A scan does not show the margin below a contact with a neighbour, so there the curve spans the papillae.
    """
    if loops := find_boundary_loops(crown.patch):
        visible_vertices = loops[0][~crown.touches_neighbour[loops[0]]]
        border = crown.patch.vertices[visible_vertices if len(visible_vertices) > 2 else loops[0]]
    else:  # a closed tooth from a digital setup: its lowest point in each direction
        points = crown.samples.points @ crown.axes.T
        directions = np.exp(2j * np.pi * np.arange(24) / 24)
        scores = points @ [directions.real, directions.imag, np.full(24, -1)]
        border = crown.samples.points[scores.argmax(0)] + crown.samples.centroid
    return smooth_loop(border, MARGIN_SMOOTHING_MM, np.linspace(0, 1, MARGIN_POINT_COUNT + 1) % 1)


def find_landmarks(crown: Crown, margin: Points) -> Landmarks:
    samples, axes, crown_type = crown.samples, crown.axes, get_crown_type(crown.fdi)
    points, normals = samples.points @ axes.T, samples.normals @ axes.T

    def find_peak(scores: Weights) -> Vector:
        return _project_onto_surface(samples.compute_softmax(scores / PEAK_SOFTNESS_MM) @ points, points, normals)

    contacts = (find_contact_points(samples, axes, crown.fdi) - samples.centroid) @ axes.T
    distal, mesial = (
        _project_onto_surface(point, points, normals) for point in contacts[:: get_mesial_sign(crown.fdi)]
    )
    centre_x = contacts[:, 0].mean()
    cusps, incisal = np.empty((0, 3)), None
    if crown_type < 3:
        tip = incisal = find_peak(points[:, 2] - 0.5 * (points[:, 0] - centre_x) ** 2)
    elif crown_type == 3:
        tip = find_peak(points[:, 2] - CUSP_SEARCH_STIFFNESS / 3 * (points[:, 0] - centre_x) ** 2)
        cusps = tip[None]
    else:
        cusps = _find_cusps(crown, points, find_peak)
        tip = select_buccal_cusps(cusps, np.array([0, 1, 0])).mean(0)

    inner, outer = _intersect_margin((margin - samples.centroid) @ axes.T, centre_x)
    offsets = (points - (centre_x, 0, (tip[2] + outer[2]) / 2))[:, ::2]
    facial = find_peak(0.1 * points[:, 1] - 0.5 * np.vecdot(offsets, offsets) - 10 * (normals[:, 1] < 0))
    landmarks = Landmarks(mesial, distal, facial, inner, outer, cusps, incisal)
    return landmarks.map_points(lambda point: point @ axes + samples.centroid)


def select_buccal_cusps(cusps: Points, facial_axis: Vector) -> Points:
    positions = cusps @ facial_axis
    return cusps[positions >= (positions.min() + positions.max()) / 2]


def _find_cusps(crown: Crown, points: Points, find_peak: Callable[[Weights], Vector]) -> Points:
    """Climb from each cusp position of the mean crown form. A bounded climb also finds a worn, flat cusp."""
    weights = crown.samples.compute_softmax(points[:, 2] / 3)
    centre = weights @ points[:, :2]
    half_size = 1.9 * np.sqrt(weights @ (points[:, :2] - centre) ** 2)  # about that of a uniform disc

    def climb_from(start: np.ndarray, stiffness: float) -> Vector:
        offsets = points[:, :2] - start[:2]
        return find_peak(points[:, 2] - stiffness * np.vecdot(offsets, offsets))

    cusps: list[Vector] = []
    for prior in get_mean_form(crown.fdi).cusps:
        start = centre + half_size * (get_mesial_sign(crown.fdi) * prior.mesial, prior.facial)
        cusp = climb_from(climb_from(start, CUSP_SEARCH_STIFFNESS), CUSP_SEARCH_STIFFNESS)
        if len(cusps) == 1 and np.linalg.norm(cusp - cusps[0]) < 2 * MIN_CUSP_DISTANCE_MM:
            # Every posterior tooth has a second cusp, which on a lower premolar may be a shoulder of the first.
            cusp = climb_from(start, 4 * CUSP_SEARCH_STIFFNESS)
        if all(np.linalg.norm(cusp - other) > MIN_CUSP_DISTANCE_MM for other in cusps):
            cusps.append(cusp)
    return np.array(cusps)


def _intersect_margin(margin: Points, x: float) -> Float[np.ndarray, "2 3"]:
    """Return the most lingual and the most facial point of `margin` in the plane at `x`."""
    offsets = margin[:, 0] - x
    indices = np.flatnonzero((offsets[:-1] < 0) != (offsets[1:] < 0))
    fractions = offsets[indices] / (offsets[indices] - offsets[indices + 1])
    crossings = margin[indices] + fractions[:, None] * (margin[indices + 1] - margin[indices])
    candidates = crossings if len(crossings) else margin
    return candidates[[candidates[:, 1].argmin(), candidates[:, 1].argmax()]]


def _project_onto_surface(point: Vector, points: Points, normals: Points) -> Vector:
    """Return the projection of `point` onto the tangent plane of the nearest of `points`."""
    offsets = point - points
    index = np.vecdot(offsets, offsets).argmin()
    return point - (offsets[index] @ normals[index]) * normals[index]
