"""TensorBoard scalars, written synchronously: the thread of `SummaryWriter` hangs on a full disk."""

import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

FLUSH_INTERVAL_SECONDS = 10  # a flush blocks the training loop


class TensorBoardWriter:
    def __init__(self, directory: Path, first_step: int) -> None:
        directory.mkdir(exist_ok=True)
        self.events = EventsWriter(str(directory / "events"))
        self.next_flush_time = 0.0
        # A START event makes TensorBoard discard earlier events from `first_step` onwards.
        self._write_event(first_step, session_log=SessionLog(status=SessionLog.START))

    def add_scalar(self, name: str, value: float, step: int) -> None:
        self._write_event(step, summary=scalar(name, value))

    def flush(self) -> None:
        self.events.flush()

    def close(self) -> None:
        self.events.close()

    def _write_event(self, step: int, **content: Any) -> None:
        self.events.write_event(Event(wall_time=time.time(), step=step, **content))
        if time.monotonic() >= self.next_flush_time:
            self.flush()
            self.next_flush_time = time.monotonic() + FLUSH_INTERVAL_SECONDS
