"""Lists the files in a directory of scans, and classifies them."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from dentaljax.errors import UserError
from dentaljax.io.archives import list_scan_members
from dentaljax.io.formats import dcm
from dentaljax.io.output_files import get_output_base
from dentaljax.io.read import PARSE_ERRORS, PARSERS
from dentaljax.io.suffixes import get_format_suffix, is_hidden_name, may_contain_mesh


def _raise_user_error(error: OSError) -> None:
    raise UserError(f"{error.filename}: {error.strerror}")


def list_files(
    source: Path, on_error: Callable[[OSError], None] = _raise_user_error, *, follow_links: bool = True
) -> list[Path]:
    """Return the sorted files at any depth under `source`, without hidden files and system directories."""
    files, visited = [], set()
    for directory, subdirectories, names in os.walk(source, onerror=on_error, followlinks=follow_links):
        resolved = Path(directory).resolve()
        if resolved in visited:  # a symbolic link cycle
            subdirectories.clear()
            continue
        visited.add(resolved)
        subdirectories[:] = sorted(name for name in subdirectories if not is_hidden_name(name))
        files += [Path(directory, name) for name in names if not is_hidden_name(name)]
    return sorted(files)


def find_archived_scans(path: Path) -> list[PurePosixPath] | None:
    """Return the members that may contain a mesh, or None if `path` is not a readable zip archive."""
    if path.suffix.lower() != ".zip" or not path.is_file():
        return None
    try:
        with zipfile.ZipFile(path) as archive:
            return list_scan_members(archive)
    except (OSError, UserError, *PARSE_ERRORS):
        return None  # `read_scan` reports the cause


def is_mesh(path: Path) -> bool:
    """Return whether `path` is one mesh in a supported format. Zip and DCM files are classified by content."""
    if (members := find_archived_scans(path)) is not None:
        return len(members) == 1 and get_format_suffix(members[0]) in PARSERS
    if path.suffix.lower() == ".zip":
        return path.with_suffix("").suffix.lower() in PARSERS
    if path.suffix.lower() == ".dcm" and path.is_file() and os.access(path, os.R_OK):
        with path.open("rb") as file:
            return dcm.is_unencrypted_mesh(file.read(dcm.HEADER_BYTES))
    return get_format_suffix(path) in PARSERS


def is_unreadable_mesh(path: Path) -> bool:
    """Return whether `path` may contain meshes, but `read_scan` cannot return it as one."""
    return may_contain_mesh(path) and not is_mesh(path) and find_archived_scans(path) != []


def is_scan(path: Path) -> bool:
    """Return whether `path` is a mesh that is not an output of `segment`."""
    return is_mesh(path) and not get_output_base(path)
