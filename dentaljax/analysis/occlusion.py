"""Whether two jaws are in occlusion, and the distances between their teeth. Lengths are in millimetres."""

from functools import cached_property

import numpy as np
from jaxtyping import Float
from scipy.spatial import KDTree

from dentaljax.analysis.jaw import JawAnalysis
from dentaljax.scans.pose import Points, sample_systematic_indices
from dentaljax.segmentation.crown_axes import get_mesial_sign

MAP_RANGE_MM = 2.0
CONTACT_DISTANCE_MM = 0.2
MAX_PLANE_ANGLE_DEGREES = 30.0
MAX_YAW_DEGREES = 20.0
MAX_LATERAL_OFFSET_MM = 8.0
MAX_ARCH_OFFSET_MM = 15.0
# Beyond these the jaws are not in occlusion. A hinge opening or a jaw's shift of a millimetre or two is within them.
MAX_GAP_MM = 2.5
MAX_PENETRATION_MM = 2.5
# Beyond these the bite registration is doubtful.
TYPICAL_GAP_MM = 0.7
TYPICAL_PENETRATION_MM = 0.8
CORE_DEPTH_MM = 2.0  # of a point inside a tooth, below the centroid of its crown
FIELD_SAMPLE_COUNT, PROBE_COUNT = 4000, 600  # per tooth
SAMPLE_SPACING_MM = 0.25


class ToothDistanceField:
    """The signed distance to one jaw's teeth, negative inside them."""

    def __init__(self, jaw: JawAnalysis) -> None:
        samples = [crown.samples.subsample(FIELD_SAMPLE_COUNT) for crown in jaw.surface.crowns.values()]
        self._normals = np.concatenate([crown.normals for crown in samples])
        points = np.concatenate([crown.points + crown.centroid for crown in samples])
        cores = [crown.samples.centroid - CORE_DEPTH_MM * crown.axes[2] for crown in jaw.surface.crowns.values()]
        self._cores = np.repeat(cores, [len(crown.points) for crown in samples], axis=0)
        self._tree = KDTree(points, balanced_tree=False, compact_nodes=False)

    def compute_distances(self, points: Points, limit: float) -> Float[np.ndarray, " points"]:
        """Return infinity for points that are further than `limit`."""
        distances, indices = self._tree.query(points, distance_upper_bound=limit)
        is_near = np.isfinite(distances)
        indices, near_distances = indices[is_near], distances[is_near]
        points, nearest, cores = points[is_near], self._tree.data[indices], self._cores[indices]
        heights = np.vecdot(points - nearest, self._normals[indices])
        # Near a sample, its tangent plane gives the distance.
        magnitudes = np.sqrt(np.maximum(near_distances**2 - 4 * SAMPLE_SPACING_MM**2, heights**2))
        # A point beside a crown's open border can be behind the tangent plane without being inside the tooth.
        is_inwards = np.linalg.norm(points - cores, axis=1) < np.linalg.norm(nearest - cores, axis=1) + 0.5
        distances[is_near] = np.where(is_inwards & (heights < -0.8 * magnitudes), -magnitudes, magnitudes)
        return distances


class Occlusion:
    """The relation of two jaws in their scans' common coordinates."""

    def __init__(self, upper: JawAnalysis, lower: JawAnalysis) -> None:
        self._jaws = {"upper": upper, "lower": lower}
        self._lower_field = ToothDistanceField(lower)

    @cached_property
    def tooth_gaps(self) -> dict[int, float]:
        """The least distance from each upper tooth to the lower teeth, without the 1% of its area that is nearest."""
        return {fdi: float(np.sort(distances)[len(distances) // 100]) for fdi, (distances, _) in self._probes.items()}

    @property
    def contact_area_mm2(self) -> float:
        return float(sum(areas @ (distances < CONTACT_DISTANCE_MM) for distances, areas in self._probes.values()))

    @cached_property
    def rejection_reason(self) -> str:
        """Why the jaws are not in occlusion, or "" if they are."""
        upper, lower = self._jaws.values()
        relative = upper.pose @ np.linalg.inv(lower.pose)
        if not np.isclose(upper.surface.scale, lower.surface.scale, rtol=0.01):
            return "the scans have different units"
        plane_angle = np.degrees(np.arccos(np.clip(-relative[2, 2], -1, 1)))
        yaw = abs(np.degrees(np.arctan2(relative[1, 0], -relative[0, 0])))
        if plane_angle > MAX_PLANE_ANGLE_DEGREES:
            return f"their occlusal planes differ by {plane_angle:.0f}°"
        if yaw > MAX_YAW_DEGREES:
            return f"their arches point {yaw:.0f}° apart"
        if (offset := np.linalg.norm(relative[:3, 3])) > MAX_ARCH_OFFSET_MM or abs(
            relative[0, 3]
        ) > MAX_LATERAL_OFFSET_MM:
            return f"their arches are {offset:.0f} mm apart"
        return self._describe_excess(MAX_GAP_MM, MAX_PENETRATION_MM)

    @property
    def warning(self) -> str:
        return "" if self.rejection_reason else self._describe_excess(TYPICAL_GAP_MM, TYPICAL_PENETRATION_MM)

    def compute_contact_map(self, jaw: str) -> Float[np.ndarray, " faces"]:
        analysis = self._jaws[jaw]
        field = self._lower_field if jaw == "upper" else ToothDistanceField(self._jaws["upper"])
        segmentation = analysis.segmentation
        is_tooth = np.isin(segmentation.face_labels, list(analysis.teeth))
        distances = np.full(len(is_tooth), np.inf, np.float32)
        centres = segmentation.scan.centres[is_tooth] * analysis.surface.scale
        distances[is_tooth] = field.compute_distances(centres, MAP_RANGE_MM)
        return distances

    @cached_property
    def _probes(self) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """The distances of a subset of each upper tooth's samples, and the areas that those stand for."""
        probes = {}
        for fdi, crown in self._jaws["upper"].surface.crowns.items():
            samples = crown.samples
            indices = sample_systematic_indices(samples.weights, PROBE_COUNT)
            distances = self._lower_field.compute_distances(samples.points[indices] + samples.centroid, 2 * MAX_GAP_MM)
            probes[fdi] = distances, np.full(PROBE_COUNT, samples.area / PROBE_COUNT)
        return probes

    def _describe_excess(self, max_gap: float, max_penetration: float) -> str:
        gaps = self.tooth_gaps
        # A misplaced jaw penetrates with many teeth, whereas a scan artefact affects one or two.
        if (penetration := -sorted(gaps.values())[len(gaps) // 6]) > max_penetration:
            return f"their teeth penetrate each other by {penetration:.1f} mm"
        lower_signs = {-get_mesial_sign(fdi) for fdi in self._jaws["lower"].teeth}
        for sign, side in ((1, "right"), (-1, "left")):
            side_gaps = [gap for fdi, gap in gaps.items() if get_mesial_sign(fdi) == sign]
            if len(side_gaps) > 2 and sign in lower_signs and min(side_gaps) > max_gap:
                return f"no teeth on the {side} come within {max_gap:g} mm of each other"
        return f"no teeth come within {max_gap:g} mm of each other" if min(gaps.values()) > max_gap else ""
