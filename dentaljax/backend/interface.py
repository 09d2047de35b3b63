"""The table of implementations that a device type uses, and the types that they exchange."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from jaxtyping import Array, Float


class Moments(NamedTuple):
    mean: Float[Array, " channels"]
    variance: Float[Array, " channels"]


class LinearWeights(NamedTuple):
    kernel: Float[Array, "inputs outputs"]
    bias: Float[Array, " outputs"]


# Maps the moments and the row count of this device's batch to a batch norm's scale and shift.
Normaliser = Callable[[Moments, int], tuple[Float[Array, " channels"], Float[Array, " channels"]]]


class PatchEmbeddingWeights(NamedTuple):
    first: LinearWeights
    first_norm: Normaliser
    middle: LinearWeights
    joint: LinearWeights
    joint_norm: Normaliser
    out: LinearWeights


class PropagationWeights(NamedTuple):
    first: LinearWeights
    first_norm: Normaliser
    second: LinearWeights


@dataclass(frozen=True, eq=False)
class Backend:
    """Each operation has the signature of the function of the same name in `backend.reference`.

    An operation that is composed of others takes the backend as its first argument.
    """

    activation_dtype: str  # the value of `precision=auto`
    compiler_options: Mapping[str, str]
    max_distance_pairs: int  # per chunk of a neighbour search
    unroll_loops: bool
    uses_host_memory: bool

    gather_rows: Callable[..., Array]
    apply_projection: Callable[..., Array]
    compute_gram_matrix: Callable[..., Array]
    compute_moments: Callable[..., Moments]
    compute_gelu: Callable[..., Array]
    compute_sine: Callable[..., Array]
    find_maximum: Callable[..., tuple[Array, Array]]
    compute_attention: Callable[..., Array]
    compute_squared_distances: Callable[..., Array]
    find_smallest: Callable[..., Array]
    blend_features: Callable[..., Array]
    map_rows: Callable[..., Array]
    insert_layout_barrier: Callable[..., Array]

    project_and_pool: Callable[..., Array]
    project_with_offsets: Callable[..., Array]
    blend_and_project: Callable[..., Array]
    find_within_radius: Callable[..., Array]
    sum_within_radius: Callable[..., Array]
    embed_patches: Callable[..., Array]
    propagate_features: Callable[..., Array]
