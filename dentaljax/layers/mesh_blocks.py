"""Mesh-MAE's residual blocks for faces, clusters and tokens, and the pooling between those levels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from dentaljax.backend.reference.attention import compute_attention_weights
from dentaljax.layers.basic import Dropout, Linear
from dentaljax.layers.mesh_geometry import saturate_offsets, split_into_cells
from dentaljax.layers.mode import Mode
from dentaljax.ops.attention import compute_attention
from dentaljax.ops.neighbours import gather_rows
from dentaljax.ops.pooling import maximum

Features = Float[Array, "scans items width"]
Points = Float[Array, "scans items 3"]
NeighbourIndices = Int[Array, "scans items links"]
EdgeFeatures = Float[Array, "scans items links channels"]

# Attention decays with distance. The first head is global; the others range from the arch to about one tooth.
ATTENTION_LENGTH_SCALES_MM = (45.0, 6.0)


def normalise_rms(x: Float[Array, "*items width"]) -> Float[Array, "*items width"]:
    x_float32 = x.astype(jnp.float32)
    return (x_float32 * jax.lax.rsqrt((x_float32**2).mean(-1, keepdims=True) + 1e-6)).astype(x.dtype)


class ReluMlp(nn.Module):
    hidden_width: int
    features: int

    @nn.compact
    def __call__(self, *parts: Float[Array, "..."]) -> Float[Array, "... features"]:
        return Linear(self.features, name="out")(nn.relu(Linear(self.hidden_width, name="hidden")(*parts)))


class FaceBlock(nn.Module):
    """Diffusion across each face's three edges, scaled by `gates` so that it can stop at a crease."""

    @nn.compact
    def __call__(self, x: Features, neighbours: NeighbourIndices, gates: EdgeFeatures) -> Features:
        width, normalised = x.shape[-1], normalise_rms(x)
        diffusion = sum(
            gates[:, :, edge] * (gather_rows(normalised, neighbours[..., edge]) - normalised) for edge in range(3)
        )
        return x + ReluMlp(2 * width, width, name="mix")(jnp.concatenate([normalised, diffusion], -1))


class ClusterBlock(nn.Module):
    """Max aggregation over the nearest clusters, with an embedding of each one's relative position."""

    drop_path: float

    @nn.compact
    def __call__(
        self, x: Features, neighbours: NeighbourIndices, relative_position_embedding: EdgeFeatures, mode: Mode
    ) -> Features:
        width, normalised = x.shape[-1], normalise_rms(x)
        messages = Linear(relative_position_embedding.shape[-1], use_bias=False, name="send")(normalised)
        aggregated = maximum(gather_rows(messages, neighbours) + relative_position_embedding, 2) - messages
        update = ReluMlp(2 * width, width, name="mix")(jnp.concatenate([normalised, aggregated], -1))
        return x + Dropout(self.drop_path, per_scan=True)(update, mode)


class TokenBlock(nn.Module):
    head_count: int
    drop_path: float

    @nn.compact
    def __call__(self, x: Features, squared_distances: Float[Array, "scans items items"], mode: Mode) -> Features:
        scan_count, token_count, width = x.shape
        qkv = Linear(3 * width, name="qkv")(normalise_rms(x)).reshape(scan_count, token_count, 3, self.head_count, -1)
        queries, keys, values = jnp.unstack(qkv, axis=2)
        bias = (
            -jnp.append(0, jnp.geomspace(*ATTENTION_LENGTH_SCALES_MM, self.head_count - 1) ** -2)[:, None, None]
            * squared_distances[:, None]
        )
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "weights", compute_attention_weights(queries, keys, None, bias, causal=False))
        attended = compute_attention(queries, keys, values, bias=bias).reshape(x.shape)
        x += Dropout(self.drop_path, per_scan=True)(Linear(width, name="out")(attended), mode)
        update = ReluMlp(4 * width, width, name="mix")(normalise_rms(x))
        return x + Dropout(self.drop_path, per_scan=True)(update, mode)


class Pool(nn.Module):
    """Maximum and mean pooling over each cell's members and their offsets from its centroid."""

    cell_size: int
    hidden_width: int
    features: int

    @nn.compact
    def __call__(self, x: Features, offsets: Float[Array, "scans cells size 3"]) -> Features:
        members = jnp.concatenate(
            [split_into_cells(normalise_rms(x), self.cell_size), saturate_offsets(offsets).astype(x.dtype)], -1
        )
        members = nn.relu(Linear(self.hidden_width, name="member")(members))
        return Linear(self.features, name="out")(jnp.concatenate([maximum(members, 2), members.mean(2)], -1))


class Unpool(nn.Module):
    """Inverse-distance interpolation from the three nearest cells, modulated per channel by their offsets."""

    features: int

    @nn.compact
    def __call__(
        self, coarse: Features, nearest_cells: NeighbourIndices, offsets: Float[Array, "scans items 3 3"]
    ) -> Features:
        messages = Linear(self.features, name="send")(normalise_rms(coarse))
        inverse_distances = 1 / ((offsets**2).sum(-1, keepdims=True) + 0.25)
        distance_weights = (inverse_distances / inverse_distances.sum(2, keepdims=True)).astype(messages.dtype)
        slope, offsets = Linear(self.features, name="slope"), saturate_offsets(offsets)

        def weight_neighbour(rank: int) -> Features:
            weights = 1 + slope(offsets[:, :, rank])
            return (
                distance_weights[:, :, rank]
                * weights.astype(messages.dtype)
                * gather_rows(messages, nearest_cells[..., rank])
            )

        return weight_neighbour(0) + weight_neighbour(1) + weight_neighbour(2)
