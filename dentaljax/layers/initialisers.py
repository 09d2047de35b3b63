"""Weight initialisers that sample with NumPy, because JAX would recompile its generator for every shape."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

Shape = tuple[int, ...]
Initialiser = Callable[[Array, Shape], Any]


def _make_host_initialiser(sample_values: Callable[[np.random.Generator, Shape], np.ndarray]) -> Initialiser:
    def initialise_weights(key: Array, shape: Shape) -> Any:
        def sample_from_seed(seed: Array) -> np.ndarray:
            return sample_values(np.random.default_rng(np.asarray(seed)), shape).astype(np.float32)

        seed = jax.random.key_data(key)
        if isinstance(seed, jax.core.Tracer):
            return jax.pure_callback(sample_from_seed, jax.ShapeDtypeStruct(shape, np.float32), seed)
        return sample_from_seed(seed)

    return initialise_weights


def make_uniform_initialiser(bound: float) -> Initialiser:
    return _make_host_initialiser(lambda rng, shape: rng.uniform(-bound, bound, shape))


def make_normal_initialiser(standard_deviation: float) -> Initialiser:
    return _make_host_initialiser(lambda rng, shape: rng.normal(0, standard_deviation, shape))


SMALL_NORMAL_INITIALISER = make_normal_initialiser(0.02)
