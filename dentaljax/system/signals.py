"""Process termination on SIGINT, on SIGTERM and on the parent's exit."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def handle_stop_signals(handler: Callable[..., object]) -> Iterator[None]:
    """Install `handler` for SIGINT and SIGTERM. This is a no-op outside the main thread."""
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous_handlers = {signal_number: signal.signal(signal_number, handler) for signal_number in signal_numbers}
    try:
        yield
    finally:
        for signal_number, previous_handler in previous_handlers.items():
            signal.signal(signal_number, previous_handler)


def reraise_unraisable_interrupt(unraisable: Any, default_hook: Callable[[Any], object] = sys.unraisablehook) -> None:
    """Resend a SIGINT that Python discarded in a finaliser or in JAX's garbage collection callback."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    else:
        default_hook(unraisable)


def exit_with_parent(parent_pid: int) -> None:
    """Exit when `parent_pid` does, so that an orphaned worker releases its memory and the job's output streams."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
