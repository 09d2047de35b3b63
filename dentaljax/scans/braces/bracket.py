"""The signed distance function of a bracket or molar tube, with its pad, hook and ligature."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from dentaljax.geometry.distance_fields import Field, gaussian, smooth_max, smooth_min
from dentaljax.scans.braces.appliance import Appliance
from dentaljax.scans.braces.sites import BondingSite
from dentaljax.scans.braces.volume import Points

_FIRST_MOLAR_POSITION = 6
_PAD_THICKNESS_MM = 0.45  # including the adhesive
_PENETRATION_DEPTH_MM = 0.7  # of the solid in the tooth, so that uneven enamel leaves no gap
_SLOT_HEIGHT_MM, _SLOT_DEPTH_MM = 0.56, 0.75  # the 0.022 inch system


def compute_rounded_box_distance(radius: float, *side_distances: Field) -> Field:
    """Return the signed distance to a box with edges of `radius`, from the distances to its sides on each axis."""
    excess = np.stack(side_distances) + radius
    return np.sqrt(np.square(np.maximum(excess, 0)).sum(0)) + np.minimum(excess.max(0), 0) - radius


@dataclass(frozen=True, eq=False)
class Bracket:
    site: BondingSite
    appliance: Appliance

    @property
    def is_tube(self) -> bool:
        return self.site.position >= _FIRST_MOLAR_POSITION

    @property
    def half_width(self) -> float:
        width = 4.1 if self.is_tube else min(max(0.5 * self.site.width, 2.5), 3.5)
        return self.appliance.scale * width / 2

    @property
    def half_height(self) -> float:
        return min(self.appliance.scale * (2.2 if self.is_tube else 3.2), max(0.65 * self.site.height, 2.2)) / 2

    @property
    def slot(self) -> Float[np.ndarray, " 3"]:
        """The centre of the archwire slot."""
        return self.site.centre + (self.appliance.depth - 0.6) * self.site.axes[2]

    @property
    def bounds(self) -> Float[np.ndarray, "2 3"]:
        centre = self.site.centre + np.array([0, -0.7, 0.7]) @ self.site.axes
        half_extent = np.array([self.half_width + 1.5, self.half_height + 2, 2.6]) @ np.abs(self.site.axes)
        return np.array([centre - half_extent, centre + half_extent])

    def compute_distance(self, points: Points) -> Field:
        tangential, occlusal, facial = self.site.to_local_coordinates(points)
        above_enamel = facial - self.site.curvatures[0] * tangential**2 - self.site.curvatures[1] * occlusal**2
        fillet_radius = self.appliance.fillet_radius
        if self.is_tube:
            body = self._compute_tube_distance(tangential, occlusal, facial)
        elif self.appliance.is_self_ligating:
            body = smooth_min(
                self._compute_twin_distance(tangential, occlusal, facial),
                self._compute_clip_distance(tangential, occlusal, facial),
                fillet_radius,
            )
        else:
            body = self._compute_twin_distance(tangential, occlusal, facial)
        if self.appliance.ligature_radius and not self.is_tube:
            body = smooth_min(body, self._compute_ligature_distance(tangential, occlusal, facial), fillet_radius / 2)
        if self.site.position in self.appliance.hook_positions:
            body = smooth_min(body, self._compute_hook_distance(tangential, occlusal, facial), fillet_radius)
        return np.maximum(
            smooth_min(body, self._compute_pad_distance(tangential, occlusal, above_enamel), fillet_radius),
            -above_enamel - _PENETRATION_DEPTH_MM,
        )

    def _compute_pad_distance(self, tangential: Field, occlusal: Field, above_enamel: Field) -> Field:
        margin = 0.8 if self.is_tube else 0.4
        outline = compute_rounded_box_distance(
            0.8, np.abs(tangential) - self.half_width - margin, np.abs(occlusal) - self.half_height - margin / 2 - 0.1
        )
        return compute_rounded_box_distance(0.2, outline, above_enamel - _PAD_THICKNESS_MM)

    def _compute_twin_distance(self, tangential: Field, occlusal: Field, facial: Field) -> Field:
        """Return the distance to a twin bracket: a stem and two pairs of tie wings, with the slot between them."""
        tangential, occlusal, depth = np.abs(tangential), np.abs(occlusal), self.appliance.depth
        stem = compute_rounded_box_distance(
            0.25, tangential - self.half_width, occlusal - self.half_height + 0.45, facial - depth + _SLOT_DEPTH_MM
        )
        half_wing = 0.33 * self.half_width
        wings = compute_rounded_box_distance(
            0.25,
            np.abs(tangential - self.half_width + half_wing) - half_wing,
            occlusal - self.half_height,
            np.abs(facial + 0.1 * occlusal**2 - depth + 0.55) - 0.55,
        )
        slot = np.maximum(occlusal - _SLOT_HEIGHT_MM / 2, depth - _SLOT_DEPTH_MM - facial)
        return smooth_max(smooth_min(stem, wings, self.appliance.fillet_radius), -slot, 0.15)

    def _compute_clip_distance(self, tangential: Field, occlusal: Field, facial: Field) -> Field:
        sides = np.abs(tangential) - 0.8 * self.half_width, np.abs(occlusal - 0.2) - 0.65 * self.half_height
        return compute_rounded_box_distance(0.35, *sides, facial - self.appliance.depth)

    def _compute_tube_distance(self, tangential: Field, occlusal: Field, facial: Field) -> Field:
        depth = self.appliance.depth
        block = compute_rounded_box_distance(
            0.5, np.abs(tangential) - self.half_width, np.abs(occlusal) - self.half_height, facial - depth
        )
        # A scanner captures only the first 0.5 mm of each opening.
        openings = compute_rounded_box_distance(
            0.2, self.half_width - 0.5 - np.abs(tangential), np.abs(occlusal) - 0.3, np.abs(facial - depth + 0.7) - 0.3
        )
        return smooth_max(block, -openings, 0.15)

    def _compute_ligature_distance(self, tangential: Field, occlusal: Field, facial: Field) -> Field:
        """Return the distance to a ring that passes under the tie wings and over the archwire."""
        radius = self.appliance.ligature_radius
        ring = compute_rounded_box_distance(
            0.9, np.abs(tangential) - self.half_width - 0.6 * radius, np.abs(occlusal) - self.half_height + 0.1
        )
        return np.hypot(ring, facial - self.appliance.depth + 1.05 - 0.8 * gaussian(occlusal, 0.9)) - radius

    def _compute_hook_distance(self, tangential: Field, occlusal: Field, facial: Field) -> Field:
        """Return the distance to a gingival post with a ball end: distal on a bracket, mesial on a tube."""
        distal = 1 if self.site.tooth > 8 else -1
        tangential = tangential * (-distal if self.is_tube else distal) - self.half_width + 0.55
        occlusal, facial = occlusal + self.half_height + 1.4, facial - self.appliance.depth + 0.75
        radius_squared = tangential**2 + facial**2
        post = np.sqrt(radius_squared + (occlusal - np.clip(occlusal, 0, 1.8)) ** 2) - 0.33
        return np.minimum(post, np.sqrt(radius_squared + occlusal**2) - 0.48)
