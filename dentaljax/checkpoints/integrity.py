"""Listing and integrity checks of checkpoint step directories."""

import json
import zlib
from functools import lru_cache
from pathlib import Path

from dentaljax.system.paths import get_remote_filesystem, is_remote

METADATA_PATH = Path("info", "metadata")
# Orbax's file names. Steps written by version 0.3.0 and earlier have neither file.
STEP_METADATA_FILE, COMMIT_FILE = "_CHECKPOINT_METADATA", "commit_success.txt"


def list_step_directories(directory: Path) -> list[Path]:
    """Return the steps in `directory`, newest first, including uncommitted ones."""
    return sorted((path for path in directory.glob("*") if path.name.isdecimal()), key=lambda path: -int(path.name))


def list_committed_steps(directory: Path) -> list[Path]:
    """Return the complete steps, newest first. A local step is only renamed to its number once it is complete."""
    return [step for step in list_step_directories(directory) if not is_remote(step) or is_committed(step)]


def is_committed(step: Path) -> bool:
    return (step / COMMIT_FILE).exists() or (
        (step / METADATA_PATH).exists() and not (step / STEP_METADATA_FILE).exists()
    )


def compute_checksums(step: Path) -> dict[str, int]:
    """Return the CRC-32 of each file in `step`. Orbax restores some corrupt arrays without an error."""
    return {name: _read_checksum(step / name, version) for name, version in sorted(_list_file_versions(step).items())}


def find_checkpoint_corruption(step: Path) -> str:
    """Describe the first corrupt file of `step`, or return "". Version 0.1.0 stored no checksums."""
    try:
        expected = dict(json.loads((step / METADATA_PATH).read_bytes()).get("checksums", {}))
    except (FileNotFoundError, ValueError, TypeError, AttributeError):
        return f"{METADATA_PATH} is missing or unreadable"
    if not is_committed(step):
        return f"{COMMIT_FILE} is missing"
    actual = compute_checksums(step)
    changed = [name for name in expected if actual.get(name) != expected[name]]
    return f"{changed[0]} {'has changed' if changed[0] in actual else 'is missing'}" if changed else ""


def _list_file_versions(step: Path) -> dict[str, object]:
    """Map each file's relative path to a value that changes whenever the file does."""
    if is_remote(step):
        filesystem, prefix = get_remote_filesystem(), f"{str(step).partition('://')[2]}/"
        return {
            name.removeprefix(prefix): status["generation"]
            for name, status in filesystem.find(str(step), detail=True).items()
            if status["type"] == "file" and not name.endswith("/")
        }
    statuses = {path.relative_to(step).as_posix(): path.stat() for path in step.rglob("*") if path.is_file()}
    return {name: (status.st_size, status.st_ctime_ns) for name, status in statuses.items()}


@lru_cache(maxsize=2**14)
def _read_checksum(path: Path, _version: object) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**22):
            checksum = zlib.crc32(block, checksum)
    return checksum
