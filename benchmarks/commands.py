"""Times a `dentaljax` command as a user runs it, in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent


def time_command(cache: Path, *arguments: object) -> dict[str, float]:
    """Return the wall time, CPU time and peak_bytes resident memory of the command and its child processes."""
    command = [sys.executable, "-m", "dentaljax", *map(str, arguments)]
    environment = os.environ | {"DENTALJAX_CACHE": str(cache)}
    with tempfile.TemporaryFile("w+") as error_file:
        start, cpu_start, peak_bytes = time.perf_counter(), _get_child_cpu_seconds(), 0
        process = psutil.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.DEVNULL, stderr=error_file)
        while process.poll() is None:
            with suppress(psutil.Error):
                peak_bytes = max(
                    peak_bytes, sum(member.memory_info().rss for member in (process, *process.children(recursive=True)))
                )
            time.sleep(min(0.005 + (time.perf_counter() - start) / 100, 0.2))
        if process.returncode:
            error_file.seek(0)
            raise SystemExit(f"{' '.join(command)} failed:\n{error_file.read()[-2000:]}")
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "cpu_seconds": _get_child_cpu_seconds() - cpu_start, "peak_memory_gb": peak_bytes / 1e9}


def _get_child_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system
