"""Creation of a workdir from a checkpoint of an original PyTorch implementation."""

import hashlib
import logging
from contextlib import closing
from pathlib import Path

from flax.traverse_util import flatten_dict

from dentaljax.checkpoints.locking import lock_workdir
from dentaljax.checkpoints.pytorch.conversion import Tensors, convert_tensors
from dentaljax.checkpoints.pytorch.names import NameMapping, get_name_mapping
from dentaljax.checkpoints.pytorch.reader import read_tensors
from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.checkpoints.writer import CheckpointWriter
from dentaljax.config import STAGES, Config, Stage, override_settings
from dentaljax.errors import require
from dentaljax.models.method import Method
from dentaljax.teeth import CLASS_NAMES

logger = logging.getLogger(__name__)


def import_torch(file: Path, config: Config, overridden_names: set[str], workdir: Path) -> CheckpointMetadata:
    """Save the weights in `file` to `workdir`. Settings outside `overridden_names` are inferred from the tensors."""
    tensors = read_tensors(file)
    method = config.model
    assert isinstance(method, Method)
    stage = max(method.stages, key=lambda stage: _compute_key_coverage(tensors, method, stage))
    inferred = {
        name: value
        for name, value in _infer_settings(tensors, get_name_mapping(method, stage)).items()
        if name not in overridden_names
    }
    for name, value in inferred.items():
        logger.info("%s=%s, inferred from the weights", name, value)

    with file.open("rb") as stream:
        origin = f"imported {stage} weights ({hashlib.file_digest(stream, 'sha256').hexdigest()[:6]})"
    info = CheckpointMetadata(
        override_settings(config, inferred), stage, list(CLASS_NAMES), origin, "", [], ["imported weights"]
    )
    variables = convert_tensors(tensors, get_name_mapping(info.method, stage), info.compute_variable_shapes())
    with lock_workdir(workdir):
        has_checkpoints = any(Checkpoint.find_newest(workdir / stage, "latest") for stage in STAGES)
        require(not has_checkpoints, f"{workdir} already holds weights: choose a new --workdir")
        with closing(CheckpointWriter(workdir / stage, "latest")) as writer:
            writer.save_step(info, variables=variables)
    return info


def _compute_key_coverage(tensors: Tensors, method: Method, stage: Stage) -> float:
    """Return the fraction of the keys of `stage` that `tensors` contains."""
    keys = set(
        map(
            get_name_mapping(method, stage).get_torch_key,
            flatten_dict(method.compute_variable_shapes(stage, len(CLASS_NAMES))),
        )
    )
    return len(keys & tensors.keys()) / len(keys)


def _infer_settings(tensors: Tensors, mapping: NameMapping) -> dict[str, object]:
    # ShapeNet's patches are smaller than the paper's, and only the reconstruction layer shows their size.
    for module, points_per_output in (("to_points", 1 / 3), ("folding/to_coarse", 4 / 3)):
        if (bias := tensors.get(f"{mapping.table.get(module)}.bias")) is not None:
            return mapping.settings | {"model.patch_size": round(bias.size * points_per_output)}
    return mapping.settings
