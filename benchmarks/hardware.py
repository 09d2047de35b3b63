"""The hardware and library versions that a benchmark records."""

import importlib.metadata
import importlib.util
import platform
from pathlib import Path
from typing import Any

import jax
import joblib
import psutil

from dentaljax.backend.runtime import describe_devices

CPU_INFO = Path("/proc/cpuinfo")


def describe_hardware() -> dict[str, Any]:
    lines = CPU_INFO.read_text().splitlines() if CPU_INFO.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    return {
        "platform": jax.default_backend(),
        "device": describe_devices(),
        "cpu": names[0] if names else platform.processor(),
        "cores": joblib.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9),
        "python": platform.python_version(),
    } | {name: importlib.metadata.version(name) for name in ("jax", "torch") if importlib.util.find_spec(name)}
