"""Reading of the tensors in a PyTorch checkpoint, without executing code from the file."""

import argparse
import collections
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from dentaljax.checkpoints.pytorch.conversion import Tensors
from dentaljax.checkpoints.pytorch.legacy_format import StoredTensor, load_legacy_checkpoint
from dentaljax.errors import UserError

ZIP_SIGNATURE = b"PK\x03\x04"
STATE_DICT_KEYS = ("base_model", "model_state_dict", "model", "state_dict")
WRAPPER_PREFIXES = re.compile(r"^(module\.|model\.)+")  # added to every key by DataParallel and Lightning
DICTIONARY_CLASS_NAMES = (
    "easydict.EasyDict",
    "lightning.fabric.utilities.data.AttributeDict",
    "lightning_fabric.utilities.data.AttributeDict",
    "pytorch_lightning.utilities.parsing.AttributeDict",
)


def read_tensors(path: Path) -> Tensors:
    try:
        import torch
    except ImportError:
        raise UserError('reading PyTorch files needs the torch extra: pip install ".[torch]"') from None

    with (
        path.open("rb") as file,
        torch.serialization.safe_globals(_list_safe_globals()),
        warnings.catch_warnings(action="ignore"),
    ):
        try:
            if file.peek().startswith(ZIP_SIGNATURE):
                content = torch.load(file, map_location="cpu", weights_only=True)
            else:
                content = load_legacy_checkpoint(file, DICTIONARY_CLASS_NAMES)
        except Exception as error:  # an invalid file can raise any exception type
            rejected_global = re.search(r"GLOBAL (\S+)", str(error))
            cause = (
                f"loading it would run {rejected_global[1]}"
                if rejected_global
                else "it is corrupt, or not a PyTorch checkpoint"
            )
            raise UserError(f"{path}: {cause}") from None

    if isinstance(content, dict):
        content = next((content[name] for name in STATE_DICT_KEYS if isinstance(content.get(name), dict)), content)
    tensors = content.values() if isinstance(content, dict) else ()
    if not tensors or not all(isinstance(tensor, torch.Tensor | StoredTensor) for tensor in tensors):
        raise UserError(f"{path} holds no weights, at its top or under {', '.join(STATE_DICT_KEYS)}")
    try:
        return {WRAPPER_PREFIXES.sub("", str(key)): _convert_tensor(tensor) for key, tensor in content.items()}
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}: it is corrupt: {error}") from None


def _convert_tensor(tensor: Any) -> np.ndarray:
    return tensor.to_array() if isinstance(tensor, StoredTensor) else tensor.detach().float().numpy()


def _list_safe_globals() -> list[Any]:
    """Return the data-only types in which the originals store scores and settings beside the weights."""
    scalar, array = np.float64(0).__reduce__()[0], np.zeros(0).__reduce__()[0]
    numpy_1 = [(scalar, "numpy.core.multiarray.scalar"), (array, "numpy.core.multiarray._reconstruct")]
    dtype_classes = [type(np.dtype(code)) for code in "?bBhiIlLqefd"]
    dictionaries = [(collections.OrderedDict, name) for name in DICTIONARY_CLASS_NAMES]
    return [scalar, array, np.ndarray, np.dtype, argparse.Namespace, *numpy_1, *dtype_classes, *dictionaries]
