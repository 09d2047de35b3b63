"""Builds datasets from dentaljax's data settings. TFDS is imported only if a version has to be written."""

from pathlib import Path

from dentaljax.config import Data
from dentaljax.errors import UserError
from dentaljax.system.cache import get_cache_directory
from dentaljax.teeth import SYNTHETIC_BRACES_PREFIX
from tfds_builders import braces
from tfds_builders.catalogue import make_plan
from tfds_builders.dataset import Dataset
from tfds_builders.index import Index
from tfds_builders.plan import BuildPlan, compute_source_key
from tfds_builders.versions import VersionStore


def build_dataset(
    name: str,
    source: Path | None,
    data_dir: Path | None,
    *,
    split: str = Data.split,
    labelled: bool | None = None,
    patients: tuple[int, int, int] = Data.synthetic_patients,
    corrected: bool = False,
) -> Path:
    """Return the built dataset's directory, under `data_dir` or else in the cache.

    `split` selects one of Teeth3DS's official splits, `corrected` selects 3D-IOSSeg's corrected labels, and `patients`
    counts the synthetic train, validation and test patients. With `labelled=False`, `scan_folder` ignores labels and
    splits; `labelled=True` rejects a source with no labels at all.
    """
    source = None if source is None else Path(source).absolute()
    plan = make_plan(name, source, split=split, labelled=labelled, patients=patients, corrected=corrected)
    config_name = {"teeth3ds": split, "iosseg": "corrected" if corrected else "published"}.get(name)
    store = VersionStore(_resolve_data_dir(data_dir, plan, source), name, config_name)

    def write_version(version: str, plan: BuildPlan, source_key: str) -> None:
        import tensorflow_datasets as tfds

        tfds.builder_cls(name)(data_dir=store.data_dir, config=config_name).write_version(version, plan, source_key)

    directory = store.prepare_version(plan, source, write_version)
    if (labelled or name == "braces") and set(Index.read(directory).entries) == {"unlabelled"}:
        raise UserError(f"{source}: no scan has labels; expected a label file such as <name>.json beside each scan")
    return directory


def build_bonded_dataset(jaws: Dataset, data_dir: Path | None, max_scan_counts: tuple[int, int]) -> Path:
    """Return the directory of a dataset of synthetic braces on at most `max_scan_counts` train and test `jaws`."""
    plan = braces.make_bonded_plan(jaws, max_scan_counts)
    store = VersionStore(_resolve_data_dir(data_dir, plan, None), SYNTHETIC_BRACES_PREFIX + jaws.name)

    def write_version(version: str, plan: BuildPlan, source_key: str) -> None:
        from tfds_builders.builders import BondedBraces

        BondedBraces(jaws_name=jaws.name, data_dir=store.data_dir).write_version(version, plan, source_key)

    return store.prepare_version(plan, None, write_version)


def _resolve_data_dir(data_dir: Path | None, plan: BuildPlan, source: Path | None) -> Path:
    """Default to one cache directory per source, so that runs on different sources do not supersede each other."""
    return Path(data_dir or get_cache_directory("datasets") / compute_source_key(plan, source)).expanduser().resolve()
