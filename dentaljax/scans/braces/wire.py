"""The spans of the archwire, and the webbing artefact that a scanner adds between archwire and teeth."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Float
from scipy.interpolate import CubicHermiteSpline
from scipy.ndimage import gaussian_filter1d

from dentaljax.geometry.distance_fields import Field, smooth_min
from dentaljax.scans.braces.bracket import Bracket, compute_rounded_box_distance
from dentaljax.scans.braces.volume import TRUNCATION_DISTANCE_MM, GridValues, Points, VoxelGrid

_PATH_SAMPLE_COUNT = 48
_MAX_SPAN_LENGTH_MM = 26  # the archwire is interrupted at longer gaps
_SPECULAR_DILATION_MM = 0.1  # specular metal is scanned thicker by this on each side
_WEB_THICKNESS_MM = 0.56


@dataclass(frozen=True, eq=False)
class WireSpan:
    """The archwire between two consecutive slots."""

    path: Float[np.ndarray, "samples 3"]
    section: tuple[float, float]  # height and depth
    web_depths: Float[np.ndarray, " samples"]

    @property
    def axes(self) -> Float[np.ndarray, "3 3"]:
        """The local axes as rows: along the chord, occlusal and facial."""
        tangential = self.path[-1] - self.path[0]
        facial = np.cross((0, 0, 1), tangential)
        axes = np.array([tangential, np.cross(tangential, facial), facial])
        return axes / np.linalg.norm(axes, axis=1, keepdims=True)

    @property
    def bounds(self) -> Float[np.ndarray, "2 3"]:
        points = np.concatenate([self.path, self.path - self.web_depths[:, None] * self.axes[2]])
        return np.array([points.min(0) - 0.5 - TRUNCATION_DISTANCE_MM, points.max(0) + 0.5 + TRUNCATION_DISTANCE_MM])

    def compute_distance(self, points: Points) -> Field:
        tangential, occlusal, facial = np.tensordot(self.axes, points, (1, -1))
        path_tangential, path_occlusal, path_facial = self.axes @ self.path.T
        occlusal = occlusal - np.interp(tangential, path_tangential, path_occlusal)
        facial = facial - np.interp(tangential, path_tangential, path_facial)
        slope_factor = np.interp(tangential, path_tangential, np.hypot(1, np.gradient(path_facial, path_tangential)))
        end_distance = np.maximum(path_tangential[0] - tangential, tangential - path_tangential[-1]) - 0.3
        half_height, half_depth = (side / 2 + _SPECULAR_DILATION_MM for side in self.section)
        radius = half_height if half_height == half_depth else 0.2
        wire = compute_rounded_box_distance(
            radius, end_distance, np.abs(occlusal) - half_height, np.abs(facial) / slope_factor - half_depth
        )
        web_distance = np.maximum(facial, -facial - np.interp(tangential, path_tangential, self.web_depths))
        flare = 0.1 * np.clip(-facial, 0, 2)
        web_side_distance = np.abs(occlusal) - _WEB_THICKNESS_MM / 2 - flare
        return smooth_min(wire, compute_rounded_box_distance(0.2, end_distance, web_side_distance, web_distance), 0.05)

    def add_webbing(self, grid: VoxelGrid, jaw: GridValues, max_gap: float) -> "WireSpan":
        """Return this span with webbing wherever `jaw` is less than `max_gap` mm lingual to the archwire."""
        depths = np.arange(0, max_gap, 0.2)
        if not len(depths):
            return self
        inside: Bool[np.ndarray, "samples depths"]
        inside = grid.interpolate(jaw, self.path[:, None] - depths[:, None] * self.axes[2]) < 0
        web_depths = np.where(inside.any(1), depths[inside.argmax(1)] + 0.5, 0)
        return replace(self, web_depths=gaussian_filter1d(web_depths, 1))


def build_archwire(rng: np.random.Generator, brackets: list[Bracket], section: tuple[float, float]) -> list[WireSpan]:
    """Return the spans through the slots of `brackets`, which must be in class order."""
    spans = []
    for first, second in pairwise(brackets):
        chord = second.slot - first.slot
        length = np.linalg.norm(chord)
        directions = np.array([first.site.axes[0], second.site.axes[0]])
        if not 1 < length < _MAX_SPAN_LENGTH_MM or (directions @ chord).min() < 0.2 * length:
            continue
        # The archwire is straight inside each slot, and protrudes distally from the terminal brackets.
        overhangs = [
            bracket.half_width + rng.uniform(0, 1.2) if bracket is end else 0
            for bracket, end in ((first, brackets[0]), (second, brackets[-1]))
        ]
        straight_length = min(first.half_width, second.half_width, length / 4)
        knots = np.array(
            [-overhangs[0] - 0.01, straight_length, length - straight_length, length + overhangs[1] + 0.01]
        )
        tangents = np.repeat(0.7 * directions + 0.3 * chord / length, 2, axis=0)
        points = np.repeat([first.slot, second.slot], 2, axis=0) + (knots - (0, 0, length, length))[:, None] * tangents
        path = CubicHermiteSpline(knots, points, tangents)(np.linspace(knots[0], knots[-1], _PATH_SAMPLE_COUNT))
        spans.append(WireSpan(path, section, np.zeros(_PATH_SAMPLE_COUNT)))
    return spans
