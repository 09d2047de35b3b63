"""The checkpoint format of PyTorch before 1.6, which recent releases load only by executing code from the file.

It is five pickles (magic number, protocol, platform, content, storage keys), then each storage's length and bytes.
"""

import pickle
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
STORAGE_DTYPES = {
    "torch.HalfStorage": "<f2",
    "torch.FloatStorage": "<f4",
    "torch.DoubleStorage": "<f8",
    "torch.IntStorage": "<i4",
    "torch.LongStorage": "<i8",
    "torch.ByteStorage": "u1",
    "torch.BoolStorage": "?",
}
# Scores and settings that are stored beside the weights.
IGNORED_GLOBALS = {
    "_codecs.encode",
    "argparse.Namespace",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
}


@dataclass
class Storage:
    dtype: np.dtype
    data: bytes = b""


class StoredTensor:
    """A view of a storage, whose bytes are read after the content."""

    def __init__(
        self, storage: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], *_: Any
    ) -> None:
        self.storage, self.offset, self.shape, self.strides = storage, offset, shape, strides

    def to_array(self) -> np.ndarray:
        """NumPy checks that the view lies inside the storage."""
        dtype = self.storage.dtype
        byte_strides = [stride * dtype.itemsize for stride in self.strides]
        return np.ndarray(self.shape, dtype, self.storage.data, self.offset * dtype.itemsize, byte_strides).astype(
            np.float32
        )


class _IgnoredValue:
    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, state: Any) -> None: ...


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: BinaryIO, dictionary_names: Collection[str], storages: dict[str, Storage]) -> None:
        super().__init__(file)
        self.dictionary_names, self.storages = dictionary_names, storages

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{module}.{name}"
        if full_name == "collections.OrderedDict" or full_name in self.dictionary_names:
            return OrderedDict
        if full_name == "torch._utils._rebuild_tensor_v2":
            return StoredTensor
        if full_name == "torch._utils._rebuild_parameter":
            return lambda tensor, *_: tensor
        if full_name in STORAGE_DTYPES:
            return STORAGE_DTYPES[full_name]
        if full_name in IGNORED_GLOBALS:
            return _IgnoredValue
        raise pickle.UnpicklingError(f"unsupported GLOBAL {full_name}")

    def persistent_load(self, identifier: Any) -> Storage:
        _, dtype, key, *_ = identifier
        if dtype not in STORAGE_DTYPES.values():
            raise pickle.UnpicklingError(f"unsupported storage type {dtype!r}")
        return self.storages.setdefault(key, Storage(np.dtype(dtype)))


def load_legacy_checkpoint(file: BinaryIO, dictionary_names: Collection[str]) -> Any:
    """Return the content, with a `StoredTensor` for each tensor. Classes in `dictionary_names` become dictionaries."""
    storages: dict[str, Storage] = {}
    magic_number, _, _, content, keys = (
        _RestrictedUnpickler(file, dictionary_names, storages).load() for _ in range(5)
    )
    if magic_number != MAGIC_NUMBER:
        raise pickle.UnpicklingError(f"expected the magic number {MAGIC_NUMBER}, got {magic_number!r}")
    for storage in (storages[key] for key in keys):
        byte_count = int.from_bytes(file.read(8), "little") * storage.dtype.itemsize
        storage.data = file.read(byte_count)
        if len(storage.data) != byte_count:
            raise EOFError(f"expected a storage of {byte_count} bytes, got {len(storage.data)}")
    return content
