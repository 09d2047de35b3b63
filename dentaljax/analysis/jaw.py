"""The analysis of one jaw: its teeth, occlusal plane and arch curve."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree

from dentaljax.analysis.landmarks import Landmarks, find_landmarks, get_mean_form, trace_gingival_margin
from dentaljax.analysis.overrides import MAX_SURFACE_DISTANCE_MM, LandmarkOverrides, select_valid_overrides
from dentaljax.analysis.surface import JawSurface
from dentaljax.analysis.tooth import ToothAnalysis, get_buccal_tips, measure_tooth
from dentaljax.scans.pose import Points, Pose, Vector, fit_plane, transform_points
from dentaljax.segmentation.crown_axes import (
    build_axes,
    get_crown_type,
    get_mesial_sign,
    get_tooth_class,
    normalise_vector,
)
from dentaljax.segmentation.result import Segmentation
from dentaljax.teeth import Jaw

# By crown type. Canines and the last molars are often far from the plane.
OCCLUSAL_PLANE_WEIGHTS = (1.0, 0.5, 0.05, 1.0, 1.0, 1.0, 0.1, 0.01)
PLAUSIBLE_WIDTH_RANGE = (0.7, 1.35)  # relative to the mean width of the tooth type
ARCH_CURVE_DEGREE = 6
ARCH_CURVE_POINT_COUNT = 200


@dataclass(frozen=True, eq=False)
class JawAnalysis:
    """Positions are in the scan's coordinates and units."""

    jaw: Jaw
    segmentation: Segmentation = field(repr=False)
    surface: JawSurface = field(repr=False)
    teeth: dict[int, ToothAnalysis] = field(repr=False)  # in arch order
    pose: Pose = field(repr=False)  # to the standard frame in millimetres, with the occlusal plane at z = 0
    arch_curve: Points = field(repr=False)  # in the occlusal plane
    clearances: dict[tuple[int, int], float] = field(repr=False)  # in millimetres, between successive crowns
    review: tuple[str, ...]
    warnings: tuple[str, ...]


def analyse_jaw(segmentation: Segmentation, jaw: Jaw, overrides: LandmarkOverrides) -> JawAnalysis:
    surface = JawSurface.from_segmentation(segmentation, jaw)
    review = list(segmentation.review) if segmentation.status == "review" else []
    margins, landmarks, moved = {}, {}, {}
    for fdi, crown in surface.crowns.items():
        margins[fdi] = trace_gingival_margin(crown)
        moved[fdi], rejected_names = select_valid_overrides(overrides.get(fdi, {}), crown, surface.scale)
        landmarks[fdi] = replace(find_landmarks(crown, margins[fdi]), **moved[fdi])
        review += [
            f"the stored {name} landmark of {fdi} is ignored: it is over {MAX_SURFACE_DISTANCE_MM:g} mm from the tooth"
            for name in rejected_names
        ]
    rigid_pose = _fit_occlusal_frame(surface, landmarks)
    to_scan = np.diag([1 / surface.scale] * 3 + [1])
    teeth = {
        fdi: measure_tooth(crown, landmarks[fdi], margins[fdi], rigid_pose[2, :3], moved[fdi]).apply_transform(to_scan)
        for fdi, crown in surface.crowns.items()
    }
    pose = rigid_pose @ np.linalg.inv(to_scan)
    curve = fit_arch_curve([tooth.apply_transform(pose) for tooth in teeth.values()])
    curve = transform_points(curve, np.linalg.inv(pose))
    warnings = [
        f"{fdi} is {tooth.mesiodistal_width_mm:.1f} mm wide, where about {get_mean_form(fdi).width:g} mm is usual: "
        "check its number, border and eruption"
        for fdi, tooth in teeth.items()
        if fdi % 10 < 8 and not _has_plausible_width(tooth)
    ]
    return JawAnalysis(
        jaw, segmentation, surface, teeth, pose, curve, _measure_clearances(surface), tuple(review), tuple(warnings)
    )


def fit_arch_curve(teeth: list[ToothAnalysis]) -> Points:
    """Return a polynomial curve through the contact points of `teeth`, which are in the standard frame, at z = 0."""
    teeth = sorted(teeth, key=lambda tooth: get_tooth_class(tooth.fdi))
    contacts = np.array(
        [(tooth.landmarks.distal, tooth.landmarks.mesial)[:: get_mesial_sign(tooth.fdi)] for tooth in teeth]
    ).reshape(-1, 3) * (1, 1, 0)
    # Tooth centres give the parameter, because crowded contact points zigzag.
    centres = (contacts[::2] + contacts[1::2]) / 2
    centre_positions = np.r_[0, np.linalg.norm(np.diff(centres, axis=0), axis=1).cumsum()]
    half_widths = np.linalg.norm(contacts[::2] - centres, axis=1) + 1e-6
    positions = (centre_positions[:, None] + half_widths[:, None] * (-1, 1)).ravel()
    samples = np.linspace(positions[0], positions[-1], ARCH_CURVE_POINT_COUNT)
    degree = min(ARCH_CURVE_DEGREE, 1 + len(teeth) // 2)
    return np.column_stack([np.polynomial.Polynomial.fit(positions, values, degree)(samples) for values in contacts.T])


def project_onto_curve(point: Vector, curve: Points) -> tuple[float, Vector]:
    """Return the arc length at which the horizontal `curve` is nearest to `point`, and its unit tangent there."""
    offsets, segments = point * (1, 1, 0) - curve[:-1], np.diff(curve, axis=0)
    index = np.vecdot(offsets, offsets).argmin()
    tangent = normalise_vector(segments[index])
    return float(np.linalg.norm(segments[:index], axis=1).sum() + offsets[index] @ tangent), tangent


def _measure_clearances(surface: JawSurface) -> dict[tuple[int, int], float]:
    clearances = {}
    for first, second in pairwise(surface.crowns.values()):
        direction = normalise_vector(second.samples.centroid - first.samples.centroid)
        tree = KDTree(_select_outermost_points(first.patch.vertices, direction))
        distances, _ = tree.query(_select_outermost_points(second.patch.vertices, -direction))
        clearances[first.fdi, second.fdi] = float(distances.min())
    return clearances


def _select_outermost_points(points: Points, direction: Vector) -> Points:
    positions = points @ direction
    return points[positions > positions.max() - 1.5]


def _has_plausible_width(tooth: ToothAnalysis) -> bool:
    low, high = PLAUSIBLE_WIDTH_RANGE
    return low <= tooth.mesiodistal_width_mm / get_mean_form(tooth.fdi).width <= high


def _fit_occlusal_frame(surface: JawSurface, landmarks: dict[int, Landmarks]) -> Pose:
    """Return `surface.pose`, corrected so that the buccal tips lie at z = 0 and contralateral teeth differ in x."""
    crowns = surface.crowns
    tips = np.array([get_buccal_tips(landmarks[fdi], crown.axes[1]).mean(0) for fdi, crown in crowns.items()])
    weights = np.array([OCCLUSAL_PLANE_WEIGHTS[get_crown_type(fdi) - 1] for fdi in crowns])
    normal, weights = fit_plane(tips, weights, surface.pose[2, :3], tolerance=3, stiffness=3)
    centroids = {get_tooth_class(fdi): crown.samples.centroid for fdi, crown in crowns.items()}
    spans = [centroids[index] - centroids[17 - index] for index in range(3, 9) if {index, 17 - index} <= set(centroids)]
    pose = np.eye(4)
    pose[:3, :3] = build_axes(normal, np.sum([10 * surface.pose[0, :3], *spans], axis=0))
    origin = np.linalg.inv(surface.pose)[:3, 3]
    pose[:3, 3] = -pose[:3, :3] @ (origin + (np.average(tips, 0, weights) - origin) @ normal * normal)
    return pose
