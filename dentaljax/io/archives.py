"""Size-limited decompression in memory. Nothing is extracted to disk."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from dentaljax.errors import require
from dentaljax.io.output_files import get_output_base
from dentaljax.io.scan import MAX_BYTES, check_byte_count
from dentaljax.io.suffixes import is_hidden_name, may_contain_mesh

STREAM_OPENERS: dict[str, Callable[[io.BytesIO], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
# zipfile raises NotImplementedError for an unknown version or flag.
DECOMPRESSION_ERRORS = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError)
CHUNK_BYTES = 1 << 20
MAX_UNMEASURED_BYTES = 1 << 27


def decompress_stream(data: bytes, suffix: str) -> bytes:
    """Return `data` decompressed by the codec for `suffix`.

    Output past `MAX_UNMEASURED_BYTES` is counted first, so that an oversized stream is never held in memory.
    """
    chunks, byte_count = [], 0
    try:
        with STREAM_OPENERS[suffix](io.BytesIO(data)) as stream:
            while chunk := stream.read(CHUNK_BYTES):
                byte_count += len(chunk)
                require(byte_count <= MAX_BYTES, f"it decompresses to more than the limit of {MAX_BYTES / 1e9:.0f} GB")
                if byte_count <= MAX_UNMEASURED_BYTES:
                    chunks.append(chunk)
            if byte_count <= MAX_UNMEASURED_BYTES:
                return b"".join(chunks)
            stream.seek(0)
            return stream.read(byte_count)
    except OSError as error:  # gzip and bz2 report corrupt data as OSError
        raise ValueError(error) from None


def index_members(archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """Return the files of `archive` by relative path. Paths name outputs, so drives, roots and `..` are removed."""
    offsets = [member.header_offset for member in archive.infolist()]
    require(len(set(offsets)) == len(offsets) and min(offsets, default=0) >= 0, "it is corrupt: its members overlap")
    members: dict[PurePosixPath, zipfile.ZipInfo] = {}
    for member in archive.infolist():
        if not member.filename.endswith(("/", "\\")):
            name = PurePosixPath(*(part for part in re.split(r"[/\\:]", member.filename) if part != ".."))
            require(name not in members, f"it has two members named {str(name)!r}: extract it")
            members[name] = member
    return members


def list_scan_members(archive: zipfile.ZipFile) -> list[PurePosixPath]:
    """Return the members that may contain a mesh. Outputs of `segment` are included only if there is no other."""
    names = sorted(filter(may_contain_mesh, index_members(archive)))
    visible_names = [name for name in names if not any(map(is_hidden_name, name.parts))]
    return [name for name in visible_names if not get_output_base(name)] or visible_names


def check_member(member: zipfile.ZipInfo) -> None:
    require(not member.flag_bits & 1, "it is password-protected: extract it first")
    # zipfile limits the output size of these two methods only.
    is_supported = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    require(is_supported, f"it uses zip method {member.compress_type}; expected stored or deflate: extract it first")
    check_byte_count(member.file_size)


def read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    check_member(member)
    with archive.open(member) as stream:
        return stream.read(member.file_size)
