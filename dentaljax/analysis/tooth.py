"""The analysis of one tooth."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from dentaljax.analysis.landmarks import Landmarks, select_buccal_cusps
from dentaljax.analysis.surface import Crown
from dentaljax.scans.pose import Points, Pose, Vector, transform_points
from dentaljax.segmentation.crown_axes import get_mesial_sign, measure_mesiodistal_width, normalise_vector

TORQUE_RADIUS_MM = 1.2  # about half a bracket's base
OUTLIER_AREA_MM2 = 0.3


@dataclass(frozen=True, eq=False)
class ToothAnalysis:
    fdi: int
    mesiodistal_width_mm: float
    buccolingual_width_mm: float
    crown_height_mm: float
    tip_degrees: float  # positive if the occlusal end is mesial to the gingival end
    torque_degrees: float  # positive if the occlusal end of the facial surface is facial to its gingival end
    frame: Pose  # columns: the mesiodistal, facial and occlusal unit vectors, right-handed, and the crown's centroid
    landmarks: Landmarks
    gingival_margin: Points  # the last point equals the first

    @property
    def mesial_axis(self) -> Vector:
        return get_mesial_sign(self.fdi) * self.frame[:3, 0]

    @property
    def buccal_tips(self) -> Points:
        """The incisal point, or the buccal cusps from mesial to distal."""
        tips = get_buccal_tips(self.landmarks, self.frame[:3, 1])
        return tips[np.argsort(-tips @ self.mesial_axis)]

    def apply_transform(self, transform: Pose) -> "ToothAnalysis":
        """Return the tooth with its positions under `transform`, which may scale. Lengths stay in millimetres."""
        frame = transform @ self.frame
        frame[:3, :3] /= np.linalg.norm(frame[:3, 0])
        landmarks = self.landmarks.map_points(lambda points: transform_points(points, transform))
        margin = transform_points(self.gingival_margin, transform)
        return replace(self, frame=frame, landmarks=landmarks, gingival_margin=margin)


def get_buccal_tips(landmarks: Landmarks, facial_axis: Vector) -> Points:
    return select_buccal_cusps(landmarks.cusps, facial_axis) if landmarks.incisal is None else landmarks.incisal[None]


def measure_tooth(
    crown: Crown, landmarks: Landmarks, margin: Points, occlusal_normal: Vector, moved_names: Collection[str]
) -> ToothAnalysis:
    """`moved_names` are the landmarks that a user has moved: a moved contact point determines the width."""
    samples, axes = crown.samples, crown.axes
    frame = np.eye(4)
    frame[:3, :3], frame[:3, 3] = axes.T, samples.centroid
    if "mesial" in moved_names or "distal" in moved_names:
        width = float(np.linalg.norm(landmarks.mesial - landmarks.distal))
    else:
        width = measure_mesiodistal_width(samples, axes, crown.fdi)
    fraction = min(OUTLIER_AREA_MM2 / samples.area, 0.1)
    lingual, facial = np.quantile(
        samples.points @ axes[1], (fraction, 1 - fraction), weights=samples.weights, method="inverted_cdf"
    )
    offsets = (samples.points + samples.centroid - landmarks.facial) / TORQUE_RADIUS_MM
    is_lingual = samples.normals @ axes[1] < 0
    facial_normal = samples.compute_softmax(-np.vecdot(offsets, offsets) / 2 - 50 * is_lingual) @ samples.normals
    mesial_direction = get_mesial_sign(crown.fdi) * normalise_vector(np.cross(axes[1], occlusal_normal))
    return ToothAnalysis(
        fdi=crown.fdi,
        mesiodistal_width_mm=width,
        buccolingual_width_mm=float(facial - lingual),
        crown_height_mm=float(((get_buccal_tips(landmarks, axes[1]) - landmarks.outer) @ axes[2]).max()),
        tip_degrees=_compute_elevation_degrees(axes[2], mesial_direction),
        torque_degrees=-_compute_elevation_degrees(normalise_vector(facial_normal), occlusal_normal),
        frame=frame,
        landmarks=landmarks,
        gingival_margin=margin,
    )


def _compute_elevation_degrees(direction: Vector, plane_normal: Vector) -> float:
    return float(np.degrees(np.arcsin(np.clip(direction @ plane_normal, -1, 1))))
