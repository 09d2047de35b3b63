"""Network inputs, derived once from records and cached on disk."""

import hashlib
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np
from filelock import FileLock
from jaxtyping import Int
from joblib import Parallel, delayed

from dentaljax.errors import UserError
from dentaljax.models.inputs import INPUTS_VERSION, make_network_example
from dentaljax.models.mesh_mae import MeshMAE
from dentaljax.models.method import Example, Method, make_targets
from dentaljax.scans import variants
from dentaljax.scans.record import Record
from dentaljax.system.cache import get_cache_directory
from dentaljax.system.files import write_directory_atomically
from dentaljax.system.progress import make_progress_bar
from dentaljax.system.signals import exit_with_parent
from dentaljax.teeth import FACE_ATTRIBUTES, IGNORE_LABEL

logger = logging.getLogger(__name__)

VARIANT_SHARD_SIZE = 1000
SourcePair = tuple[variants.VariantSource, variants.VariantSource | None]


def derive_examples(records: Sequence[Record], cache_key: str, method: Method) -> list[Example]:
    """Return memory-mapped inputs for each of `records`. `cache_key` must change whenever the records do."""

    def generate_examples() -> Iterable[Example]:
        jobs = (delayed(make_network_example)(records[row], method) for row in range(len(records)))
        return (arrays for arrays, _ in Parallel(n_jobs=-1, prefer="threads", return_as="generator")(jobs))

    derived = _load_cached_examples(cache_key, method, len(records), generate_examples, "grouping")
    if not has_attribute_outputs(method):
        return derived
    # Records store no attributes, so only variants train those outputs.
    ignored_attributes = np.full((method.faces, len(FACE_ATTRIBUTES)), IGNORE_LABEL, np.int8)
    return [example | _make_attribute_targets(ignored_attributes, both_jaws=False) for example in derived]


def derive_variants(
    load_sources: Callable[[int], SourcePair], count: int, cache_key: str, method: Method
) -> list[Example]:
    """Return memory-mapped inputs for `count` variants. `load_sources(seed)` returns a jaw and its antagonist.

    Variants are cached in shards, so that an interrupted run or a larger `count` reuses the complete shards.
    """

    def generate_examples(seeds: range) -> Iterable[Example]:
        jobs = (delayed(_make_variant_example)(load_sources(seed), seed, method) for seed in seeds)
        return Parallel(
            n_jobs=-1, return_as="generator", max_nbytes=None, initializer=_initialise_worker, initargs=(os.getpid(),)
        )(jobs)

    derived = []
    for start in range(0, count, VARIANT_SHARD_SIZE):
        seeds = range(start, min(start + VARIANT_SHARD_SIZE, count))
        key = f"{cache_key} {seeds} variants {variants.VERSION} {has_attribute_outputs(method)}"
        description = f"variants {seeds.start + 1}-{seeds.stop} of {count}"
        derived += _load_cached_examples(key, method, len(seeds), partial(generate_examples, seeds), description)
    return derived


def has_attribute_outputs(method: Method) -> bool:
    return isinstance(method, MeshMAE) and method.face_attributes


def _initialise_worker(parent_pid: int) -> None:
    exit_with_parent(parent_pid)
    jax.config.update("jax_platforms", "cpu")  # accelerators are reserved for the parent process


def _make_variant_example(sources: SourcePair, seed: int, method: Method) -> Example:
    (source, antagonist), has_attributes = sources, has_attribute_outputs(method)
    sampled = variants.sample_variant(source, method.faces, np.random.default_rng(seed), antagonist, has_attributes)
    example = method.inputs(sampled.mesh) | make_targets(sampled.classes, sampled.jaw)
    return example | _make_attribute_targets(sampled.attributes, sampled.jaw == "both") if has_attributes else example


def _make_attribute_targets(attributes: Int[np.ndarray, "faces attributes"], both_jaws: bool) -> Example:
    return {"attributes": attributes, "both_jaws": np.array(both_jaws, np.int8)}


def _load_cached_examples(
    cache_key: str, method: Method, count: int, generate_examples: Callable[[], Iterable[Example]], description: str
) -> list[Example]:
    key = f"{INPUTS_VERSION} {cache_key} {method.faces} {method.inputs} {method.compute_inputs_digest()}"
    directory = get_cache_directory("inputs") / hashlib.sha256(key.encode()).hexdigest()[:24]
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_suffix(".lock")):
        if not directory.exists():
            try:
                with write_directory_atomically(directory) as temporary_directory:
                    examples = make_progress_bar(generate_examples(), description, total=count)
                    _write_examples(examples, count, temporary_directory)
            except OSError as error:
                raise UserError(f"cannot write to {directory.parent} ({error.strerror}): see DENTALJAX_CACHE") from None
    logger.debug("inputs of %d scans are cached in %s", count, directory)
    arrays = {file.stem: np.asarray(np.load(file, mmap_mode="r")) for file in sorted(directory.glob("*.npy"))}
    return [{name: array[row, ...] for name, array in arrays.items()} for row in range(count)]


def _write_examples(examples: Iterable[Example], count: int, directory: Path) -> None:
    """Write one .npy file per array name. A memory map is not used, because a full disk would raise SIGBUS."""
    for row, arrays in enumerate(examples):
        for name, array in arrays.items():
            with (directory / f"{name}.npy").open("ab") as file:
                if not row:
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": (count, *array.shape)}
                    np.lib.format.write_array_header_1_0(file, header)
                file.write(array.tobytes())
