"""PointNeXt-S (Qian et al., 2022), in its form for scene segmentation."""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from dentaljax.backend.reference.primitives import add_in_float32
from dentaljax.config import Count, Fraction, NonNegativeFloat, Stage
from dentaljax.errors import require
from dentaljax.layers.basic import Dropout, Linear, LinearNormActivation, identity
from dentaljax.layers.mode import Mode
from dentaljax.models.baselines.common import Baseline, Features
from dentaljax.models.method import Batch, Example, Objective, Segmenter
from dentaljax.models.patches import PointInputs, sample_centre_indices
from dentaljax.ops.neighbours import gather_rows, interpolate_inverse_distance
from dentaljax.ops.pooling import maximum
from dentaljax.ops.radius_search import find_within_radius
from dentaljax.scans.groupings import find_neighbour_indices

LEVEL_COUNT = 4


@dataclass(frozen=True)
class LevelInputs(PointInputs):
    """Each level keeps a quarter of the previous one. Ball queries depend on the scale, so they are not cached."""

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        groupings: Example = {}
        for level in range(LEVEL_COUNT):
            # Farthest point sampling of points that are already in that order returns their prefix.
            count = len(points) // 4
            index = np.arange(count, dtype=np.uint16) if level else sample_centre_indices(points, count)
            groupings |= {
                f"centre_index{level}": index,
                f"nearest{level}": find_neighbour_indices(points, points[index], 3),
            }
            points = points[index]
        return groupings


@dataclass(frozen=True)
class PointNeXt(Baseline):
    name: ClassVar[str] = "pointnext"
    title: ClassVar[str] = "PointNeXt"

    width: Count = 32
    neighbours: Count = 32
    radii: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] = (0.1, 0.2, 0.4, 0.8)
    dropout: Fraction = 0.5

    @property
    def inputs(self) -> LevelInputs:
        return LevelInputs(self.normalisation)

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Network(classes, self)

    def validate_settings(self) -> None:
        require(
            self.faces >= 3 * 4**LEVEL_COUNT,
            f"model.faces must be at least {3 * 4**LEVEL_COUNT} for PointNeXt, not {self.faces}",
        )
        require(min(self.radii) > 0, f"model.radii must be above 0, not {self.radii}")


class SetAbstraction(nn.Module):
    radius: float
    neighbour_count: int

    @nn.compact
    def __call__(self, x: Features, points: Array, centre_index: Array, mode: Mode) -> Features:
        width, centres = x.shape[-1], gather_rows(points, centre_index)
        neighbours = find_within_radius(centres, points, self.radius, self.neighbour_count)
        first = LinearNormActivation(width, use_bias=False, name="first")
        from_offsets, from_features = first.linear.project_parts(
            (gather_rows(points, neighbours) - centres[:, :, None]) / self.radius, x
        )
        edges = first.normalise_and_activate(add_in_float32(from_offsets, gather_rows(from_features, neighbours)), mode)
        pooled = maximum(LinearNormActivation(2 * width, identity, use_bias=False, name="second")(edges, mode=mode), 2)
        return nn.relu(pooled + Linear(2 * width, name="skip")(gather_rows(x, centre_index)))


class Network(Segmenter):
    settings: PointNeXt

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings = self.settings
        points, skips = [batch["points"]], [Linear(settings.width, name="stem")(batch["points"])]
        for level, radius in enumerate(settings.radii):
            centre_index = batch[f"centre_index{level}"]
            skips.append(
                SetAbstraction(radius, settings.neighbours, name=f"down{level}")(
                    skips[-1], points[-1], centre_index, mode
                )
            )
            points.append(gather_rows(points[-1], centre_index))

        x = skips.pop()
        for level, skip in reversed(list(enumerate(skips))):
            first = LinearNormActivation(skip.shape[-1], use_bias=False, name=f"up{level}_first")
            from_skip, from_coarser = first.linear.project_parts(skip, x)
            interpolated = interpolate_inverse_distance(
                from_coarser, points[level + 1], points[level], batch[f"nearest{level}"], power=1
            )
            x = first.normalise_and_activate(from_skip + interpolated, mode)
            x = LinearNormActivation(skip.shape[-1], use_bias=False, name=f"up{level}_second")(x, mode=mode)
        x = LinearNormActivation(settings.width, use_bias=False, name="last")(x, mode=mode)
        return Linear(self.classes, name="out")(Dropout(settings.dropout)(x, mode))
