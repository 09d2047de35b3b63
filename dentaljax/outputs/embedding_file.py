"""The .features.npz files of `dentaljax embed`, which replace only unmodified output for the same scan."""

import io
import itertools
import zipfile
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from dentaljax.system.files import write_files_atomically

SUFFIX = ".features.npz"


def choose_embedding_path(base_path: Path, scan_hash: str, used_paths: Collection[Path]) -> Path:
    """Return the first path, derived from `base_path`, that is unused or holds unmodified features of `scan_hash`."""
    hashed_stem = f"{base_path.stem}-{scan_hash[:8]}"
    names = itertools.chain(
        (base_path.stem, base_path.name, hashed_stem), (f"{hashed_stem}-{number}" for number in itertools.count(2))
    )
    paths = (base_path.with_name(name + SUFFIX) for name in names)
    return next(path for path in paths if path not in used_paths and _is_replaceable(path, scan_hash))


def write_embedding(path: Path, scan_hash: str, arrays: Mapping[str, np.ndarray]) -> None:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    with zipfile.ZipFile(file, "a") as archive:
        archive.comment = _format_signature(archive, scan_hash)
    write_files_atomically({path: file.getvalue()})


def _is_replaceable(path: Path, scan_hash: str) -> bool:
    if path.is_symlink():
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _format_signature(archive, scan_hash)
    except FileNotFoundError:
        return True
    except (zipfile.BadZipFile, IsADirectoryError):
        return False


def _format_signature(archive: zipfile.ZipFile, scan_hash: str) -> bytes:
    """Return `scan_hash` with a checksum of the central directory of `archive`."""
    checksum = zlib.crc32(repr([(member.filename, member.CRC) for member in archive.infolist()]).encode())
    return f"dentaljax embed {scan_hash} {checksum:08x}".encode()
