"""Reads a scan from a file."""

import codecs
import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath, PurePosixPath

import numpy as np

from dentaljax.errors import UserError, require
from dentaljax.io import archives
from dentaljax.io.formats import dcm, draco, gltf, obj, off, ply, stl, three_mf, vtk, vtp
from dentaljax.io.scan import Scan, check_byte_count
from dentaljax.io.suffixes import UNSUPPORTED_ARCHIVE_SUFFIXES, get_format_suffix

PARSERS: dict[str, Callable[..., Scan]] = {
    ".obj": obj.parse_obj,
    ".stl": stl.parse_stl,
    ".ply": ply.parse_ply,
    ".vtp": vtp.parse_vtp,
    ".vtk": vtk.parse_vtk,
    ".off": off.parse_off,
    ".glb": gltf.parse_glb,
    ".gltf": gltf.parse_gltf,
    ".3mf": three_mf.parse_3mf,
    ".drc": draco.parse_draco,
    ".dcm": dcm.parse_dcm,
}
GLTF_SUFFIXES = (".glb", ".gltf")
# SyntaxError is the base class of ElementTree's ParseError.
PARSE_ERRORS = (ValueError, LookupError, OverflowError, RecursionError, SyntaxError, *archives.DECOMPRESSION_ERRORS)
SLICER_HEADER = re.compile(rb"\bSPACE=(RAS|LPS)")
SLICER_HEADER_SEARCH_BYTES = 4096


def read_scan(path: str | Path) -> Scan:
    """Return the mesh at `path` in the file's vertex and face order: nothing is welded, removed or reordered.

    `path` may name a member of a zip archive, as in `case.zip/upper.stl`.
    """
    path = Path(path)
    try:
        return _parse_file(path)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from None
    except MemoryError:
        raise UserError(f"{path}: there is too little memory to read it") from None
    except PARSE_ERRORS as error:
        detail = " ".join(str(error).split())[:100]
        raise UserError(f"{path}: it is truncated, corrupt or not {path.suffix[1:].upper()} ({detail})") from None


def list_external_buffers(path: Path) -> list[Path]:
    """Return the buffer files that the glTF or GLB file at `path` refers to. Never raises: `read_scan` does."""
    if get_format_suffix(path) not in GLTF_SUFFIXES:
        return []
    try:
        return [path.parent / name for name in gltf.list_buffer_paths(_decode_content(_read_file(path), path))]
    except (UserError, OSError, MemoryError, TypeError, AttributeError, *PARSE_ERRORS):
        return []


def _parse_file(path: Path) -> Scan:
    for archive_path in (path, *path.parents):
        if archive_path.suffix.lower() == ".zip" and archive_path.is_file():
            with zipfile.ZipFile(archive_path) as archive:
                return _parse_member(archive, PurePosixPath(*path.relative_to(archive_path).parts))
    if path.suffix.lower() == ".zip":
        path.stat()  # reports a missing archive as missing
    _check_format(path)
    scan = _parse_bytes(_read_file(path), path, partial(_read_adjacent_file, path))
    return replace(scan, glb_path=path.absolute()) if path.suffix.lower() == ".glb" else scan


def _parse_member(archive: zipfile.ZipFile, name: PurePosixPath) -> Scan:
    """Parse the member `name`, or the only scan in `archive` if `name` is empty."""
    if not name.parts:
        names = archives.list_scan_members(archive)
        require(names, f"it contains no scan; expected a member ending in {', '.join(PARSERS)}")
        name = names[0]
        require(len(names) == 1, f"it contains {len(names)} scans; append one to the path, such as {f'/{name}'!r}")
    members = archives.index_members(archive)

    def read_adjacent_member(relative_path: PurePosixPath) -> bytes:
        member_name = name.parent / relative_path
        require(member_name in members, f"the archive has no member {str(member_name)!r}")
        return archives.read_member(archive, members[member_name])

    _check_format(name)
    return _parse_bytes(read_adjacent_member(PurePosixPath(name.name)), name, read_adjacent_member)


def _check_format(name: PurePath) -> None:
    suffix = get_format_suffix(name)
    is_archive = suffix in (".zip", *UNSUPPORTED_ARCHIVE_SUFFIXES)
    require(not is_archive, "it is a nested or unsupported archive: extract the scans from it")
    require(suffix in PARSERS, f"it is not a mesh file in a supported format: export it as one of {', '.join(PARSERS)}")


def _read_file(path: Path) -> bytes:
    byte_count = path.stat().st_size
    check_byte_count(byte_count)
    return path.read_bytes() if byte_count else b""  # a named pipe has size 0, and would block


def _read_adjacent_file(scan_path: Path, relative_path: PurePosixPath) -> bytes:
    path = (scan_path.parent / relative_path).resolve()
    is_inside = path.is_relative_to(scan_path.parent.resolve()) or path.is_relative_to(scan_path.resolve().parent)
    require(is_inside, f"its buffer {str(relative_path)!r} is outside its directory")
    require(path.is_file(), f"its buffer {str(relative_path)!r} is missing")
    return _read_file(path)


def _decode_content(data: bytes, name: PurePath) -> bytes:
    """Return `data` decompressed according to the suffix of `name`, and without a byte order mark."""
    if name.suffix.lower() in archives.STREAM_OPENERS:
        data = archives.decompress_stream(data, name.suffix.lower())
    require(data, "it is empty")
    # A binary STL header may begin with any bytes.
    return data if get_format_suffix(name) == ".stl" else data.removeprefix(codecs.BOM_UTF8)


def _parse_bytes(data: bytes, name: PurePath, read_resource: gltf.ResourceReader) -> Scan:
    data, suffix = _decode_content(data, name), get_format_suffix(name)
    with np.errstate(all="ignore"):  # overflows become infinities, which are rejected with their own message
        scan = PARSERS[suffix](data, read_resource) if suffix in GLTF_SUFFIXES else PARSERS[suffix](data)
    header = SLICER_HEADER.search(data, 0, SLICER_HEADER_SEARCH_BYTES)
    return replace(scan, coordinate_system=header[1].decode()) if header else scan
