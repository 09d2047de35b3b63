"""Batches of examples, prefetched to the devices while earlier steps run."""

import functools
import itertools
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Int

from dentaljax.models.method import Batch, Example
from dentaljax.training.batching import BatchLayout

PREFETCH_THREAD_COUNT = 3  # one batch each; NumPy and JAX release the GIL while copying


@functools.lru_cache(maxsize=4)
def _shuffle_epoch(scan_count: int, seed: int, epoch: int) -> Int[np.ndarray, " scans"]:
    return np.random.default_rng([seed, epoch]).permutation(scan_count)


def get_scan_indices(scan_count: int, seed: int, position: int, size: int) -> Int[np.ndarray, " size"]:
    """Return `size` indices, from `position`, of the concatenation of each epoch's permutation of the scans."""
    offsets = (divmod(offset, scan_count) for offset in range(position, position + size))
    return np.array([_shuffle_epoch(scan_count, seed, epoch)[offset] for epoch, offset in offsets])


def load_batches(examples: Sequence[Example], layout: BatchLayout, seed: int, position: int) -> Generator[Batch]:
    """Yield batches shaped (devices, microbatches, scans, ...) from `position`. A host reads only its own scans."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), "devices")
    sharding = jax.NamedSharding(mesh, jax.P("devices"))

    def read_batch(position: int) -> Batch:
        rows = layout.select_local_shards(get_scan_indices(len(examples), seed, position, layout.batch_size))
        scans = [examples[row] for row in rows.flat]
        stacked = {name: np.stack([scan[name] for scan in scans]) for name in scans[0]}
        local = {name: array.reshape(*rows.shape, *array.shape[1:]) for name, array in stacked.items()}
        return jax.make_array_from_process_local_data(sharding, local)

    with ThreadPoolExecutor(PREFETCH_THREAD_COUNT) as executor:
        futures = (executor.submit(read_batch, start) for start in itertools.count(position, layout.batch_size))
        prefetched = deque(itertools.islice(futures, PREFETCH_THREAD_COUNT))
        for future in futures:
            prefetched.append(future)
            yield prefetched.popleft().result()
