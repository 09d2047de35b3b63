"""Multi-host execution. Each host trains on its shard of every batch, and only the primary host writes.

Every host must call `gather_values`, `wait_for_hosts` and `require_equal_on_hosts` in the same order.
"""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jaxtyping import Float

from dentaljax.backend import runtime
from dentaljax.errors import UserError, require
from dentaljax.training.clusters import Cluster

FAILURE_SENTINEL = np.float32(-1)


class RemoteHostError(UserError):
    """Another host has failed, and all hosts have been notified."""


@contextmanager
def join_cluster(cluster: Cluster) -> Iterator[None]:
    """Connect to `cluster`. An error on one host stops the others at their next `gather_values`."""
    runtime.configure_runtime()
    jax.config.update("jax_enable_preemption_service", False)  # it would intercept SIGTERM
    try:
        jax.distributed.initialize(
            cluster.coordinator_address,
            cluster.host_count,
            cluster.host_index,
            cluster.local_device_ids,
            cluster_detection_method=cluster.detection_method,
            # With an address from the user, listen on that interface only. JAX's default is all interfaces.
            coordinator_bind_address=os.environ.get("JAX_COORDINATOR_BIND_ADDRESS") or cluster.coordinator_address,
            shutdown_timeout_seconds=30,
        )
    except (RuntimeError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise UserError(f"cannot join the other hosts (--hosts=1 trains without them): {cause}") from None
    wait_for_hosts()  # the first collective opens the connections with a short timeout, so it runs before any work
    try:
        yield
    except (UserError, OSError, MemoryError, KeyboardInterrupt) as error:
        if not isinstance(error, RemoteHostError):
            process_allgather(FAILURE_SENTINEL)
        raise
    wait_for_hosts()


def is_primary_host() -> bool:
    return jax.process_index() == 0


def gather_values(value: float) -> Float[np.ndarray, " hosts"]:
    """Return the non-negative `value` of every host. Raise `RemoteHostError` if one has failed."""
    values = process_allgather(np.float32(value))
    if FAILURE_SENTINEL in values:
        raise RemoteHostError(f"host {values.argmin()} has stopped: see its output")
    return values


def wait_for_hosts() -> None:
    gather_values(0)


def require_equal_on_hosts(text: str, message: str) -> None:
    """Raise `UserError(message)` on every host unless all pass the same `text`."""
    require(len(set(gather_values(zlib.crc32(text.encode())))) == 1, message)
