"""The TFDS builder that every source shares."""

import io
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from absl import logging as absl_logging
from tensorflow_datasets.core.dataset_builder import ShardBasedBuilder

from dentaljax.config import Data
from dentaljax.errors import require
from dentaljax.teeth import CLASS_NAMES
from tfds_builders.catalogue import make_plan
from tfds_builders.dataset import require_array_record
from tfds_builders.example import TENSOR_FEATURES, TEXT_FEATURES
from tfds_builders.index import FILE_NAME, Index, write_shapes
from tfds_builders.plan import BuildPlan, compute_source_key
from tfds_builders.versions import VersionStore

RECORD_DESCRIPTION = "Each jaw has 16,384 faces, in millimetres, with crowns to +z and incisors to -y."


class LocalDatasetInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """Skip the network request: these datasets are not in TFDS's public bucket."""


class JawBuilder(ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Writes ArrayRecord one shard at a time: TFDS's default builder needs TensorFlow to shuffle a large split."""

    VERSION = tfds.core.Version("1.0.0")
    DESCRIPTION = ""
    HOMEPAGE = ""
    CITATION = ""
    LICENCE = ""
    CLASSES: tuple[str, ...] = CLASS_NAMES

    def __init__(self, *, data_dir: os.PathLike[str] | str | None = None, **options: Any) -> None:
        root = Path(data_dir or tfds.core.constants.DATA_DIR).expanduser().resolve()
        self._is_source_confirmed = not self.MANUAL_DOWNLOAD_INSTRUCTIONS
        super().__init__(data_dir=root, **options | {"file_format": "array_record"})

    @cached_property
    def info(self) -> tfds.core.DatasetInfo:
        """Cached on the instance, where `_select_version` can reset it."""
        return self._info() if self._is_built else self._info(class_names=list(self.CLASSES))

    def _info(self, **metadata: Any) -> tfds.core.DatasetInfo:
        return LocalDatasetInfo(
            builder=self,
            description=f"{self.DESCRIPTION} {RECORD_DESCRIPTION}",
            features=_make_features(),
            homepage=self.HOMEPAGE,
            citation=self.CITATION,
            license=self.LICENCE,
            metadata=tfds.core.MetadataDict(metadata),
        )

    def make_plan(self, source: Path | None) -> BuildPlan:
        return make_plan(self.name, source, split=Data.split, labelled=None, patients=Data.synthetic_patients)

    def download_and_prepare(
        self, *, download_config: tfds.download.DownloadConfig | None = None, **options: Any
    ) -> None:
        """Build a new version, unless the latest matches `manual_dir`, which defaults to the previous build's."""
        config = download_config or tfds.download.DownloadConfig()
        force, source = config.download_mode.overwrite_dataset, self._store.read_source_path()
        if self.MANUAL_DOWNLOAD_INSTRUCTIONS and config.manual_dir:
            source = Path(config.manual_dir).expanduser().absolute()
        elif self.MANUAL_DOWNLOAD_INSTRUCTIONS and not source:
            source = Path(options.get("download_dir") or self.data_dir_root / "downloads", "manual")
            if not source.is_dir() and self._is_built and not force:
                self._is_source_confirmed = True  # a dataset stays usable after its source is deleted
                return
            require(source.is_dir(), f"{self.name} has no source files: {self.MANUAL_DOWNLOAD_INSTRUCTIONS}")
        self._select_version(
            self._store.prepare_version(self.make_plan(source), source, self.write_version, force).name
        )
        self._is_source_confirmed = True

    def is_prepared(self) -> bool:
        """Return False until `download_and_prepare` has told this instance its source.

        `tfds.data_source` skips that call for a prepared builder, and so would ignore a different `manual_dir`.
        """
        return self._is_source_confirmed and self._is_built and not self._is_stale()

    def as_data_source(self, *arguments: Any, **options: Any) -> Any:
        require_array_record()
        require(self._is_built, f"{self.name} is not built in {self.data_dir_root}: call download_and_prepare")
        require(not self._is_stale(), f"the source of {self.data_dir} has changed: call download_and_prepare")
        return super().as_data_source(*arguments, **options)

    def write_version(self, version: str, plan: BuildPlan, source_key: str) -> None:
        """Build `plan` into the directory of `version`, which exists only once it is complete."""
        self._plan, self._source_key = plan, source_key
        self._select_version(version)
        try:
            with _silence_tfds():
                super().download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
        except RuntimeError as error:
            if cause := re.search(r"\(\) failed: ([^;]+)", str(error)):  # ArrayRecord's report of a full disk
                raise OSError(cause[1]) from None
            raise

    @property
    def _is_built(self) -> bool:
        return Path(self.data_dir, FILE_NAME).exists()

    @property
    def _store(self) -> VersionStore:
        return VersionStore(Path(self._original_state["data_dir"]), self.name, self.builder_config_name)

    def _pick_version(self, requested_version: Any) -> tfds.core.Version:
        self.VERSION = tfds.core.Version(self._store.find_latest_version())
        return super()._pick_version(requested_version)

    def _select_version(self, version: str) -> None:
        """Point this builder at `version`, and read its metadata if another process has built it."""
        if version != str(self.version):
            self.VERSION = self._version = tfds.core.Version(version)
            for attribute in ("info", "canonical_version", "versions"):
                self.__dict__.pop(attribute, None)
            self._data_dir = str(self._store.directory / version)
            self.info.set_file_format("array_record")
        if not self.info.splits and self._is_built:
            self.info.read_from_directory(self.data_dir)

    def _is_stale(self) -> bool:
        source = self._store.read_source_path()
        if self.MANUAL_DOWNLOAD_INSTRUCTIONS and not source:
            return False
        plan = self.make_plan(source)
        return not self._store.is_current(str(self.version), plan, compute_source_key(plan, source))

    def _download_and_prepare(self, dl_manager: object, download_config: object = None) -> None:
        """Write the records and the index to `data_dir`, which TFDS has set to a temporary directory."""
        from tfds_builders.staging import stage_scans

        directory, classes = Path(self.data_dir), list(self._plan.classes)
        with tempfile.TemporaryDirectory(dir=directory) as staging_directory:
            self._staged = staged = stage_scans(self.name, self._plan, Path(staging_directory))
            super()._download_and_prepare(dl_manager, download_config)
        self.info.metadata["class_names"] = classes
        positions = {split: list(range(len(entries))) for split, entries in staged.entries.items()}
        Index(self.name, staged.notes, staged.entries, positions, classes, self._source_key).write(directory)
        write_shapes(directory, staged.shapes)

    def _shard_iterators_per_split(self, dl_manager: object) -> dict[str, list[Callable[[], Iterator[Any]]]]:
        staged = self._staged
        return {split: [partial(enumerate, shard) for shard in staged.make_shards(split)] for split in staged.entries}


def _make_features() -> tfds.features.FeaturesDict:
    tensors = {
        name: tfds.features.Tensor(shape=shape, dtype=dtype, encoding=tfds.features.Encoding.BYTES)
        for name, (shape, dtype) in TENSOR_FEATURES.items()
    }
    return tfds.features.FeaturesDict(tensors | {name: tfds.features.Text() for name in TEXT_FEATURES})


@contextmanager
def _silence_tfds() -> Iterator[None]:
    """Suppress TFDS's log messages, progress bars and standard output."""
    verbosity = absl_logging.get_verbosity()
    absl_logging.set_verbosity(absl_logging.ERROR)
    tfds.disable_progress_bar()
    try:
        with redirect_stdout(io.StringIO()):
            yield
    finally:
        tfds.enable_progress_bar()
        absl_logging.set_verbosity(verbosity)
