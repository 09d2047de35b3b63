"""MeshSegNet (Lian et al., 2020): a PointNet with features averaged over neighbourhoods of two radii."""

from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from dentaljax.config import Fraction, NonNegativeFloat, Stage
from dentaljax.errors import require
from dentaljax.layers.basic import Dropout, Linear, LinearNormActivation
from dentaljax.layers.mode import Mode
from dentaljax.models.baselines.common import Baseline, FeatureInputs, Features, SpatialTransformer, stack_features
from dentaljax.models.method import Batch, Objective, Segmenter
from dentaljax.ops.pooling import maximum
from dentaljax.ops.radius_search import sum_within_radius


@dataclass(frozen=True)
class MeshSegNet(Baseline):
    name: ClassVar[str] = "meshsegnet"
    title: ClassVar[str] = "MeshSegNet"

    radii: tuple[NonNegativeFloat, NonNegativeFloat] = (0.1, 0.2)  # in the unit box
    vertex_normals: bool = False  # 24 values per face, as in the paper, instead of 15
    dropout: Fraction = 0.5

    @property
    def inputs(self) -> FeatureInputs:
        return FeatureInputs(self.normalisation, self.vertex_normals)

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Network(classes, self)

    def validate_settings(self) -> None:
        require(min(self.radii) > 0, f"model.radii must be above 0, not {self.radii}")


class GraphConstrainedModule(nn.Module):
    """Fuses each face's features with their mean within each of `radii`."""

    radii: tuple[float, ...]
    branch_width: int

    @nn.compact
    def __call__(self, x: Features, points: Float[Array, "scans faces 3"], mode: Mode) -> Features:
        branches = [LinearNormActivation(self.branch_width, name="own")(x, mode=mode)]
        for index, radius in enumerate(self.radii):
            layer = LinearNormActivation(self.branch_width, name=f"ball{index}")
            # The mean is linear, so it is taken after the projection. The column of ones counts the neighbours.
            sums = sum_within_radius(jnp.concatenate([layer.linear(x), jnp.ones_like(x[..., :1])], -1), points, radius)
            branches.append(layer.normalise_and_activate(sums[..., :-1] / sums[..., -1:], mode))
        return LinearNormActivation(x.shape[-1], name="join")(jnp.concatenate(branches, -1), mode=mode)


class Network(Segmenter):
    settings: MeshSegNet

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings, width, points = self.settings, self.settings.width, batch["box_points"]

        def apply_mlp(name: str, x: Features, *factors: int) -> Features:
            for index, factor in enumerate(factors):
                x = LinearNormActivation(factor * width, name=f"{name}{index}")(x, mode=mode)
            return x

        x = apply_mlp("stem", stack_features(batch), 1, 1)
        transformed = x @ SpatialTransformer((width, 2 * width, 8 * width), normalise_pooled=True, name="transform")(
            x, mode
        )
        transformed = transformed.astype(mode.dtype)
        x = GraphConstrainedModule(settings.radii[:1], max(width // 2, 1), name="near")(transformed, points, mode)
        deep = Dropout(settings.dropout)(apply_mlp("deep", x, 1, 2, 8), mode)
        context = GraphConstrainedModule(settings.radii, 2 * width, name="far")(deep, points, mode)
        x = LinearNormActivation(4 * width, name="fuse")(
            maximum(context, 1)[:, None], transformed, deep, context, mode=mode
        )
        x = Dropout(settings.dropout)(apply_mlp("head", x, 4, 2), mode)
        return Linear(self.classes, name="out")(LinearNormActivation(2 * width, name="last")(x, mode=mode))
