"""Stanford PLY: ASCII or binary in either byte order, with any extra elements and properties."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from jaxtyping import Int, Shaped, UInt8

from dentaljax.errors import UserError, require
from dentaljax.geometry.triangulation import expand_strips
from dentaljax.io.formats.truncation import check_last_face, check_last_index
from dentaljax.io.scan import Scan, build_scan_from_polygons, check_counts

BYTE_ORDERS: dict[str, Literal["=", "<", ">"]] = {
    "ascii": "=",
    "binary_little_endian": "<",
    "binary_big_endian": ">",
}
DTYPES = {"char": "i1", "uchar": "u1", "int": "i4", "uint": "u4", "float": "f4"}  # the other names are also NumPy's
CHANNELS = ("red", "green", "blue")

# Each property's values, concatenated. A list property `p` also has its lengths, under `p size`.
Columns = dict[str, Shaped[np.ndarray, " values"]]


@dataclass
class Element:
    row_count: int
    types: dict[str, np.dtype] = field(default_factory=dict)  # keyed like `Columns`, in the file's order


def parse_ply(data: bytes) -> Scan:
    if not data.startswith(b"ply"):
        raise UserError("it is not a PLY file")
    if not (end := re.search(rb"\nend_header[ \t]*\r?\n", data)):
        raise UserError("it is truncated in its header")
    encoding, elements = _parse_header(data[: end.start()].decode("latin-1"))
    cell_names = [name for name, element in elements.items() if name in ("face", "tristrips") and element.row_count]
    require(cell_names, "it has no faces, only points")
    check_counts(sum(elements[name].row_count for name in cell_names), elements["vertex"].row_count)

    body = data[end.end() :]
    if encoding == "ascii":  # convert to binary doubles, so that one reader handles both
        body = np.fromstring(body, sep=" ").tobytes()
    tables, offset = {}, 0
    for name, element in elements.items():
        types = dict.fromkeys(element.types, np.dtype(float)) if encoding == "ascii" else element.types
        tables[name], offset = _read_element(body, offset, Element(element.row_count, types))
    if body[offset:] if encoding == "ascii" else body[offset:].strip(b"\0\t\n\r\x1a "):
        raise UserError("it is corrupt: it has more data than the element counts in its header describe")

    indices, sizes, colours = zip(
        *(_read_cells(name, tables[name], elements[name]) for name in cell_names), strict=True
    )
    face_colours = None if any(part is None for part in colours) else np.concatenate(colours)
    vertices = np.stack([tables["vertex"][axis] for axis in "xyz"], axis=1)
    scan = build_scan_from_polygons(vertices, np.concatenate(indices), np.concatenate(sizes), face_colours)
    if encoding == "ascii":
        check_last_index(scan, data)
    elif data.endswith(bytes(4)) and scan.faces[-1, 2] == 0:
        check_last_face(scan, UserError("it is corrupt: it ends in zeros, and its last face spans the mesh"))
    return replace(scan, vertex_colours=_read_colours(tables["vertex"], elements["vertex"]))


def _read_cells(
    name: str, columns: Columns, element: Element
) -> tuple[Int[np.ndarray, " corners"], Int[np.ndarray, " polygons"], UInt8[np.ndarray, "polygons 3"] | None]:
    """Return the indices, sizes and colours of the polygons in a `face` or `tristrips` element."""
    key = "vertex_index" if "vertex_index" in columns else "vertex_indices"
    indices, sizes, colours = columns[key], columns[f"{key} size"], _read_colours(columns, element)
    if indices.dtype.kind == "f":  # a value lost from an ASCII row shifts the later ones into other columns
        require(not (indices % 1).any() and not (sizes % 1).any(), "it is corrupt: a vertex index is not an integer")
    if name == "face":
        return indices, sizes, colours
    # A strip ends at the index -1, and at the end of its row.
    row_ends = np.cumsum(sizes.astype(np.int64))
    indices = np.insert(indices.astype(np.int64).astype(np.int32), row_ends, -1)
    strip_ends = np.flatnonzero(indices == -1)
    rows = np.searchsorted(row_ends + np.arange(len(row_ends)), strip_ends)
    check_counts(len(indices) - 3 * len(strip_ends))
    indices, sizes, strips = expand_strips(indices[indices != -1], np.diff(strip_ends, prepend=-1) - 1)
    return indices, sizes, None if colours is None else colours[rows[strips]]


def _parse_header(header: str) -> tuple[str, dict[str, Element]]:
    encoding, elements, element = "", {}, Element(0)

    def parse_dtype(name: str) -> np.dtype:
        try:
            return np.dtype(DTYPES.get(name, name)).newbyteorder(BYTE_ORDERS[encoding])
        except TypeError:
            raise UserError(f"its header has the unknown type {name!r}") from None

    for line in header.split("\n"):
        match line.split():
            case ["format", name, _]:
                encoding = name
            case ["element", name, row_count] if row_count.isdecimal():
                element = elements[name] = Element(int(row_count))
            case ["property", "list", size_type, value_type, name]:
                element.types |= {f"{name} size": parse_dtype(size_type), name: parse_dtype(value_type)}
            case ["property", value_type, name]:
                element.types[name] = parse_dtype(value_type)
    return encoding, elements


def _read_element(body: bytes, start: int, element: Element) -> tuple[Columns, int]:
    """Return the columns of `element` and its end offset. Leading rows with the first row's layout are vectorised."""
    if not element.row_count or not element.types:
        return {}, start
    first, _ = _read_row(body, start, element)
    layout = np.dtype([(name, values.dtype, values.shape) for name, values in first.items()])
    table = np.frombuffer(body, layout, min(element.row_count, (len(body) - start) // layout.itemsize), start)
    for name in (name for name in first if name.endswith(" size")):
        table = table[: np.argmax(np.append(table[name] != first[name], True))]

    columns, end = {name: bytearray(table[name].tobytes()) for name in first}, start + table.nbytes
    for _ in range(element.row_count - len(table)):
        row, end = _read_row(body, end, element)
        for name, values in row.items():
            columns[name] += values.tobytes()
    return {name: np.frombuffer(column, element.types[name]) for name, column in columns.items()}, end


def _read_row(body: bytes, offset: int, element: Element) -> tuple[Columns, int]:
    row: Columns = {}
    for name, dtype in element.types.items():
        count = int(row[f"{name} size"][0]) if f"{name} size" in row else 1
        if count < 0 or offset + count * dtype.itemsize > len(body):
            raise UserError(f"it is truncated: the data ends in property {name!r}")
        row[name] = np.frombuffer(body, dtype, count, offset)
        offset += row[name].nbytes
    return row, offset


def _read_colours(columns: Columns, element: Element) -> UInt8[np.ndarray, "rows 3"] | None:
    """Return 8-bit colours. PLY defines no range, so use the smallest of 0-1 (floats), 0-255 and 0-65535 that fits."""
    if not all(channel in columns for channel in CHANNELS):
        return None
    values, dtype = np.stack([columns[channel] for channel in CHANNELS], axis=1), element.types["red"]
    if dtype.itemsize == 1:
        return values.astype(np.int16).astype(np.uint8)
    values = np.nan_to_num(values.astype(np.float64), posinf=0)
    maximum = values.max()
    full_scale = 1 if dtype.kind == "f" and maximum < 1.5 else 255 if maximum < 256 else 65535
    return np.rint(np.clip(values * (255 / full_scale), 0, 255)).astype(np.uint8)
