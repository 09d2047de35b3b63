"""STL, binary or ASCII. Every triangle has three unshared vertices."""

import codecs
import re

import numpy as np
from jaxtyping import Float

from dentaljax.errors import UserError, require
from dentaljax.io.formats.truncation import check_text, check_zero_tail
from dentaljax.io.scan import MAX_FACES, Scan, build_scan_from_polygons, check_counts

HEADER_BYTES = 84
TRIANGLE_DTYPE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attributes", "<u2")])
TEXT_TRAILER = re.compile(rb"\0*+[\s\x1a -~]*+\0*+")  # padding or metadata that some exporters append


def parse_stl(data: bytes) -> Scan:
    # Binary headers may begin "solid" too, but any face count within the limit has a zero byte.
    is_binary = b"\0" in data[:HEADER_BYTES]
    vertices = _parse_binary_vertices(data) if is_binary else _parse_ascii_vertices(data.lower())
    scan = build_scan_from_polygons(vertices, np.arange(len(vertices)), np.full(len(vertices) // 3, 3))
    if is_binary:
        check_zero_tail(scan)
    return scan


def _parse_binary_vertices(data: bytes) -> Float[np.ndarray, "vertices 3"]:
    if len(data) < HEADER_BYTES:
        raise UserError(f"it is truncated in its header: it has {len(data)} of {HEADER_BYTES} bytes")
    declared_count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    actual_count = (len(data) - HEADER_BYTES) // TRIANGLE_DTYPE.itemsize
    if not declared_count and len(data) == HEADER_BYTES + actual_count * TRIANGLE_DTYPE.itemsize:
        declared_count = actual_count  # streaming exporters leave the count at 0
    if declared_count > max(actual_count, MAX_FACES):
        raise UserError(f"it declares {declared_count:,} faces, over the limit of {MAX_FACES:,}: is it an STL file?")
    check_counts(declared_count)
    if actual_count < declared_count:
        raise UserError(f"it is truncated: it has {actual_count:,} of its {declared_count:,} faces")
    if actual_count > declared_count and not TEXT_TRAILER.fullmatch(
        data, HEADER_BYTES + declared_count * TRIANGLE_DTYPE.itemsize
    ):
        raise UserError(
            f"it is corrupt: its header counts {declared_count:,} faces, but it has data for {actual_count:,}"
        )
    return np.frombuffer(data, TRIANGLE_DTYPE, declared_count, HEADER_BYTES)["corners"].reshape(-1, 3)


def _parse_ascii_vertices(text: bytes) -> Float[np.ndarray, "vertices 3"]:
    if not text.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"solid"):
        raise UserError("it is not an STL file")
    check_text(text, "STL")
    solid_keywords = re.findall(rb"(end ?)?solid.*", text[max(text.rfind(b"endfacet"), 0) :])
    if not solid_keywords or not solid_keywords[-1]:
        raise UserError("it is truncated: `endsolid` is missing")
    face_count = text.count(b"endfacet")
    check_counts(face_count)
    lines = re.findall(rb"vertex[ \t]+([-+.\d]\S*[ \t]+\S+[ \t]+\S+|(?:nan|inf)[^\r\n]*)", text)
    if len(lines) != 3 * text.count(b"endloop"):
        raise UserError("it is corrupt: a face does not have three corners")
    require(len(lines) >= 3 * face_count, f"it is corrupt: {face_count:,} faces have only {len(lines):,} corners")
    return np.loadtxt(lines, ndmin=2) if lines else np.empty((0, 3))
