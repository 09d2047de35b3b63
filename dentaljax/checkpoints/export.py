"""Exported weights: one small .npz file, which is also the format of the shipped weights."""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata, find_shape_mismatches
from dentaljax.errors import UserError, require
from dentaljax.models.method import Variables

SHIPPED_WEIGHTS_PATH = Path(__file__).parents[1] / "weights" / "segmenter.npz"


@dataclass(frozen=True)
class ExportedCheckpoint(Checkpoint):
    @classmethod
    def open_file(cls, path: Path) -> "ExportedCheckpoint":
        try:
            return cls(path, CheckpointMetadata.from_json(json.loads(_read_arrays(path)["info"].tobytes())))
        except (ValueError, KeyError):
            raise UserError(f"{path} holds no dentaljax weights") from None

    def load_variables(self) -> Variables:
        arrays = {name: array.astype(np.float32) for name, array in _read_arrays(self.path).items() if name != "info"}
        variables = unflatten_dict(arrays, sep="/")
        if self.path != SHIPPED_WEIGHTS_PATH:  # checked by the tests, which avoids a trace at start-up
            mismatches = find_shape_mismatches(self.info.compute_variable_shapes(), variables)
            require(not mismatches, f"{self.path} does not fit its model: {', '.join(mismatches[:3])}")
        return variables


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            return dict(arrays)
    except (ValueError, EOFError, zipfile.BadZipFile):
        raise UserError(f"{path} is corrupt, or is not an exported weights file") from None


def export_checkpoint(checkpoint: Checkpoint) -> bytes:
    """Return the .npz content for `checkpoint`, with kernels rounded to float16."""
    arrays = {
        name: array.astype(np.float16) if name.endswith("/kernel") else array
        for name, array in flatten_dict(checkpoint.load_variables(), sep="/").items()
    }
    file = io.BytesIO()
    np.savez(file, info=np.frombuffer(json.dumps(checkpoint.info.to_json()).encode(), np.uint8), **arrays)
    return file.getvalue()
