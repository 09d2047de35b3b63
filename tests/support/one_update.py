"""`python one_update.py FILE NAME:STAGE...` saves the results of one training step on all local devices."""

import dataclasses
import sys

import jax
import numpy as np
from methods import load_test_config, make_batch

from dentaljax.training.batching import BatchLayout
from dentaljax.training.optimiser import make_optimiser
from dentaljax.training.step import TrainState, make_step


def run_one_update(name, stage, scan_count, microbatch_count):
    config = load_test_config(f"{name}:tiny")
    recipe = dataclasses.replace(getattr(config, stage), warmup=0)
    objective, batch = config.model.objective(stage, 17), make_batch(config.model, scan_count)
    batch["labels"][0, :100] = -1  # so that devices count different numbers of faces
    variables = jax.device_get(objective.initialise_variables(jax.random.key(0), batch))
    state = TrainState(variables, make_optimiser(recipe, 10).init(variables["params"]))
    sharded = jax.tree.map(BatchLayout(scan_count, microbatch_count).shard_array, batch)
    after, metrics = jax.device_get(make_step(objective, recipe, 10)(state, sharded, jax.random.key(1), 3))
    state = dict(after.variables)
    return {"params": state.pop("params"), "gradient": after.optimiser[1].mu, "state": state, "measured": metrics}


if __name__ == "__main__":
    arrays = {"devices": jax.device_count()}
    for case in sys.argv[2:]:
        for item_name, tree in run_one_update(*case.split(":"), scan_count=8, microbatch_count=2).items():
            arrays[f"{case} {item_name}"] = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])
    np.savez(sys.argv[1], **arrays)
