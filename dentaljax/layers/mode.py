"""The context of a forward pass: training flag, RNG key, device axis and dtype."""

import zlib
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Key


class Mode(struct.PyTreeNode):
    train: bool = struct.field(pytree_node=False, default=False)
    key: Key[Array, ""] | None = None  # identical on every device; None disables dropout
    axis: str | None = struct.field(pytree_node=False, default=None)  # the name of the data-parallel axis
    dtype: Any = struct.field(pytree_node=False, default=jnp.float32)  # of activations; weights stay float32
    statistics_momentum: Array | float = 0.1  # a batch's weight in running statistics, as in PyTorch

    def derive_shared_key(self, label: str) -> Key[Array, ""]:
        """Return a key for `label` that is identical on every device."""
        assert self.key is not None
        return jax.random.fold_in(self.key, zlib.crc32(label.encode()))

    def fork_key(self, label: str) -> "Mode":
        """Return a mode with an independent key, for one of several passes through the same layers."""
        return self if self.key is None else self.replace(key=self.derive_shared_key(label))

    def derive_scan_keys(self, label: str, scan_count: int) -> Key[Array, " scans"]:
        """Return one key per scan. Keys depend on the global batch index, and so not on the device count."""
        return jax.vmap(jax.random.fold_in, (None, 0))(
            self.derive_shared_key(label), self.get_batch_indices(scan_count)
        )

    def make_rngs(self) -> dict[str, Key[Array, ""]]:
        """Return this device's Flax RNG streams. Flax derives a stream of any other name from "params"."""
        device_index = jax.lax.axis_index(self.axis) if self.axis else 0
        names = () if self.key is None else ("params", "dropout")
        return {name: jax.random.fold_in(self.derive_shared_key(f"flax/{name}"), device_index) for name in names}

    def get_batch_indices(self, scan_count: int) -> Array:
        """Return the indices of this device's scans in the global batch."""
        return jnp.arange(scan_count) + (jax.lax.axis_index(self.axis) * scan_count if self.axis else 0)

    @property
    def device_count(self) -> int:
        return jax.lax.axis_size(self.axis) if self.axis else 1

    def average_over_devices(self, value: Array) -> Array:
        return jax.lax.pmean(value, self.axis) if self.axis else value

    def compute_mean_weights(self, mask: Array) -> Array:
        """Return weights whose weighted sum, averaged over devices, is the global mean over the items in `mask`."""
        return mask / jnp.maximum(self.average_over_devices(mask.sum(dtype=jnp.float32)), 1e-6)

    def gather_over_devices(self, value: Array) -> Array:
        """Return `value` from all devices, concatenated along the batch axis."""
        return jax.lax.all_gather(value, self.axis, tiled=True) if self.axis else value
