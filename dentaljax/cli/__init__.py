"""The `dentaljax` command: argument parsing, console output and process-wide hooks."""

import argparse
import inspect
import io
import logging
import signal
import sys
import warnings
from pathlib import Path
from typing import Any

from dentaljax import __version__
from dentaljax.cli.arguments import parse_arguments
from dentaljax.cli.log_handlers import log_to_console
from dentaljax.errors import UserError, format_error
from dentaljax.system import allocator
from dentaljax.system.signals import handle_stop_signals, reraise_unraisable_interrupt

logger = logging.getLogger(__name__)

IGNORED_WARNINGS = (
    "Error (reading|writing) persistent compilation cache",  # after a kill or on a full disk: JAX compiles again
    r"\d+ tasks .* You could benefit from adjusting",  # joblib, when work is interrupted
    r"Glyph \d+ .* missing from font",  # a name in another script, in a figure
    "coroutine '_read_array.*' was never awaited",  # Orbax, after it has raised an error for another array
)


def main(argv: list[str] | None = None) -> int:
    """Run the command in `argv`, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Line buffering keeps a job's log file current. A Windows console may not encode every file name.
        sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")
    for message in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    sys.unraisablehook = _report_unraisable
    allocator.use_single_arena()
    try:
        arguments = parse_arguments(argv)
        # KeyboardInterrupt unwinds the stack, which removes partial files and stops workers.
        with log_to_console(arguments.log_level), handle_stop_signals(signal.default_int_handler):
            return _run_command(arguments)
    except (UserError, OSError, MemoryError) as error:
        print(f"error: {format_error(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("stopped", file=sys.stderr)
        return 130


def _run_command(arguments: argparse.Namespace) -> int:
    logger.debug("dentaljax %s, Python %s", __version__, sys.version.split()[0])
    try:
        return arguments.command(arguments) or 0
    except (UserError, OSError, MemoryError):
        logger.debug("the command failed", exc_info=True)
        raise


def _report_unraisable(unraisable: Any) -> None:
    """Report `unraisable`, unless it is from an Orbax coroutine whose event loop closed after another one failed."""
    source = unraisable.object
    is_orbax_coroutine = inspect.iscoroutine(source) and "orbax" in Path(source.cr_code.co_filename).parts
    if not is_orbax_coroutine and str(unraisable.exc_value) != "Event loop is closed":
        reraise_unraisable_interrupt(unraisable)
