"""Conversion of an original network's tensors to Flax variables, in NumPy."""

from fnmatch import fnmatchcase

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from dentaljax.checkpoints.pytorch.names import NameMapping
from dentaljax.errors import UserError
from dentaljax.layers.basic import EPSILON
from dentaljax.models.method import Variables

Tensors = dict[str, np.ndarray]

CATEGORY_COUNT, CATEGORY_WIDTH = 16, 64
CATEGORY_KEYS = (
    "label_conv.0.weight",
    *(f"label_conv.1.{leaf}" for leaf in ("weight", "bias", "running_mean", "running_var")),
)


def convert_tensors(tensors: Tensors, mapping: NameMapping, shapes: Variables) -> Variables:
    """Return variables shaped like `shapes`. Raise `UserError` listing every tensor that does not match."""
    leaves_by_key = {mapping.get_torch_key(path): (path, leaf) for path, leaf in flatten_dict(shapes).items()}
    expected = {key: _get_torch_shape(path, leaf.shape) for key, (path, leaf) in leaves_by_key.items()}
    if mapping.category:
        expected |= _get_category_shapes(*mapping.category, expected)
    unused = (*mapping.unused, "*.num_batches_tracked")
    problems = {
        "missing": [key for key in expected if key not in tensors],
        "surplus": [
            key for key in tensors if key not in expected and not any(fnmatchcase(key, pattern) for pattern in unused)
        ],
        "misshapen": [
            f"{key} {list(tensors[key].shape)} for {list(shape)}"
            for key, shape in expected.items()
            if key in tensors and _squeeze_shape(tensors[key].shape) != _squeeze_shape(shape)
        ],
        "not finite": [key for key in expected if key in tensors and not np.isfinite(tensors[key]).all()],
    }
    if any(problems.values()):
        descriptions = (f"{len(keys)} {kind} ({', '.join(keys)})" for kind, keys in problems.items() if keys)
        raise UserError("the tensors do not fit this config: " + "; ".join(descriptions))

    tensors = {key: tensors[key].reshape(shape) for key, shape in expected.items()}
    if mapping.category:
        tensors |= _fold_category(*mapping.category, tensors)
    variables = {}
    for key, (path, leaf) in leaves_by_key.items():
        tensor = tensors[key].T if path[-1] == "kernel" else tensors[key]
        variables[path] = np.array(tensor, leaf.dtype, order="C")
    return unflatten_dict(variables)


def _get_torch_shape(path: tuple[str, ...], shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[::-1] if path[-1] == "kernel" else shape


def _squeeze_shape(shape: tuple[int, ...]) -> list[int]:
    """Remove axes of size 1, which convolution kernels have."""
    return [size for size in shape if size != 1]


def _get_category_shapes(layer: str, position: str, shapes: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    output_count, input_count = shapes[f"{layer}.weight"]
    if position == "first":  # as a bare one-hot vector
        return {f"{layer}.weight": (output_count, input_count + CATEGORY_COUNT)}
    return {
        f"{layer}.weight": (output_count, input_count + CATEGORY_WIDTH),
        CATEGORY_KEYS[0]: (CATEGORY_WIDTH, CATEGORY_COUNT),
        **dict.fromkeys(CATEGORY_KEYS[1:], (CATEGORY_WIDTH,)),
    }


def _fold_category(layer: str, position: str, tensors: Tensors) -> Tensors:
    """Fold ShapeNetPart's object category input, fixed at class 0, into the bias of `layer`."""
    vector = np.eye(CATEGORY_COUNT)[0]
    if position != "first":
        embedding, scale, bias, mean, var = (tensors[key] for key in CATEGORY_KEYS)
        vector = (embedding @ vector - mean) / np.sqrt(var + EPSILON) * scale + bias
        vector = np.maximum(vector, 0.2 * vector)
    weight = tensors[f"{layer}.weight"]
    other_input_count = weight.shape[1] - len(vector)
    columns = (
        np.arange(len(vector)) + {"first": 0, "middle": other_input_count // 2, "last": other_input_count}[position]
    )
    return {
        f"{layer}.weight": np.delete(weight, columns, 1),
        f"{layer}.bias": tensors[f"{layer}.bias"] + weight[:, columns] @ vector,
    }
