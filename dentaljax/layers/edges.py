"""Layers on the edges of a neighbour graph."""

from typing import Literal

import flax.linen as nn
from jaxtyping import Array, Float, Int

from dentaljax.backend.reference.primitives import add_in_float32
from dentaljax.layers.basic import LinearNormActivation
from dentaljax.layers.mode import Mode
from dentaljax.ops.neighbours import find_nearest_indices, gather_rows
from dentaljax.ops.primitives import apply_projection

Graph = Int[Array, "scans queries neighbours"]


def apply_edge_layer(
    layer: LinearNormActivation,
    features: Float[Array, "scans queries channels"],
    graph: Graph,
    mode: Mode,
    sources: Float[Array, "scans sources channels"] | None = None,
    edge: Literal["j - i, i", "i - j, j", "j, i"] = "j - i, i",
) -> Float[Array, "scans queries neighbours features"]:
    """Apply `layer` to the edge from each query i to each neighbour j, which indexes `sources` if given.

    The edge feature is linear in its endpoints, so they are projected before the gather instead of once per edge.
    """
    (first, second), bias = layer.linear.split_weights(features.shape[-1], features.shape[-1])
    neighbour_kernel, query_kernel = {
        "j - i, i": (first, second - first),
        "i - j, j": (second - first, first),
        "j, i": (first, second),
    }[edge]
    neighbours = gather_rows(apply_projection(features if sources is None else sources, neighbour_kernel), graph)
    return layer.normalise_and_activate(
        add_in_float32(neighbours, (apply_projection(features, query_kernel) + bias)[:, :, None]), mode
    )


class FeatureGraph(nn.Module):
    """The k-nearest-neighbour graph in feature space, recomputed in every pass."""

    neighbour_count: int
    include_self: bool = False

    def __call__(self, features: Float[Array, "scans points channels"]) -> Graph:
        first_rank = 0 if self.include_self else 1
        return find_nearest_indices(features, features, self.neighbour_count + first_rank)[..., first_rank:]
