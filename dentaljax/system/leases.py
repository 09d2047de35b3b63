"""Locks in a bucket, implemented as periodically renewed leases."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import Timeout

from dentaljax.errors import require
from dentaljax.system.paths import get_remote_filesystem

LEASE_RENEWAL_SECONDS = 5.0
LEASE_EXPIRY_SECONDS = 30.0

logger = logging.getLogger(__name__)
_active_leases: set["_Lease"] = set()


def check_leases() -> None:
    """Raise `UserError` if a lease of this process expired, such as while it was suspended, and was taken over."""
    for lease in tuple(_active_leases):
        require(lease.get_owned_generation(), f"another process has taken over the lock {lease.url}")


class _Lease:
    """A bucket object that its owner rewrites periodically. Expiry is timed locally, so clock skew has no effect."""

    def __init__(self, url: str) -> None:
        self.url, self.owner, self.filesystem = url, uuid.uuid4().hex, get_remote_filesystem()

    def acquire(self, blocking: bool) -> None:
        observed_generation, expiry_time = 0, 0.0
        while True:
            generation, owner = self._read()
            if owner == self.owner:
                return
            if generation and generation != observed_generation:
                if observed_generation and not blocking:
                    raise Timeout(self.url)
                observed_generation, expiry_time = generation, time.monotonic() + LEASE_EXPIRY_SECONDS
            if generation and time.monotonic() < expiry_time:
                time.sleep(LEASE_RENEWAL_SECONDS / 5)
                continue
            try:
                self._write(generation)
            except OSError:
                if self._read()[0] == generation:  # no other process won the race, so the error has another cause
                    raise

    def renew_until(self, released: threading.Event) -> None:
        while not released.wait(LEASE_RENEWAL_SECONDS):
            try:
                if generation := self.get_owned_generation():
                    self._write(generation)
            except Exception as error:  # a transient network error must not end the renewals
                logger.warning("cannot renew the lock %s: %s", self.url, error)

    def get_owned_generation(self) -> int:
        """Return the object's generation, or 0 if this process does not own it."""
        generation, owner = self._read()
        return generation if owner == self.owner else 0

    def _read(self) -> tuple[int, str]:
        try:
            status = self.filesystem.info(self.url)
        except FileNotFoundError:
            return 0, ""
        return int(status["generation"]), status.get("metadata", {}).get("owner", "")

    def _write(self, expected_generation: int) -> None:
        """The server rejects the write unless the generation matches. Generation 0 is an absent object."""
        self.filesystem.pipe_file(
            self.url, b"", metadata={"owner": self.owner}, if_generation_match=expected_generation
        )


@contextmanager
def hold_lease(url: str, blocking: bool) -> Iterator[None]:
    """Raise `filelock.Timeout` if `blocking` is false and another process is renewing the lease at `url`."""
    lease, released = _Lease(url), threading.Event()
    lease.acquire(blocking)
    renewal = threading.Thread(target=lease.renew_until, args=(released,), daemon=True)
    renewal.start()
    _active_leases.add(lease)
    try:
        yield
    finally:
        _active_leases.discard(lease)
        released.set()
        renewal.join()
        with suppress(OSError):  # an undeleted lease expires
            if lease.get_owned_generation():
                lease.filesystem.rm_file(url)
