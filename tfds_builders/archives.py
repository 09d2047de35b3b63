"""Rejects zip archives of several scans, whose scans and label files a build does not read."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from dentaljax.errors import require
from dentaljax.io.archives import index_members
from dentaljax.io.discovery import find_archived_scans
from dentaljax.io.names import escape_control_characters


def check_archives_extracted(files: Sequence[Path]) -> None:
    """Raise `UserError` if a zip of several scans has one that no file in `files` matches by name and size."""
    archives = {path: scans for path in files if len(scans := find_archived_scans(path) or ()) > 1}
    if not archives:
        return
    extracted = {(path.name, path.stat().st_size) for path in files if path.is_file()}
    unextracted = []
    for path, scans in archives.items():
        with zipfile.ZipFile(path) as archive:
            members = index_members(archive)
        if any((scan.name, members[scan].file_size) not in extracted for scan in scans):
            unextracted.append(f"{escape_control_characters(str(path))} ({len(scans)} scans)")
    require(
        not unextracted,
        f"{len(unextracted)} zip archives contain several scans, which a build does not read: "
        f"extract or remove {', '.join(unextracted[:3])}{', ...' if len(unextracted) > 3 else ''}",
    )
