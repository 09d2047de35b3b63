"""A backbone's features for a whole, unmasked scan, from any method at any stage."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array, Float, Int

from dentaljax.config import Stage
from dentaljax.errors import require
from dentaljax.models.dvae import Dvae
from dentaljax.models.introspection import capture_blocks, load_into_segmenter, make_inference_mode
from dentaljax.models.mesh_mae import MeshMAE
from dentaljax.models.method import Batch, Example, Method, Objective, Variables


class FeatureLevel(NamedTuple):
    """Features at one resolution. A row is located at the centroid of its member faces."""

    members: Int[Array, "rows members"]
    features: Float[Array, "rows width"]


class _ModuleCall(NamedTuple):
    path: tuple[str, ...]
    is_linear: bool
    inputs: Any
    outputs: Any


@partial(jax.jit, static_argnames=("method", "stage", "classes"))
def extract_feature_levels(
    method: Method, stage: Stage, classes: int, variables: Variables, example: Example
) -> list[FeatureLevel]:
    """Return the levels from fine to coarse, or none if the method's features cannot be identified.

    Layers after those that produce the features are traced, but removed by the compiler.
    """
    batch = {name: jnp.asarray(array)[None] for name, array in example.items()}
    with jax.default_matmul_precision("highest"):  # for the same features on a GPU as on a CPU
        levels = _find_levels(method, stage, classes, variables, batch)
    return [level._replace(features=level.features.astype(jnp.float32)) for level in levels]


def _find_levels(method: Method, stage: Stage, classes: int, variables: Variables, batch: Batch) -> list[FeatureLevel]:
    faces = jnp.arange(method.faces)[:, None]
    mode, objective = make_inference_mode(), method.objective(stage, classes)

    def apply_method(module: Objective, variables: Variables, name: str, *arguments: Any) -> Any:
        return module.apply(variables, batch, mode, *arguments, method=name, rngs=mode.make_rngs())

    if (custom_features := apply_method(objective, variables, "extract_features")) is not None:
        require(
            custom_features.shape[:-1] == (1, method.faces),
            f"extract_features must return shape (1, {method.faces}, width) for one scan, not {custom_features.shape}",
        )
        return [FeatureLevel(faces, custom_features[0])]
    tokens = [members[0] for members in method.get_token_faces(batch)]
    if isinstance(objective, Dvae):  # the patch embedding, which Point-BERT's backbone inherits
        calls = _record_calls(lambda: apply_method(objective, variables, "__call__", jnp.float32(1)))
        return _select_last([call.outputs for call in calls if call.path == ("coder", "embed")], tokens)
    if "finetune" not in method.stages:
        return []
    if not isinstance(method, MeshMAE) and (blocks := capture_blocks(method, stage, classes, variables, batch)):
        last_block_per_scale = {len(block.members): block for block in blocks}.values()
        return [FeatureLevel(block.members, jax.nn.standardize(block.features)) for block in last_block_per_scale]

    segmenter, variables = load_into_segmenter(method, stage, classes, variables, batch)
    calls = _record_calls(lambda: apply_method(segmenter, variables, "logits"))
    outputs = [call.outputs for call in calls if call.path[:1] == ("backbone",)]
    if isinstance(method, MeshMAE):
        features = [jax.nn.standardize(scale.features[0]) for scale in outputs[-1]]
        return [FeatureLevel(batch["order"].reshape(len(rows), -1), rows) for rows in features]
    levels = _select_last(outputs, [faces, *tokens])
    if not levels and stage == "finetune":
        return _select_last([call.inputs for call in calls if call.is_linear], [faces])
    return levels


def _record_calls(forward: Callable[[], Any]) -> list[_ModuleCall]:
    """Run `forward`, and return its Flax modules' calls in order of completion."""
    calls, trace_state = [], get_opaque_trace_state()

    def record_call(call: Callable[..., Any], arguments: Any, keywords: Any, context: Any) -> Any:
        outputs, module = call(*arguments, **keywords), context.module
        # Values from inside a transformation such as `nn.scan` or `nn.remat` cannot be used outside it.
        if context.method_name == "__call__" and module.scope and get_opaque_trace_state() == trace_state:
            calls.append(_ModuleCall(module.path, module.has_variable("params", "kernel"), arguments, outputs))
        return outputs

    with nn.intercept_methods(record_call):
        forward()
    return calls


def _select_last(values: Any, candidates: list[Int[Array, "rows members"]]) -> list[FeatureLevel]:
    """Return the last array in the tree `values` that has one row for each row of one of `candidates`."""
    matches = [
        FeatureLevel(members, array[0])
        for array in jax.tree.leaves(values)
        for members in candidates
        if jnp.shape(array)[:-1] == (1, len(members)) and jnp.issubdtype(array.dtype, jnp.floating)
    ]
    return matches[-1:]
