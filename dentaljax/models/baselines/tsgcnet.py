"""TSGCNet (Zhang et al., 2021): one stream of graph convolutions for coordinates, and one for normals."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dentaljax.config import Stage
from dentaljax.layers.basic import Linear, LinearNormLeakyRelu, identity
from dentaljax.layers.edges import FeatureGraph, Graph, apply_edge_layer
from dentaljax.layers.mode import Mode
from dentaljax.models.baselines.common import FeatureInputs, Features, GraphBaseline, SpatialTransformer, stack_features
from dentaljax.models.method import Batch, Objective, Segmenter
from dentaljax.ops.pooling import maximum

MIN_DENOMINATOR = 1e-3


@dataclass(frozen=True)
class TSGCNet(GraphBaseline):
    name: ClassVar[str] = "tsgcnet"
    title: ClassVar[str] = "TSGCNet"
    settings_fixed_by_weights: ClassVar[tuple[str, ...]] = ("normalisation", "scrambled_attention")

    # The original reshapes the attention input instead of transposing it, and its weights depend on that.
    scrambled_attention: bool = False

    @property
    def inputs(self) -> FeatureInputs:
        return FeatureInputs(self.normalisation)

    def objective(self, stage: Stage, classes: int) -> Objective:
        return Network(classes, self)


class CoordinateStage(nn.Module):
    features: int
    scrambled: bool

    @nn.compact
    def __call__(self, x: Features, graph: Graph, mode: Mode) -> Features:
        edges = apply_edge_layer(LinearNormLeakyRelu(self.features, name="edges"), x, graph, mode, edge="j, i")
        attention_input = x.swapaxes(1, 2).reshape(x.shape) if self.scrambled else x
        scores = apply_edge_layer(
            LinearNormLeakyRelu(self.features, name="attention"), attention_input, graph, mode, edge="i - j, j"
        )
        return (jax.nn.softmax(scores.astype(jnp.float32), axis=2) * edges).sum(2).astype(edges.dtype)


class NormalStage(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Features, graph: Graph, mode: Mode) -> Features:
        return maximum(
            apply_edge_layer(LinearNormLeakyRelu(self.features, name="edges"), x, graph, mode, edge="j, i"), 2
        )


class Network(Segmenter):
    settings: TSGCNet

    @nn.compact
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]:
        settings, width = self.settings, self.settings.width
        coordinates, normals = (
            x @ SpatialTransformer((width, 2 * width, 16 * width), name=name)(x, mode)
            for name, x in zip(
                ("coordinate_transform", "normal_transform"), jnp.split(stack_features(batch), 2, -1), strict=True
            )
        )
        # An edge tensor takes up to a gigabyte, so the backward pass recomputes it.
        rematerialise: Callable[..., Any] = nn.remat if mode.train else identity
        stages = []
        for stage in range(3):
            graph = FeatureGraph(settings.neighbours, name=f"graph{stage}")(coordinates)
            coordinate_stage = rematerialise(CoordinateStage)(
                width << stage, settings.scrambled_attention, name=f"coordinates{stage}"
            )
            coordinates = coordinate_stage(coordinates, graph, mode)
            normals = rematerialise(NormalStage)(width << stage, name=f"normals{stage}")(normals, graph, mode)
            stages.append((coordinates, normals))
        coordinates, normals = (
            LinearNormLeakyRelu(8 * width, name=name)(jnp.concatenate(stream, -1), mode=mode)
            for name, stream in zip(("coordinate_out", "normal_out"), zip(*stages, strict=True), strict=True)
        )

        coordinate_mean, normal_mean = (x.mean(-1, jnp.float32, keepdims=True) for x in (coordinates, normals))
        total = jnp.where(
            jnp.abs(coordinate_mean + normal_mean) < MIN_DENOMINATOR, MIN_DENOMINATOR, coordinate_mean + normal_mean
        )
        x = jnp.concatenate([coordinates * (coordinate_mean / total), normals * (normal_mean / total)], -1).astype(
            mode.dtype
        )
        x *= LinearNormLeakyRelu(16 * width, name="gate")(x, mode=mode)
        for index, factor in enumerate((8, 4, 2)):
            x = LinearNormLeakyRelu(factor * width, name=f"head{index}")(x, mode=mode)
        return Linear(self.classes, use_bias=False, name="out")(x)
