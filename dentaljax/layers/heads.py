"""Layers that upsample token features to faces."""

from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dentaljax.backend.interface import PropagationWeights
from dentaljax.layers.basic import Dropout, Linear, LinearNormActivation
from dentaljax.layers.mode import Mode
from dentaljax.ops.fused_layers import propagate_features
from dentaljax.ops.neighbours import compute_inverse_distance_weights
from dentaljax.ops.pooling import maximum


class FeaturePropagation(nn.Module):
    """PointNet++'s feature propagation: two layers on [position, interpolated features]."""

    hidden_width: int
    features: int

    @nn.compact
    def __call__(
        self,
        features: Float[Array, "scans sources channels"],
        sources: Float[Array, "scans sources 3"],
        queries: Float[Array, "scans queries 3"],
        index: Int[Array, "scans queries 3"],
        mode: Mode,
    ) -> Float[Array, "scans queries features"]:
        first, second = (
            LinearNormActivation(self.hidden_width, name="first"),
            LinearNormActivation(self.features, name="second"),
        )
        weights = PropagationWeights(
            first=first.linear.get_weights(3 + features.shape[-1]),
            first_norm=partial(first.norm.compute_scale_and_shift, mode=mode),
            second=second.linear.get_weights(self.hidden_width),
        )
        interpolation_weights = compute_inverse_distance_weights(sources, queries, index)
        x = propagate_features(features.astype(mode.dtype), queries, index, interpolation_weights, weights)
        return second.normalise_and_activate(x, mode)


class SegmentationHead(nn.Module):
    """The head of Point-MAE and Point-GPT: an MLP on the propagated tokens and their global maximum and mean."""

    widths: tuple[int, int, int, int]
    dropout: float
    class_count: int

    @nn.compact
    def __call__(
        self,
        tokens: Float[Array, "scans patches channels"],
        centres: Float[Array, "scans patches 3"],
        queries: Float[Array, "scans faces 3"],
        nearest_centres: Int[Array, "scans faces 3"],
        mode: Mode,
    ) -> Float[Array, "scans faces classes"]:
        hidden_width, propagated_width, first_width, second_width = self.widths
        x = FeaturePropagation(hidden_width, propagated_width, name="propagation")(
            tokens, centres, queries, nearest_centres, mode
        )
        global_features = jnp.concatenate([maximum(tokens, 1), tokens.mean(1)], -1)[:, None]
        x = Dropout(self.dropout)(LinearNormActivation(first_width, name="first")(x, global_features, mode=mode), mode)
        return Linear(self.class_count, name="out")(LinearNormActivation(second_width, name="second")(x, mode=mode))
