"""Basic layers, with PyTorch's constants and initial values so that its weights and recipes transfer.

A layer computes in the dtype of its input. Weights and normalisation statistics are always float32.
"""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Literal

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from dentaljax.backend.interface import LinearWeights, Moments
from dentaljax.backend.reference.primitives import add_in_float32
from dentaljax.layers.initialisers import SMALL_NORMAL_INITIALISER, make_uniform_initialiser
from dentaljax.layers.mode import Mode
from dentaljax.ops.dropout import sample_dropout_mask
from dentaljax.ops.primitives import apply_projection, compute_moments, flatten_rows

InitScheme = Literal["uniform", "normal", "xavier"]
NormStatistics = Literal["running", "current", "group"]  # batch norm with or without running statistics; group norm
EPSILON = 1e-5


def identity(x: Array) -> Array:
    return x


def leaky_relu(x: Array) -> Array:
    return nn.leaky_relu(x, 0.2)


class Linear(nn.Module):
    features: int
    use_bias: bool = True
    init_scheme: InitScheme = "uniform"

    @nn.compact
    def get_weights(self, input_width: int) -> LinearWeights:
        kernel_init, bias_init = {
            "uniform": (make_uniform_initialiser(input_width**-0.5), make_uniform_initialiser(input_width**-0.5)),
            "normal": (SMALL_NORMAL_INITIALISER, nn.initializers.zeros),
            "xavier": (make_uniform_initialiser((6 / (input_width + self.features)) ** 0.5), nn.initializers.zeros),
        }[self.init_scheme]
        kernel = self.param("kernel", kernel_init, (input_width, self.features))
        bias = self.param("bias", bias_init, (self.features,)) if self.use_bias else jnp.zeros(self.features)
        return LinearWeights(kernel, bias)

    def split_weights(self, *widths: int) -> tuple[list[Float[Array, "_ out"]], Float[Array, " out"]]:
        """Return the kernel, split by rows for an input concatenated from parts of `widths`, and the bias."""
        kernel, bias = self.get_weights(sum(widths))
        return jnp.split(kernel, list(itertools.accumulate(widths[:-1]))), bias

    def project_parts(self, *parts: Float[Array, "..."]) -> list[Float[Array, "... out"]]:
        """Return terms whose sum is the layer's output on the concatenated `parts`.

        Each part can then be projected at its smallest size, before it is gathered or broadcast.
        """
        kernels, bias = self.split_weights(*(part.shape[-1] for part in parts))
        *others, last = map(apply_projection, parts, kernels)
        return [*others, add_in_float32(last, bias) if self.use_bias else last]

    def __call__(self, *parts: Float[Array, "..."]) -> Float[Array, "... out"]:
        """Apply the layer to the concatenation of `parts`, which broadcast against each other."""
        return add_in_float32(*self.project_parts(*parts))


class LayerNorm(nn.LayerNorm):
    epsilon: float = EPSILON


class BatchNorm(nn.Module):
    """Batch normalisation over all devices and every axis but the last."""

    track_running_statistics: bool = True  # if false, inference also uses the statistics of its input

    def __call__(self, x: Float[Array, "*items channels"], mode: Mode) -> Float[Array, "*items channels"]:
        rows = flatten_rows(x)
        scale, shift = self.compute_scale_and_shift(compute_moments(rows), len(rows), mode)
        return (rows * scale + shift).astype(rows.dtype).reshape(x.shape)

    @nn.compact
    def compute_scale_and_shift(
        self, local_moments: Moments, row_count: int, mode: Mode
    ) -> tuple[Float[Array, " channels"], Float[Array, " channels"]]:
        """Return the normalising scale and shift, given the moments of this device's `row_count` rows."""
        shape = local_moments.mean.shape
        mean = mode.average_over_devices(local_moments.mean)
        variance = mode.average_over_devices(local_moments.variance + (local_moments.mean - mean) ** 2)
        if self.track_running_statistics:
            running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
            running_variance = self.variable("batch_stats", "var", jnp.ones, shape)
            if mode.train:
                row_count *= mode.device_count
                running_mean.value += mode.statistics_momentum * (mean - running_mean.value)
                running_variance.value += mode.statistics_momentum * (
                    variance * (row_count / max(row_count - 1, 1)) - running_variance.value
                )
            else:
                mean, variance = running_mean.value, running_variance.value
        scale = self.param("scale", nn.initializers.ones, shape) * jax.lax.rsqrt(variance + EPSILON)
        return scale, self.param("bias", nn.initializers.zeros, shape) - mean * scale


class GroupNorm(nn.GroupNorm):
    num_groups: int | None = 4
    epsilon: float = EPSILON
    use_fast_variance: bool = False


class Dropout(nn.Module):
    """Element-wise dropout or, with `per_scan`, drop-path (stochastic depth)."""

    rate: float
    per_scan: bool = False

    def __call__(self, x: Float[Array, "scans ..."], mode: Mode) -> Float[Array, "scans ..."]:
        if not mode.train or mode.key is None or self.rate == 0:
            return x
        shape = (1,) * (x.ndim - 1) if self.per_scan else x.shape[1:]
        keys = mode.derive_scan_keys("/".join(self.path), len(x))
        keep_mask = sample_dropout_mask(keys, 1 - self.rate, shape)
        return jnp.where(keep_mask, x / (1 - self.rate), 0)


class LinearNormActivation(nn.Module):
    """A linear map of the concatenated inputs, a normalisation and an activation. The output has `mode.dtype`."""

    features: int
    activation: Callable[[Array], Array] = nn.relu
    use_bias: bool = True
    statistics: NormStatistics = "running"

    def setup(self) -> None:
        self.linear = Linear(self.features, self.use_bias)
        self.norm = GroupNorm() if self.statistics == "group" else BatchNorm(self.statistics == "running")

    def __call__(self, *parts: Float[Array, "..."], mode: Mode) -> Float[Array, "... features"]:
        return self.normalise_and_activate(self.linear(*parts), mode)

    def normalise_and_activate(
        self, projected: Float[Array, "... features"], mode: Mode
    ) -> Float[Array, "... features"]:
        """Apply the steps after the linear map, for callers that compute `projected` from its terms."""
        norm, x = self.norm, projected.astype(mode.dtype)
        return self.activation(norm(x).astype(mode.dtype) if isinstance(norm, GroupNorm) else norm(x, mode))


LinearNormLeakyRelu = partial(LinearNormActivation, activation=leaky_relu, use_bias=False)
