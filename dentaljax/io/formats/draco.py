"""Draco-compressed meshes, through DracoPy. Vertices and faces are in the decoder's order."""

import io

import numpy as np

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan import Scan, build_scan_from_triangles, check_counts

HEADER_BYTES = 11
VERSION = (2, 2)  # the bitstream of every Draco release since 2017
TRIANGULAR_MESH, EDGEBREAKER, METADATA_FLAG = 1, 1, 0x80


def parse_draco(data: bytes) -> Scan:
    return build_scan_from_triangles(decode_mesh(data))


def decode_mesh(data: bytes) -> Mesh:
    import DracoPy

    check_counts(*_read_counts(data))
    try:
        mesh = DracoPy.decode(data)
    except (DracoPy.FileTypeException, DracoPy.EncodingFailedException, RuntimeError, TypeError) as error:
        raise ValueError(error) from None
    require(mesh.points is not None, "it is corrupt: its Draco data has no positions")
    return Mesh(np.asarray(mesh.points).reshape(-1, 3), np.asarray(mesh.faces, np.int64).reshape(-1, 3))


def _read_counts(data: bytes) -> tuple[int, int]:
    """Return the declared face and vertex counts, for which the decoder allocates memory."""
    require(data.startswith(b"DRACO"), "it is not a Draco file")
    stream = io.BytesIO(data)
    major, minor, geometry_type, method, _, flags = stream.read(HEADER_BYTES)[5:]
    require(geometry_type == TRIANGULAR_MESH, "it has no faces, only points")
    require((major, minor) == VERSION, f"it has Draco bitstream version {major}.{minor}; expected 2.2")
    if flags & METADATA_FLAG:
        for _ in range(_read_varint(stream)):
            _read_varint(stream)  # attribute id
            _skip_metadata(stream)
        _skip_metadata(stream)
    if method != EDGEBREAKER:
        return _read_varint(stream), _read_varint(stream)
    stream.read(1)  # traversal type
    vertex_count = _read_varint(stream)
    return _read_varint(stream), vertex_count


def _skip_metadata(stream: io.BytesIO) -> None:
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])  # key
        stream.read(_read_varint(stream))  # value
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])
        _skip_metadata(stream)


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer in the header exceeds 32 bits")
