"""The transformer of Point-MAE, Point-BERT, Point-GPT and Point-M2AE."""

from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from dentaljax.backend.reference.attention import compute_attention_weights
from dentaljax.layers.basic import Dropout, InitScheme, LayerNorm, Linear
from dentaljax.layers.mode import Mode
from dentaljax.ops.attention import compute_attention
from dentaljax.ops.primitives import gelu

POSITION_HIDDEN_WIDTH = 128  # of the MLP that embeds a patch centre

Tokens = Float[Array, "scans tokens width"]
AttentionMask = Bool[Array, "#scans #tokens tokens"]  # which keys each query may attend to


def compute_drop_path_rates(depth: int, max_rate: float) -> tuple[float, ...]:
    return tuple(max_rate * block / max(depth - 1, 1) for block in range(depth))


class Mlp(nn.Module):
    hidden_width: int
    features: int
    init_scheme: InitScheme = "uniform"

    @nn.compact
    def __call__(self, x: Float[Array, "*items channels"]) -> Float[Array, "*items features"]:
        x = gelu(Linear(self.hidden_width, init_scheme=self.init_scheme, name="hidden")(x))
        return Linear(self.features, init_scheme=self.init_scheme, name="out")(x)


class Attention(nn.Module):
    head_count: int
    init_scheme: InitScheme
    gpt: bool

    @nn.compact
    def __call__(self, x: Tokens, attention_mask: AttentionMask | None, first_query: int) -> Tokens:
        scan_count, token_count, width = x.shape
        qkv = Linear(3 * width, self.gpt, "xavier" if self.gpt else self.init_scheme, name="qkv")(x)
        queries, keys, values = (
            part.reshape(scan_count, token_count, self.head_count, -1) for part in jnp.split(qkv, 3, -1)
        )
        queries, mask = queries[:, first_query:], None
        if attention_mask is not None:
            mask = jnp.broadcast_to(attention_mask, (len(attention_mask), token_count, token_count))[
                :, None, first_query:
            ]
        if self.is_mutable_collection("intermediates"):
            self.sow("intermediates", "weights", compute_attention_weights(queries, keys, mask, None, self.gpt))
        attended = compute_attention(queries, keys, values, mask, causal=self.gpt).reshape(scan_count, -1, width)
        return Linear(width, init_scheme=self.init_scheme, name="out")(attended)


class TransformerBlock(nn.Module):
    head_count: int
    drop_path: float
    init_scheme: InitScheme
    gpt: bool

    @nn.compact
    def __call__(self, x: Tokens, mode: Mode, attention_mask: AttentionMask | None, first_query: int) -> Tokens:
        width = x.shape[-1]
        normalised = LayerNorm(name="attention_norm")(x)
        attention = Attention(self.head_count, self.init_scheme, self.gpt, name="attention")
        update = attention(normalised.astype(mode.dtype), attention_mask, first_query)
        # Point-GPT's residual starts from the normalised value.
        x = (normalised if self.gpt else x)[:, first_query:]
        x += Dropout(self.drop_path, per_scan=True)(update, mode)
        update = Mlp(4 * width, width, self.init_scheme, name="mlp")(LayerNorm(name="mlp_norm")(x).astype(mode.dtype))
        return x + Dropout(self.drop_path, per_scan=True)(update, mode)


class Transformer(nn.Module):
    """One block per drop-path rate. Position embeddings are added before every block, as in the original code.

    The residual stream is float32, so that small updates are not lost to rounding.
    """

    head_count: int
    drop_path_rates: Sequence[float]
    init_scheme: InitScheme
    gpt: bool = False  # Point-GPT's blocks: causal, with a query bias, and a residual from the normalised input

    @nn.compact
    def __call__(
        self,
        x: Tokens,
        positions: Tokens,
        mode: Mode,
        attention_mask: AttentionMask | None = None,
        skipped_token_count: int = 0,
    ) -> list[Tokens]:
        """Return each block's output. The last block neither computes nor returns the first `skipped_token_count`
        tokens.
        """
        outputs = []
        for index, rate in enumerate(self.drop_path_rates):
            first_query = skipped_token_count if index == len(self.drop_path_rates) - 1 else 0
            block = TransformerBlock(self.head_count, rate, self.init_scheme, self.gpt, name=f"block{index}")
            x = block(x.astype(jnp.float32) + positions, mode, attention_mask, first_query)
            outputs.append(x)
        return outputs


def select_head_inputs(outputs: list[Tokens]) -> list[Tokens]:
    """Return the outputs at one, two and three thirds of the depth: blocks 4, 8 and 12 of 12."""
    return [outputs[-(-len(outputs) * third // 3) - 1] for third in (1, 2, 3)]


def prepend_tokens(prefix: list[Float[Array, "..."]], tokens: Tokens) -> Tokens:
    scan_count, _, width = tokens.shape
    return jnp.concatenate([*(jnp.broadcast_to(token, (scan_count, 1, width)) for token in prefix), tokens], 1)
