"""Text decoding, and atomic writes of files and directories."""

import json
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dentaljax.errors import UserError
from dentaljax.system.paths import is_remote

SURROGATE_ESCAPES = re.compile("[\udc80-\udcff]+")
TEMPORARY_SUFFIX = ".unfinished"


def read_text(path: Path) -> str:
    """Decode `path` as UTF-8 or UTF-16, like JSON. Bytes of a legacy code page become `SURROGATE_ESCAPES`."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: the file is truncated or is not {error.encoding} text") from None


def write_files_atomically(contents: Mapping[Path, bytes]) -> None:
    """Replace the paths in `contents` only after all data is written, so that a failure leaves no partial file."""
    if any(map(is_remote, contents)):
        for path, content in contents.items():
            path.write_bytes(content)  # a bucket replaces each object atomically
        return
    temporary_paths = {path: path.with_name(f".{uuid.uuid4().hex}{TEMPORARY_SUFFIX}") for path in contents}
    try:
        for path, content in contents.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary_paths[path].write_bytes(content)
        for path in contents:
            temporary_paths[path].replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # names the target, not the temporary file
    finally:
        for temporary_path in filter(Path.exists, temporary_paths.values()):
            temporary_path.unlink()


def write_json(path: Path, content: dict[str, Any]) -> None:
    write_files_atomically({path: (json.dumps(content, indent=2) + "\n").encode()})


@contextmanager
def write_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield an empty temporary directory, and rename it to the new local `directory` if the block succeeds.

    The temporary name is fixed, so that the next call deletes what a killed process left. Concurrent callers must
    therefore hold a lock.
    """
    temporary_directory = directory.with_name(directory.name + TEMPORARY_SUFFIX)
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(parents=True)
    try:
        yield temporary_directory
        temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)
