"""The patch embedding of Point-MAE, Point-BERT, Point-GPT and Point-M2AE."""

from functools import partial

import flax.linen as nn
from jaxtyping import Array, Float

from dentaljax.backend.interface import PatchEmbeddingWeights
from dentaljax.layers.basic import BatchNorm, InitScheme, Linear
from dentaljax.layers.mode import Mode
from dentaljax.ops.fused_layers import embed_patches


class PatchNet(nn.Module):
    """A two-stage PointNet that embeds each patch as one token: shared MLP, max pool, concatenate, MLP, max pool."""

    widths: tuple[int, int, int]
    features: int
    init_scheme: InitScheme

    @nn.compact
    def __call__(
        self, patches: Float[Array, "scans patches points channels"], mode: Mode
    ) -> Float[Array, "scans patches features"]:
        first, middle, joint = self.widths
        linear = partial(Linear, init_scheme=self.init_scheme)
        weights = PatchEmbeddingWeights(
            first=linear(first, name="first").get_weights(patches.shape[-1]),
            first_norm=partial(BatchNorm(name="first_norm").compute_scale_and_shift, mode=mode),
            middle=linear(middle, name="middle").get_weights(first),
            joint=linear(joint, name="joint").get_weights(2 * middle),
            joint_norm=partial(BatchNorm(name="joint_norm").compute_scale_and_shift, mode=mode),
            out=linear(self.features, name="out").get_weights(joint),
        )
        return embed_patches(patches, weights, mode.dtype)
