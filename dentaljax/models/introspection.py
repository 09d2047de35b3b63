"""The features and attention weights of transformer blocks on an unmasked scan, at any stage of training."""

import re
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Float, Int

from dentaljax.config import Stage
from dentaljax.errors import require
from dentaljax.layers.mesh_blocks import TokenBlock
from dentaljax.layers.mode import Mode
from dentaljax.layers.transformer import TransformerBlock
from dentaljax.models.method import Batch, Example, Method, Objective, Variables, make_targets


class BlockOutput(NamedTuple):
    """One block's output, without the class and start tokens, which have no position on the scan."""

    members: Int[Array, "tokens members"]  # the faces whose centroid is each token's position
    features: Float[Array, "tokens width"]
    attention: Float[Array, "heads tokens tokens"]


def capture_block_outputs(
    method: Method, stage: Stage, classes: int, variables: Variables, example: Example
) -> list[BlockOutput]:
    """Return each block's output. Call it under `jax.jit`, which removes the head and other unused computation."""
    batch = {name: jnp.asarray(array)[None] for name, array in example.items()}
    blocks = capture_blocks(method, stage, classes, variables, batch)
    require(blocks, f"{method.title} has no transformer blocks, so it has no attention weights")
    return blocks


def make_inference_mode() -> Mode:
    """Return a mode with a fixed key, for networks that sample even at inference."""
    return Mode(key=jax.random.key(0))


def load_into_segmenter(
    method: Method, stage: Stage, classes: int, variables: Variables, batch: Batch
) -> tuple[Objective, Variables]:
    """Return the segmenter, which masks nothing, with the weights it would inherit from `stage` and zeros elsewhere."""
    segmenter = method.objective("finetune", classes)
    if stage != "finetune":
        shapes = jax.eval_shape(segmenter.initialise_variables, jax.random.key(0), batch | _make_dummy_targets(method))
        variables = method.transfer_weights("finetune", jax.tree.map(jnp.zeros_like, shapes), stage, variables)
    return segmenter, variables


def _make_dummy_targets(method: Method) -> Batch:
    return {name: jnp.asarray(array)[None] for name, array in make_targets(np.zeros(method.faces), "").items()}


def capture_blocks(method: Method, stage: Stage, classes: int, variables: Variables, batch: Batch) -> list[BlockOutput]:
    """Return the first scan's state after each transformer block, or nothing for a network without such blocks."""
    scales = [members[0] for members in method.get_token_faces(batch)]
    if not scales or "finetune" not in method.stages:
        return []
    segmenter, variables = load_into_segmenter(method, stage, classes, variables, batch)
    mode = make_inference_mode()
    _, state = segmenter.apply(
        variables, batch, mode, method="logits", rngs=mode.make_rngs(), capture_intermediates=_is_block
    )
    intermediates = flatten_dict(state.get("intermediates", {}), sep="/")
    sorted_paths = sorted(intermediates, key=lambda path: [int(number) for number in re.findall(r"\d+", path)])
    outputs, weights = (
        [intermediates[path][0][0] for path in sorted_paths if path.endswith(suffix)] for suffix in ("__", "weights")
    )

    blocks = []
    for features, attention in zip(outputs, weights, strict=True):
        members = max((scale for scale in scales if len(scale) <= len(features)), key=len)
        prefix_length = len(features) - len(members)
        blocks.append(BlockOutput(members, features[prefix_length:], attention[:, prefix_length:, prefix_length:]))
    return blocks


def _is_block(module: nn.Module, method_name: str) -> bool:
    return isinstance(module, TransformerBlock | TokenBlock) and method_name == "__call__"
