"""The initial weights of a stage."""

import logging

import jax

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata, find_shape_mismatches
from dentaljax.errors import UserError, require
from dentaljax.models.method import Variables

logger = logging.getLogger(__name__)


def make_initial_variables(info: CheckpointMetadata, parent: Checkpoint | None) -> Variables:
    """Return all variables of `parent` if its stage and shapes match `info`, or else the transferable ones."""
    method = info.method
    initial = info.objective.initialise_variables(jax.random.key(info.config.seed), method.dummy_batch)
    if parent is None:
        return initial

    source = parent.info.method
    require(source.name == method.name, f"{parent.path} holds {source.title}, not {method.title}")
    for name in method.settings_fixed_by_weights:
        stored_value, configured_value = getattr(source, name), getattr(method, name)
        require(
            stored_value == configured_value,
            f"{parent.path} was trained with model.{name}={stored_value}, not {configured_value}",
        )
    variables = parent.load_variables()
    if parent.info.stage == info.stage and not find_shape_mismatches(initial, variables):
        return variables
    variables = method.transfer_weights(info.stage, initial, parent.info.stage, variables)
    if mismatches := find_shape_mismatches(initial, variables):
        raise UserError(
            f"{parent.path} has other sizes than this config ({len(mismatches)} tensors differ, such as "
            f"{mismatches[0]}); its preset is {parent.info.config.preset}"
        )
    logger.info("%s: layers shared with %s keep their weights; others are initialised", info.stage, parent.info.stage)
    return variables
