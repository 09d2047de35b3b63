"""The interface between a method and training, checkpoints and inference."""

import abc
import hashlib
import importlib
import inspect
import json
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

import dentaljax.models
from dentaljax.config import Model, Stage, flatten_settings, override_settings
from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.layers.mode import Mode
from dentaljax.ops.losses import compute_binary_cross_entropy, compute_cross_entropy
from dentaljax.ops.neighbours import gather_rows
from dentaljax.teeth import IGNORE_LABEL

Batch = dict[str, Array]
Example = dict[str, np.ndarray]
Variables = dict[str, Any]  # Flax collections: "params", and state such as "batch_stats"

_MODELS_PACKAGE = "dentaljax.models."
_user_methods: dict[str, type["Method"]] = {}  # by name; a redefinition replaces the earlier class


@dataclass(frozen=True)
class Inputs(abc.ABC):
    """Converts a mesh to a network's arrays. The result must depend only on the mesh and these fields."""

    normalisation: str

    @abc.abstractmethod
    def __call__(self, mesh: Mesh) -> Example: ...


@struct.dataclass
class ObjectiveOutput:
    loss: Float[Array, ""]
    measurements: dict[str, Float[Array, ""]] = field(default_factory=dict)
    # "logits" from a segmenter; "visible" and "reconstructed" patches from an autoencoder.
    outputs: dict[str, Array] = field(default_factory=dict)


def initialise_variables(
    module: nn.Module, key: Array, batch: Batch, method: Callable[..., Any] | None = None
) -> Variables:
    """Return the variables that `method(batch, mode)` creates. It is only traced, so nothing large is compiled."""
    if isinstance(key, jax.core.Tracer):
        return dict(module.init(key, batch, Mode(key=key), method=method))
    variables: Variables = {}

    def trace_initialisation(batch: Batch, mode: Mode) -> None:
        with jax.ensure_compile_time_eval():
            variables.update(module.init(key, batch, mode, method=method))

    jax.eval_shape(trace_initialisation, batch, Mode(key=key))
    return variables


class Objective(nn.Module, abc.ABC):
    """A network with its loss. All of its state is in its Flax collections."""

    def draw(self, batch: Batch, mode: Mode) -> Batch:
        """Return random samples, such as masks, to add to the batch that `score` receives."""
        return {}

    @abc.abstractmethod
    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        """Return this device's loss, to be averaged over devices. `progress` runs from 0 to 1 over the stage."""

    def __call__(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        return self.score(batch | self.draw(batch, mode), mode, progress)

    def extract_features(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces width"] | None:
        """Return the features that `dentaljax.embed` reports, or None to take them from the submodule `backbone`."""
        return None

    @nn.nowrap
    def initialise_variables(self, key: Array, batch: Batch) -> Variables:
        return initialise_variables(self, key, batch, type(self)._trace_forward_pass)

    def _trace_forward_pass(self, batch: Batch, mode: Mode) -> None:
        self(batch, mode, jnp.float32(0))


class Segmenter(Objective):
    classes: int

    @abc.abstractmethod
    def logits(self, batch: Batch, mode: Mode) -> Float[Array, "scans faces classes"]: ...

    def score(self, batch: Batch, mode: Mode, progress: Float[Array, ""]) -> ObjectiveOutput:
        return self.score_logits(self.logits(batch, mode), select_query_faces(batch, "labels"), mode)

    @nn.nowrap
    def score_logits(self, logits: Float[Array, "scans faces classes"], labels: Array, mode: Mode) -> ObjectiveOutput:
        """Return the cross-entropy and accuracy over the faces whose label is not IGNORE_LABEL."""
        logits = logits.astype(jnp.float32)
        loss_weights = mode.compute_mean_weights(labels != IGNORE_LABEL)
        if self.classes == 2:
            losses = compute_binary_cross_entropy(logits[..., 1] - logits[..., 0], labels == 1)
        else:
            losses = compute_cross_entropy(logits, labels)
        accuracy = 100 * (loss_weights * (logits.argmax(-1) == labels)).sum()
        return ObjectiveOutput((loss_weights * losses).sum(), {"accuracy": accuracy}, {"logits": logits})


def make_targets(labels: np.ndarray, jaw: str) -> Example:
    """Return the arrays "labels" and "upper". The latter is IGNORE_LABEL unless `jaw` is "upper" or "lower"."""
    return {
        "labels": labels.astype(np.int8),
        "upper": np.array({"upper": 1, "lower": 0}.get(jaw, IGNORE_LABEL), np.int8),
    }


def select_query_faces(batch: Batch, name: str) -> Array:
    """Return the per-face array `batch[name]`, restricted to `batch["queries"]` if faces were sampled."""
    return gather_rows(batch[name], batch["queries"]) if "queries" in batch else batch[name]


@dataclass(frozen=True)
class Method(Model, abc.ABC):
    """A network's settings, and the objectives that they define."""

    stages: ClassVar[tuple[Stage, ...]] = ("pretrain", "finetune")
    # Settings that change what weights mean without changing their shapes.
    settings_fixed_by_weights: ClassVar[tuple[str, ...]] = ("normalisation",)

    def __init_subclass__(cls) -> None:
        """Register a named class outside the package, so that this process can open its checkpoints."""
        if is_user_method := not cls.__module__.startswith(_MODELS_PACKAGE):
            # A config file's module is discarded after it runs, so string annotations cannot be resolved later.
            cls.__annotations__ = inspect.get_annotations(cls, eval_str=True)
        if "name" in vars(cls):
            cls.title = vars(cls).get("title", cls.name)
            if is_user_method:
                _user_methods[cls.name] = cls

    @property
    @abc.abstractmethod
    def inputs(self) -> Inputs: ...

    @abc.abstractmethod
    def objective(self, stage: Stage, classes: int) -> Objective: ...

    @cached_property
    def dummy_batch(self) -> Batch:
        """A batch of one scan with the correct shapes, computed from a strip of random triangles."""
        vertices = np.random.default_rng(0).normal(size=(self.faces + 2, 3))
        triangle_strip = Mesh(vertices, np.arange(self.faces)[:, None] + np.arange(3))
        return {name: jnp.asarray(array[None]) for name, array in self.make_unlabelled_example(triangle_strip).items()}

    def compute_inputs_digest(self) -> str:
        """Hash the output of `inputs` on a fixed mesh, so that editing its code invalidates cached inputs."""
        digest = hashlib.sha256()
        for name, array in sorted(self.dummy_batch.items()):
            digest.update(name.encode() + np.asarray(array).tobytes())
        return digest.hexdigest()

    def make_unlabelled_example(self, mesh: Mesh) -> Example:
        """Return the inputs for `mesh` with placeholder targets, so that it has the same keys as in training."""
        return self.inputs(mesh) | make_targets(np.zeros(self.faces), "")

    def compute_variable_shapes(self, stage: Stage, classes: int) -> Variables:
        return jax.eval_shape(self.objective(stage, classes).initialise_variables, jax.random.key(0), self.dummy_batch)

    def get_token_faces(self, batch: Batch) -> list[Int[Array, "scans tokens members"]]:
        """Return, for each transformer scale, the faces whose centroid is each token's position."""
        return []

    def validate_settings(self) -> None:
        """Raise a UserError if the settings are inconsistent."""

    def transfer_weights(self, stage: Stage, initial: Variables, source_stage: Stage, source: Variables) -> Variables:
        """Return `initial` with the weights that `stage` takes from `source`: by default, the backbone."""
        require(
            "backbone" in source["params"],
            f"{stage} cannot start from the weights of {source_stage}: they have no submodule named backbone",
        )
        return {
            name: collection | ({"backbone": source[name]["backbone"]} if "backbone" in collection else {})
            for name, collection in initial.items()
        }


def get_method_class(name: str) -> type[Method]:
    """Return the built-in or already defined class. `name` may come from a checkpoint, so it never selects a file."""
    for module in pkgutil.walk_packages(dentaljax.models.__path__, _MODELS_PACKAGE):
        if module.name.endswith("." + name):
            for value in vars(importlib.import_module(module.name)).values():
                if isinstance(value, type) and issubclass(value, Method) and vars(value).get("name") == name:
                    return value
    if name in _user_methods:
        return _user_methods[name]
    raise UserError(
        f"this version of dentaljax has no model called {name}: if it is your own method, pass the file that defines "
        "it with --method-file FILE.py or, in Python, import that file first"
    )


def check_method_definition(method: Method) -> None:
    """Raise a UserError before training if a checkpoint could not restore `method`."""
    method_class, class_name = type(method), type(method).__name__
    require("name" in vars(method_class), f'{class_name} must define its own name: add name = "..." to the class')
    require(
        get_method_class(method.name) is method_class,
        f"{class_name}.name is {method.name!r}, which another method has: expected a unique name",
    )
    try:
        restored = override_settings(method_class(), json.loads(json.dumps(flatten_settings(method))))
    except (TypeError, UserError) as error:
        raise UserError(
            f"the settings of {class_name} cannot be stored ({error}): each field needs a default, "
            "and a type of int, float, bool, str, Literal or a tuple of those"
        ) from None
    require(restored == method, f"the settings of {class_name} do not match their types: {method} loads as {restored}")


def apply_objective(
    objective: Objective, variables: Variables, batch: Batch, mode: Mode, progress: Float[Array, ""]
) -> tuple[ObjectiveOutput, Variables]:
    """Run a training forward pass, and return its output and the updated collections other than "params"."""
    mutable = [name for name in variables if name != "params"]
    output, state = objective.apply(variables, batch, mode, progress, rngs=mode.make_rngs(), mutable=mutable)
    if (
        mode.device_count > 1 and "batch_stats" in state
    ):  # `nn.BatchNorm` without `axis_name` keeps per-device statistics
        state = {**state, "batch_stats": jax.tree.map(mode.average_over_devices, state["batch_stats"])}
    return output, dict(state)


@partial(jax.jit, static_argnames="objective")
def apply_single_example(objective: Objective, variables: Variables, example: Example, seed: int) -> ObjectiveOutput:
    """Run `example` in inference mode as a batch of one, so that no other scan affects its result."""
    batch = {name: jnp.asarray(array)[None] for name, array in example.items()}
    mode = Mode(key=jax.random.key(seed))
    return cast(ObjectiveOutput, objective.apply(variables, batch, mode, jnp.float32(1), rngs=mode.make_rngs()))
