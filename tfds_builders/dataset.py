"""Opens a built dataset. TFDS is imported when the first record is read."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, overload

from dentaljax.errors import UserError
from dentaljax.geometry.near_duplicates import Shape, compute_shape
from dentaljax.scans.record import Record
from dentaljax.teeth import SYNTHETIC_BRACES_PREFIX
from tfds_builders.example import decode_example
from tfds_builders.index import FILE_NAME, Entry, Index, read_shapes


class Records(Sequence[Record]):
    """One split, read lazily by record. Its arrays are read-only."""

    def __init__(self, directory: Path, split: str, positions: Sequence[int]) -> None:
        self._directory, self._split, self._positions = directory, split, positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> "Records": ...
    def __getitem__(self, index: int | slice) -> "Record | Records":
        if isinstance(index, slice):
            return Records(self._directory, self._split, self._positions[index])
        position = self._positions[index]
        try:
            return decode_example(self._examples[position])
        except (OSError, RuntimeError, ValueError, IndexError) as error:
            raise UserError(
                f"{self._directory}: the {self._split} records are corrupt: delete the directory and build it again"
            ) from error

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the open files: each process opens its own."""
        return Records, (self._directory, self._split, self._positions)

    def __repr__(self) -> str:
        return f"Records({self._directory.name}, {self._split}, {len(self)} scans)"

    @cached_property
    def _examples(self) -> Sequence[Any]:
        require_array_record()
        import tensorflow_datasets as tfds

        return tfds.builder_from_directory(self._directory).as_data_source(split=self._split)


@dataclass(frozen=True)
class Dataset:
    name: str
    directory: Path
    splits: dict[str, Sequence[Record]]  # non-empty splits only
    index: dict[str, list[Entry]]  # in the order of `splits`
    notes: list[str]  # the build's warnings, such as missing scans
    classes: list[str]
    source_key: str  # identifies the records, for caches of derived data

    @property
    def is_synthetic(self) -> bool:
        return is_synthetic(self.name)

    @property
    def builder_name(self) -> str:
        """The name of the builder that read the source files."""
        return self.name.removeprefix(SYNTHETIC_BRACES_PREFIX)

    def get_shape(self, split: str, row_index: int) -> Shape:
        """Return the stored shape or, if there is none, compute it from the record."""
        scan_id = self.index[split][row_index].scan_id
        if scan_id not in self._shapes:
            self._shapes[scan_id] = compute_shape(self.splits[split][row_index].mesh)
        return self._shapes[scan_id]

    @cached_property
    def _shapes(self) -> dict[str, Shape]:
        return read_shapes(self.directory)


def require_array_record() -> None:
    try:
        importlib.import_module("array_record.python.array_record_module")
    except ImportError:
        raise UserError(
            "datasets and training need the array_record package: run `pip install array_record`. "
            "It has wheels for Linux and Apple silicon; on Windows, use WSL"
        ) from None


def is_synthetic(name: str) -> bool:
    """Return whether the segmentation targets of dataset `name`, jaws or braces, are generated."""
    return name == "synthetic" or name.startswith(SYNTHETIC_BRACES_PREFIX)


def open_dataset(folder: Path) -> Dataset:
    """Open the built dataset in `folder`, which is its directory or a parent directory of exactly one dataset."""
    directory = _find_dataset_directory(Path(folder).resolve())
    index = Index.read(directory)
    splits = {split: Records(directory, split, positions) for split, positions in index.positions.items()}
    source_key = index.source_key or str(directory)
    return Dataset(index.name, directory, dict(splits), index.entries, index.notes, index.classes, source_key)


def _find_dataset_directory(root: Path) -> Path:
    if (root / FILE_NAME).is_file():
        return root
    patterns = ("*", "*/[0-9]*", "*/*/[0-9]*")  # TFDS's layout is name/version or name/config/version
    directories = sorted(path.parent for pattern in patterns for path in root.glob(f"{pattern}/{FILE_NAME}"))
    if not directories:
        raise UserError(f"{root} contains no built dataset: create one with `dentaljax build`")
    if len(directories) > 1:
        names = ", ".join(path.relative_to(root).as_posix() for path in directories)
        raise UserError(f"{root} contains several datasets: specify one of {names}")
    return directories[0]
