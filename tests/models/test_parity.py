"""Every network against the original implementation's outputs, with weights loaded as `import-torch` loads them."""

import re

import flax.linen as nn
import jax
import numpy as np
from flax.traverse_util import flatten_dict
from parity_networks import NETWORKS, convert_settings
from parity_vectors import ParityVectors, parse_array_name
from repository import PARITY_DIRECTORY

from dentaljax.checkpoints.pytorch.conversion import convert_tensors
from dentaljax.checkpoints.pytorch.names import get_name_mapping
from dentaljax.layers.mode import Mode

TOLERANCE = 3e-5
BATCH_KEYS = {"hidden_columns": "masked_columns"}  # by stored name
SAMPLE_KEYS = ("mask", "mask3", "mask_mixed", "mask_key", "mix_lambda", "mix_keep", "masked_columns")
INPUT_KEYS = (*SAMPLE_KEYS, "mask_centre", "points", "features", "labels")
MEASUREMENT_NAMES = {
    "loss_cd1": "chamfer_l1",
    "loss_cd2": "chamfer_l2",
    "loss_reconstruction": "reconstruction",
    "loss_kl": "kl",
    "loss_token": "code_loss",
    "loss_contrastive": "contrastive_loss",
}


def find_vector_files(config):
    directory = config.getoption("--parity-dir") or PARITY_DIRECTORY
    return [path for path in sorted(directory.glob("*.json")) if path.with_suffix(".npz").exists()]


def pytest_generate_tests(metafunc):
    if "path" in metafunc.fixturenames:
        # With no vectors there is still one test, and it fails.
        paths = find_vector_files(metafunc.config) or [None]
        metafunc.parametrize("path", paths, ids=lambda path: path.stem if path else "no vectors")


class ParityCase:
    def __init__(self, path):
        self.vectors = vectors = ParityVectors(path)
        self.stored = {BATCH_KEYS.get(name, name): array for name, array in vectors.arrays.items()}
        self.network = NETWORKS[max((name for name in NETWORKS if path.stem.startswith(name)), key=len)]
        self.batch = self._make_batch()
        points = self.batch["points" if "points" in self.batch else "box_points"]
        self.method = self.network.make_method(faces=points.shape[1], **convert_settings(vectors.settings))
        groupings = [self.method.inputs.group_points(scan) for scan in points]
        self.batch |= {name: np.stack([scan[name] for scan in groupings]) for name in groupings[0]}
        if self.network.stage == "dvae":
            uniform = vectors.sample_uniform("gumbel", (len(points), self.method.patches, self.method.vocabulary))
            self.batch["gumbel"] = -np.log(-np.log(uniform)).astype(np.float32)

        self.objective = self.method.objective(self.network.stage, vectors.settings.get("classes", 0))
        self.names = get_name_mapping(self.method, self.network.stage)
        shapes = jax.eval_shape(self.objective.initialise_variables, jax.random.key(0), self.batch)
        self.variables = convert_tensors(vectors.generate_tensors(), self.names, shapes)

    def _make_batch(self):
        batch = {name: self.stored[name] for name in (*SAMPLE_KEYS, "points", "labels") if name in self.stored}
        if "features" in self.stored:
            vectors = self.stored["features"].reshape(*self.stored["features"].shape[:2], -1, 3)
            batch |= {"corners": vectors[:, :, :3], "box_points": vectors[:, :, 3], "normals": vectors[:, :, 4:]}
        return batch

    def get_stored_graphs(self, prefix=""):
        """Return the stored feature-space graphs by module path. Computed ones can differ at near-ties."""
        names = {
            module: prefix + name if prefix + name in self.stored else name for name, module in self.network.graphs
        }
        return {module: self.stored[name].astype(np.int32) for module, name in names.items() if name in self.stored}

    def apply_objective(self, variables, batch, graphs, train):
        def record_call(method, arguments, keywords, context):
            result = method(*arguments, **keywords)
            module = context.module
            if context.method_name in ("__call__", "encode_patches", "_compute_keys", "_compute_code_loss"):
                result = graphs.get("/".join(module.path), result)
                module.sow("calls", f"{context.method_name}()", ([x for x in arguments if hasattr(x, "shape")], result))
            return result

        # The vectors use the dVAE's final schedule values, and Point-BERT's initial batch norm momentum.
        progress = float(self.network.stage == "dvae")
        with nn.intercept_methods(record_call), jax.default_matmul_precision("highest"):
            return self.objective.apply(variables, batch, Mode(train), progress, method="score", mutable=True)

    def run_inference(self, graphs):
        def compute_arrays(variables, batch, graphs):
            output, state = self.apply_objective(variables, batch, graphs, train=False)
            trace = CallTrace(self, variables, batch, state["calls"])
            actual_arrays = self.network.collect_arrays(trace) | trace.get_outputs(dict(self.network.graphs))
            return actual_arrays | output.outputs | collect_losses(output)

        return jax.device_get(jax.jit(compute_arrays)(self.variables, self.batch, graphs))


class CallTrace:
    def __init__(self, case, variables, batch, calls):
        self.method, self.stored, self.variables, self.batch = case.method, case.stored, variables, batch
        self.calls = flatten_dict(calls, sep="/")

    def get_output(self, path, call=0, method="__call__"):
        return self.calls[f"{path}/{method}()".lstrip("/")][call][1]

    def get_argument(self, path, method="__call__", position=0):
        return self.calls[f"{path}/{method}()".lstrip("/")][0][0][position]

    def get_outputs(self, paths):
        return {name: self.get_output(path) for name, path in paths.items()}


def collect_losses(output, prefix=""):
    losses = {
        name: output.measurements[measurement]
        for name, measurement in MEASUREMENT_NAMES.items()
        if measurement in output.measurements
    }
    return {prefix + name: value for name, value in (losses | {"loss": output.loss}).items()}


def compute_relative_error(actual, stored):
    assert actual.shape == stored.shape
    return np.abs(actual - stored.astype(np.float64)).max() / np.abs(stored).max()


def is_training_array(name):
    return name.startswith(("train_", "grad_", "stat_"))


def check_inference(case):
    actual_arrays = case.run_inference(case.get_stored_graphs())
    compared_count = 0
    for name, stored in case.stored.items():
        if name in INPUT_KEYS or is_training_array(name):
            continue
        base, index = parse_array_name(name)
        actual = actual_arrays[base][index]
        if stored.dtype.kind == "f":
            assert compute_relative_error(actual, stored) < TOLERANCE, name
        else:
            np.testing.assert_array_equal(
                np.sort(actual) if re.match("patch_index|graph", name) else actual, stored, name
            )
        compared_count += 1
    return compared_count


def check_computed_graphs(case):
    actual_arrays = case.run_inference({})
    for name, stored in case.stored.items():
        base, index = parse_array_name(name)
        if base in dict(case.network.graphs):
            assert (np.sort(actual_arrays[base][index]) == stored).all(-1).mean() >= 0.99, name
        elif base == "logits":
            assert np.median(np.abs(actual_arrays[base][index] - stored).max(-1)) < 3e-3 * np.abs(stored).max()
        elif base == "loss":
            assert compute_relative_error(actual_arrays[base], stored) < 1e-3


def check_training(case):
    def compute_loss(params, variables, batch, graphs):
        output, state = case.apply_objective(variables | {"params": params}, batch, graphs, train=True)
        return output.loss, (
            collect_losses(output, "train_"),
            {name: state[name] for name in variables if name != "params"},
        )

    def compute_norms(tree):
        return {
            case.names.get_torch_key(path): np.linalg.norm(np.asarray(leaf, np.float64))
            for path, leaf in flatten_dict(tree).items()
        }

    state = {name: collection for name, collection in case.variables.items() if name != "params"}
    step = jax.jit(jax.grad(compute_loss, has_aux=True))
    gradients, (actual_arrays, state) = step(
        case.variables["params"], state, case.batch, case.get_stored_graphs("train_")
    )
    stored = case.stored
    for name in stored:
        if name.startswith("train_loss"):
            assert compute_relative_error(actual_arrays[name], stored[name]) < TOLERANCE, name
    if "stat_norms" in stored:
        actual = compute_norms(state)
        np.testing.assert_allclose([actual[key] for key in stored["stat_keys"]], stored["stat_norms"], rtol=TOLERANCE)
    if "grad_norms" in stored:
        actual, total = compute_norms(gradients), np.linalg.norm(stored["grad_norms"])
        for key, norm in zip(stored["grad_keys"], stored["grad_norms"], strict=True):
            # A tensor without a counterpart here must have a zero gradient in the original.
            assert abs(actual.get(key, 0) - norm) <= 1e-2 * norm + 1e-5 * total, key


def test_parity_with_the_original_implementation(path):
    assert path, "--parity-dir holds no parity vectors"
    case = ParityCase(path)
    compared_count, has_training_arrays = check_inference(case), any(map(is_training_array, case.stored))
    assert compared_count or has_training_arrays, "nothing to compare"
    if case.network.graphs:
        check_computed_graphs(case)
    if has_training_arrays:
        check_training(case)
