"""A bounded queue for the requests that read a whole scan."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

import anyio

from dentaljax.inference.batch import THREAD_COUNT
from dentaljax.server.errors import RequestError

MAX_PENDING_JOB_COUNT = 16


class JobQueue:
    """Used only from the event loop's thread."""

    def __init__(self) -> None:
        self._pending_count, self._limiter = 0, anyio.CapacityLimiter(THREAD_COUNT)

    @contextmanager
    def reserve_slot(self) -> Iterator[None]:
        """Count a request as pending. Enter this before reading its body, so that a full queue costs nothing."""
        if self._pending_count >= MAX_PENDING_JOB_COUNT:
            raise RequestError(
                HTTPStatus.SERVICE_UNAVAILABLE, f"the queue is full, with {self._pending_count} requests: retry later"
            )
        self._pending_count += 1
        try:
            yield
        finally:
            self._pending_count -= 1

    async def run_job[T](self, job: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(job, limiter=self._limiter)
