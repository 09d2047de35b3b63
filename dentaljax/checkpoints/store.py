"""A stage's checkpoints: `latest` to resume from, and `best` by validation score."""

import json
import logging
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path
from typing import Any, Literal

from flax.traverse_util import flatten_dict
from jaxtyping import PyTree

from dentaljax.checkpoints.integrity import METADATA_PATH, find_checkpoint_corruption, list_committed_steps
from dentaljax.config import PATH_SETTINGS, Config, Recipe, Stage, flatten_settings, override_settings
from dentaljax.errors import UserError, require
from dentaljax.models.method import Method, Objective, Variables, get_method_class
from dentaljax.system.paths import resolve_path
from dentaljax.teeth import SYNTHETIC_BRACES_PREFIX

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
TERMS_BY_DATASET = {
    "synthetic": "synthetic jaws: no conditions",
    "iosseg": "3D-IOSSeg (Li et al.): it states no licence, so for research only",
    "teeth3ds": "Teeth3DS (Ben-Hamadou et al.): CC BY-NC-ND 4.0, so not for commercial use",
}

REDACTED_SETTINGS: dict[str, Any] = dict.fromkeys(PATH_SETTINGS, "") | {"data.validation_patients": ()}

# Stored key -> attribute of `CheckpointMetadata`. The keys are part of the checkpoint format.
METADATA_ATTRIBUTES = {
    "stage": "stage",
    "classes": "classes",
    "origin": "origin",
    "data_digest": "data_digest",
    "seen_scans": "seen_scans",
    "trained_on": "trained_on",
    "step": "step",
    "steps": "steps",
    "batch": "batch",
    "parts": "microbatch_count",
    "data_position": "data_position",
    "merit": "validation_score",
    "seen_shapes": "seen_shapes",
}
OPTIONAL_METADATA_KEYS = {"seen_shapes"}  # absent from checkpoints of version 0.3.0 and earlier

CheckpointKind = Literal["latest", "best"]


@dataclass(frozen=True)
class CheckpointMetadata:
    """Everything in a checkpoint that is not an array."""

    config: Config
    stage: Stage
    classes: list[str]
    origin: str  # `format_origin_key` of the initial weights, or "scratch"
    data_digest: str  # of the scans and labels that the stage trains on
    seen_scans: list[str]  # geometry hashes, from this stage and all before it
    trained_on: list[str]  # the names of those scans' datasets
    step: int = 0
    steps: int = 0
    batch: int = 0
    microbatch_count: int = 0
    data_position: int = 0
    validation_score: float | None = None  # on the validation scans, if they were scored at this step
    seen_shapes: list[str] = field(default_factory=list)  # shape descriptors, from this stage and all before it

    @property
    def method(self) -> Method:
        assert isinstance(self.config.model, Method)
        return self.config.model

    @property
    def objective(self) -> Objective:
        return self.method.objective(self.stage, len(self.classes))

    @property
    def recipe(self) -> Recipe:
        recipe: Recipe = getattr(self.config, self.stage)
        return recipe

    @property
    def is_imported(self) -> bool:
        return self.steps == 0

    def format_origin_key(self) -> str:
        """Return a path-independent identifier of these weights. Resuming compares it, so its format is fixed."""
        if self.is_imported:
            return self.origin
        return f"step {self.step} of {self.stage} on {' and '.join(self.trained_on)} ({self.data_digest[:6]})"

    @property
    def terms(self) -> list[str]:
        """The known licence terms of each training dataset."""
        sources = {name.removeprefix(SYNTHETIC_BRACES_PREFIX) for name in self.trained_on}
        return [TERMS_BY_DATASET.get(source, f"{source}: on its owner's terms") for source in sorted(sources)]

    def compute_variable_shapes(self) -> Variables:
        return self.method.compute_variable_shapes(self.stage, len(self.classes))

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, without the values of `REDACTED_SETTINGS`: they can name patients."""
        stored = {"format_version": FORMAT_VERSION, "model": self.method.name, "terms": self.terms}
        stored["config"] = flatten_settings(self.config) | REDACTED_SETTINGS
        return stored | {key: getattr(self, attribute) for key, attribute in METADATA_ATTRIBUTES.items()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CheckpointMetadata":
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"this checkpoint has format {stored['format_version']}, and this version of dentaljax "
                f"reads up to {FORMAT_VERSION}: upgrade it"
            )
        config = override_settings(Config(get_method_class(stored["model"])(), "paper"), stored["config"])
        keys = [key for key in METADATA_ATTRIBUTES if key in stored or key not in OPTIONAL_METADATA_KEYS]
        return cls(config, **{METADATA_ATTRIBUTES[key]: stored[key] for key in keys})


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    info: CheckpointMetadata

    @classmethod
    def find_newest(cls, stage_directory: Path, kind: CheckpointKind) -> "Checkpoint | None":
        """Return the newest intact step of `kind`, or None.

        If all `latest` steps are corrupt, raise `UserError`, so that training never restarts silently.
        """
        steps = [resolve_path(step) for step in list_committed_steps(stage_directory / kind)]
        intact = next(filterfalse(find_checkpoint_corruption, steps), None)
        if steps and intact != steps[0]:
            problem = f"the checkpoint {steps[0]} is corrupt ({find_checkpoint_corruption(steps[0])})"
            remedy = f"restore it from a copy, or delete {stage_directory} to train that stage again"
            require(intact or kind == "best", f"{problem}, and no earlier one is intact: {remedy}")
            logger.warning("%s: using %s instead", problem, f"step {intact.name}" if intact else "the latest weights")
        return cls._read_metadata(intact) if intact else None

    @classmethod
    def open_step(cls, step_directory: Path) -> "Checkpoint":
        path = resolve_path(step_directory)
        if corruption := find_checkpoint_corruption(path):
            raise UserError(f"the checkpoint {path} is corrupt ({corruption})")
        return cls._read_metadata(path)

    @classmethod
    def _read_metadata(cls, path: Path) -> "Checkpoint":
        try:
            return cls(path, CheckpointMetadata.from_json(json.loads((path / METADATA_PATH).read_bytes())))
        except UserError as error:
            raise UserError(f"{path}: {error}") from None
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"the checkpoint {path} is corrupt: {error!r}") from None

    def load_variables(self) -> Variables:
        """Return the variables, whose names and shapes must match the stored config exactly."""
        return self.restore_item("variables", self.info.compute_variable_shapes())

    def restore_item(self, item: str, template: PyTree) -> PyTree:
        from dentaljax.checkpoints import arrays  # deferred, so that `segment` does not import Orbax

        try:
            return arrays.restore_item(self.path / item, template)
        except UserError:
            raise
        except Exception as error:  # Orbax reports unreadable files as a bare Exception
            cause = " ".join(str(error).split())[:300]
            raise UserError(f"the checkpoint {self.path} is corrupt or does not fit its model: {cause}") from None


def find_shape_mismatches(expected: Variables, actual: Variables) -> list[str]:
    """Return the paths of the leaves that differ in shape, or that only one tree has."""
    expected_shapes, actual_shapes = (
        {name: leaf.shape for name, leaf in flatten_dict(tree, sep="/").items()} for tree in (expected, actual)
    )
    return sorted(
        name
        for name in expected_shapes.keys() | actual_shapes.keys()
        if expected_shapes.get(name) != actual_shapes.get(name)
    )
