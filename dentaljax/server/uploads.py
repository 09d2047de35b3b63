"""Receives scan files: into a temporary directory for one request, or into the served directory."""

import filecmp
import os
import re
import tempfile
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path, PurePosixPath

import anyio

from dentaljax.errors import UserError, require
from dentaljax.io.input_paths import find_contained_inputs
from dentaljax.io.output_files import get_output_base
from dentaljax.io.read import read_scan
from dentaljax.io.suffixes import is_hidden_name
from dentaljax.server.directory import ServedDirectory
from dentaljax.server.errors import RequestError
from dentaljax.system.locks import lock_output_directory

MAX_NAME_BYTES = 200  # leaves room for the suffixes of output files
MAX_NAME_DEPTH = 8
FORBIDDEN_CHARACTERS = re.compile(r"[\x00-\x1f\x7f\\:]" if os.name == "nt" else r"[\x00-\x1f\x7f\\]")


def parse_file_name(filename: str) -> Path:
    """Return `filename` as a relative path that stays below the directory that it is joined to."""
    name = PurePosixPath(filename)
    require(
        0 < len(name.parts) <= MAX_NAME_DEPTH
        and not name.is_absolute()
        and not FORBIDDEN_CHARACTERS.search(filename)
        and not any(is_hidden_name(part) or len(os.fsencode(part)) > MAX_NAME_BYTES for part in name.parts),
        f"filename must be a relative path such as ann/upper.stl, of at most {MAX_NAME_DEPTH} parts that are not "
        f"hidden and have at most {MAX_NAME_BYTES} bytes, not {filename!r:.80}",
    )
    return Path(name)


@contextmanager
def create_upload_directory(parent: Path | None = None) -> Iterator[Path]:
    """Yield a private, temporary directory. Error messages name the files in it as the client did."""
    if parent:
        parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="dentaljax-", dir=parent) as temporary_directory:
        directory = Path(temporary_directory).resolve() / "scans"  # a random name could be read as a jaw's
        try:
            yield directory
        except UserError as error:
            error.args = (str(error).replace(f"{directory}{os.sep}", ""),)
            raise


async def receive_file(chunks: AsyncIterable[bytes], path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    async with await anyio.open_file(path, "wb") as file:
        async for chunk in chunks:
            await file.write(chunk)
    return path


def add_scan(upload_directory: Path, name: Path, directory: ServedDirectory) -> None:
    """Move the file `name` from `upload_directory` into `directory`, if it is readable. Nothing is replaced."""
    source, destination = upload_directory / name, directory.check_inside(directory.root / name)
    require(not get_output_base(name), f"{name}: it is named as an output of `segment`; expected a scan")
    for path in [scan.path for scan in find_contained_inputs(upload_directory)] or [source]:
        read_scan(path)
    require(not any(parent.is_file() for parent in destination.parents), f"{name}: its directory is a file")
    with lock_output_directory(destination.parent):
        if not os.path.lexists(destination):
            source.rename(destination)
        elif not filecmp.cmp(source, destination, shallow=False):
            raise RequestError(
                HTTPStatus.CONFLICT,
                f"{name}: another file has this name: rename it, or add it inside its own directory",
            )
