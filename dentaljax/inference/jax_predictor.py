"""The JAX implementation of `Predictor`, and loading it from a checkpoint."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
from jaxtyping import Array, Int

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.checkpoints.weights import resolve_checkpoint
from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan_arguments import ScanSource, load_scan
from dentaljax.models.inputs import make_network_example
from dentaljax.models.mesh_mae import MeshMAE
from dentaljax.models.method import Example, Objective, Variables, apply_single_example
from dentaljax.scans.prepare import prepare_record
from dentaljax.scans.record import Record
from dentaljax.scans.resampling import resample_to_face_count
from dentaljax.segmentation.predictor import NetworkInputs
from dentaljax.teeth import FDI_BY_CLASS, Jaw, are_tooth_classes, convert_classes_to_fdi


@dataclass(frozen=True, eq=False)
class JaxPredictor:
    info: CheckpointMetadata = field(repr=False)
    variables: Variables = field(repr=False)
    _compilation_lock: threading.Lock = field(default_factory=threading.Lock, init=False, repr=False)  # never released

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint) -> "JaxPredictor":
        return cls(checkpoint.info, jax.device_put(checkpoint.load_variables()))

    @property
    def objective(self) -> Objective:
        """The Flax module that `variables` belong to."""
        return self.info.objective

    @property
    def classes(self) -> Sequence[str]:
        return self.info.classes

    @property
    def estimates_pose(self) -> bool:
        return isinstance(self.info.method, MeshMAE)

    def prepare_inputs(self, mesh: Mesh) -> NetworkInputs:
        resampled, face_indices = resample_to_face_count(mesh, self.info.method.faces)
        return NetworkInputs(self.info.method.make_unlabelled_example(resampled), resampled, face_indices)

    def predict_outputs(self, example: Example) -> dict[str, np.ndarray]:
        """Return `logits` for each face of `example`, and the segmenter's other outputs."""
        if self.info.stage != "finetune":
            raise UserError(
                f"model has stage {self.info.stage!r}, expected 'finetune': fine-tune it before it can label faces"
            )
        return jax.device_get(_compute_outputs(self.objective, self.variables, example))

    def start_compilation(self) -> None:
        """Compile the network in a background thread, at most once, so that preprocessing can run concurrently."""

        def predict_dummy_example() -> None:
            batch = self.info.method.dummy_batch
            self.predict_outputs({name: np.asarray(array)[0, ...] for name, array in batch.items()})

        if self.info.stage == "finetune" and self._compilation_lock.acquire(blocking=False):
            threading.Thread(target=predict_dummy_example).start()

    def classify_faces(self, record: Record) -> Int[np.ndarray, " faces"]:
        """Return the class index of each face of `record.mesh`."""
        example, face_indices = make_network_example(record, self.info.method)
        return self.predict_outputs(example)["logits"].argmax(-1)[face_indices]

    def predict(self, scan: ScanSource, jaw: Jaw) -> Int[np.ndarray, " faces"]:
        """Return the FDI number of each face of `scan`, in its face order, with 0 for gingiva. Any pose is accepted."""
        require(
            are_tooth_classes(self.classes),
            f"model has classes {', '.join(self.classes)}, expected tooth classes: use dentaljax.segment",
        )
        require(jaw in FDI_BY_CLASS, f"jaw must be upper or lower, not {jaw!r}")
        record = prepare_record(load_scan(scan), jaw=jaw)
        return convert_classes_to_fdi(self.classify_faces(record)[record.original_to_face], jaw)


@partial(jax.jit, static_argnames="objective")
def _compute_outputs(objective: Objective, variables: Variables, example: Example) -> dict[str, Array]:
    """Return only the outputs, so that the compiler eliminates the losses."""
    with jax.default_matmul_precision("highest"):  # a GPU's default precision would change the labels of some faces
        outputs = apply_single_example(objective, variables, example, seed=0).outputs
    return {name: values[0] for name, values in outputs.items()}


def load(workdir: str | Path | None = None) -> JaxPredictor:
    """Return the best segmenter in `workdir`, or else its pre-trained network. The default is the shipped weights."""
    return _load_shipped_weights() if workdir is None else JaxPredictor.from_checkpoint(resolve_checkpoint(workdir))


def resolve_predictor(model: JaxPredictor | str | Path | None) -> JaxPredictor:
    return model if isinstance(model, JaxPredictor) else load(model)


@cache
def _load_shipped_weights() -> JaxPredictor:
    return load("shipped")
