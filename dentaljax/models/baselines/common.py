"""Settings, inputs and layers shared by the baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from dentaljax.config import Count, Stage
from dentaljax.geometry.mesh import Mesh
from dentaljax.layers.basic import Linear, LinearNormActivation, LinearNormLeakyRelu, NormStatistics
from dentaljax.layers.edges import Graph, apply_edge_layer
from dentaljax.layers.mode import Mode
from dentaljax.models.method import Batch, Example, Inputs, Method
from dentaljax.models.validation import require_at_most
from dentaljax.ops.pooling import maximum
from dentaljax.scans.features import compute_face_features

Features = Float[Array, "scans faces channels"]


@dataclass(frozen=True)
class Baseline(Method):
    stages: ClassVar[tuple[Stage, ...]] = ("finetune",)

    width: Count = 64  # of the first layers; the other widths are multiples of it


@dataclass(frozen=True)
class GraphBaseline(Baseline):
    neighbours: Count = 32

    def validate_settings(self) -> None:
        require_at_most("model.neighbours", self.neighbours, "model.faces - 1", self.faces - 1)


@dataclass(frozen=True)
class FeatureInputs(Inputs):
    vertex_normals: bool = True

    def __call__(self, mesh: Mesh) -> Example:
        features = compute_face_features(mesh, self.normalisation, self.vertex_normals)
        return features | self.group_points(features["box_points"])

    def group_points(self, points: Float[np.ndarray, "points 3"]) -> Example:
        return {}


def stack_features(batch: Batch) -> Features:
    """Return, per face: three corners, the centroid, any vertex normals, and the face normal."""
    vectors = jnp.concatenate([batch["corners"], batch["box_points"][:, :, None], batch["normals"]], 2)
    return vectors.reshape(*vectors.shape[:2], -1)


class EdgeConv(nn.Module):
    features: int
    layer_count: int = 2
    statistics: NormStatistics = "running"

    @nn.compact
    def __call__(self, x: Features, graph: Graph, mode: Mode) -> Features:
        first, *rest = (
            LinearNormLeakyRelu(self.features, statistics=self.statistics, name=f"layer{index}")
            for index in range(self.layer_count)
        )
        edges = apply_edge_layer(first, x, graph, mode)
        for layer in rest:
            edges = layer(edges, mode=mode)
        return maximum(edges, 2)


class SpatialTransformer(nn.Module):
    """PointNet's T-Net: predicts, for each scan, a matrix by which to multiply its features."""

    widths: tuple[int, int, int]
    activation: Callable[[Array], Array] = nn.relu
    normalise_pooled: bool = False

    @nn.compact
    def __call__(self, x: Features, mode: Mode) -> Float[Array, "scans channels channels"]:
        channels = x.shape[-1]
        for index, width in enumerate(self.widths):
            x = LinearNormActivation(width, self.activation, name=f"faces{index}")(x, mode=mode)
        x = maximum(x, 1)
        for index, width in enumerate((self.widths[-1] // 2, self.widths[-1] // 4)):
            if self.normalise_pooled:
                x = LinearNormActivation(width, self.activation, name=f"pooled{index}")(x, mode=mode)
            else:
                x = self.activation(Linear(width, name=f"pooled{index}")(x))
        return Linear(channels**2, name="out")(x).reshape(-1, channels, channels) + jnp.eye(channels)
