"""The names and shapes that a checkpoint depends on, as lines of text."""

import dataclasses

import jax

from dentaljax.training.optimiser import make_optimiser, make_weight_decay_mask


def format_leaves(prefix, tree):
    return [
        f"{prefix}{jax.tree_util.keystr(path)} {leaf.dtype}{list(leaf.shape)}"
        for path, leaf in jax.tree.leaves_with_path(tree)
    ]


def describe_structure(config, stage):
    """One line for each variable, each parameter with weight decay, and each leaf of each optimiser's state."""
    variables = config.model.compute_variable_shapes(stage, 17)
    params = variables["params"]
    lines = format_leaves("variables", variables)
    lines += [
        f"decay{jax.tree_util.keystr(path)}"
        for path, mask in jax.tree.leaves_with_path(make_weight_decay_mask(params))
        if mask
    ]
    for name in ("adamw", "muon"):
        optimiser = make_optimiser(dataclasses.replace(getattr(config, stage), optimiser=name), 10)
        lines += format_leaves(name, jax.eval_shape(optimiser.init, params))
    return lines
