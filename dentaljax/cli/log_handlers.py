"""Prints the library's log records while a command runs."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

LOGGER_NAMES = ("dentaljax", "tfds_builders")


class ConsoleHandler(logging.Handler):
    """Prints progress and results to stdout, and diagnostics and each distinct warning to stderr, above any bar."""

    def __init__(self) -> None:
        super().__init__()
        self.printed_warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = self.format(record)
        if record.levelno < logging.INFO:
            tqdm.write(message, sys.stderr)
        elif record.levelno < logging.WARNING:
            tqdm.write(message, sys.stdout)
        elif message not in self.printed_warnings:
            self.printed_warnings.add(message)
            tqdm.write(message, sys.stderr)


@contextmanager
def log_to_console(level: int) -> Iterator[None]:
    handler, loggers = ConsoleHandler(), [logging.getLogger(name) for name in LOGGER_NAMES]
    previous_states = [(logger.level, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.addHandler(handler)
        logger.setLevel(level)
        logger.propagate = False  # absl installs a root handler, which would print each record again
    try:
        yield
    finally:
        for logger, (previous_level, propagate) in zip(loggers, previous_states, strict=True):
            logger.removeHandler(handler)
            logger.setLevel(previous_level)
            logger.propagate = propagate
