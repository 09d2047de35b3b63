"""Legacy VTK, ASCII or binary, up to version 5.1: polygonal data, or an unstructured grid of surface cells."""

import re
from dataclasses import replace
from urllib.parse import unquote

import numpy as np
from jaxtyping import Shaped

from dentaljax.errors import UserError, require
from dentaljax.geometry.triangulation import Indices, expand_strips
from dentaljax.io.formats.truncation import check_last_index, check_text, check_zero_tail
from dentaljax.io.scan import Scan, build_scan_from_polygons, check_counts, parse_coordinate_system

HEADER = re.compile(rb"\s*# vtk DataFile.*\n.*\n\s*(ASCII|BINARY)\s+DATASET\s+(\w+)", re.IGNORECASE)
LINE = re.compile(rb"\s*+([^\n]*)\n?")
DTYPES = {
    **{"char": "i1", "signed_char": "i1", "short": "i2", "int": "i4", "long": "i8", "vtkidtype": "i4"},
    **{"unsigned_char": "u1", "unsigned_short": "u2", "unsigned_int": "u4", "unsigned_long": "u8"},
    **{f"vtktype{sign}int{8 * size}": f"{sign or 'i'}{size}" for sign in ("", "u") for size in (1, 2, 4, 8)},
    **{"float": "f4", "double": "f8", "vtktypefloat32": "f4", "vtktypefloat64": "f8"},
}
COMPONENT_COUNTS = {
    **{"VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "TENSORS6": 6},
    **{"GLOBAL_IDS": 1, "PEDIGREE_IDS": 1, "EDGE_FLAGS": 1},
}
POLY_LINE, TRIANGLE_STRIP, POLYGON, PIXEL, QUAD = 4, 6, 7, 8, 9  # types up to POLY_LINE have no area
SECTION_CELL_TYPES = {"VERTICES": 2, "LINES": POLY_LINE, "POLYGONS": POLYGON, "TRIANGLE_STRIPS": TRIANGLE_STRIP}

type Values = Shaped[np.ndarray, "rows ..."]


class Cursor:
    """Reads keyword lines, and the arrays between them."""

    def __init__(self, data: bytes, offset: int, is_binary: bool) -> None:
        self.data, self.offset, self.is_binary = data, offset, is_binary
        if not is_binary:
            is_space = np.frombuffer(data, np.uint8) <= ord(" ")
            self.token_ends = np.flatnonzero(np.append(is_space[1:], True) > is_space) + 1

    def has_next_keyword(self, keyword: bytes) -> bool:
        return self.data[self.offset : self.offset + 256].lstrip().upper().startswith(keyword)

    def read_words(self) -> list[str]:
        """Return the words of the next line that is not blank, or none at the end of the file."""
        line = LINE.match(self.data, self.offset)
        assert line
        self.offset = line.end()
        return line[1].decode("latin-1").split()

    def read_bytes(self, count: int) -> memoryview:
        require(
            0 <= count <= len(self.data) - self.offset, f"it is truncated: an array of {count:,} bytes is incomplete"
        )
        self.offset += count
        return memoryview(self.data)[self.offset - count : self.offset]

    def read_values(self, row_count: int, type_name: str, component_count: int = 1) -> Values:
        values = self._read_flat_values(row_count * component_count, type_name)
        if self.has_next_keyword(b"METADATA"):
            self.read_words()
            while line := self._read_line().strip():  # a blank line ends it, except among the component names
                for _ in range(component_count if line == b"COMPONENT_NAMES" else 0):
                    self._read_line()
        return values if component_count == 1 else values.reshape(row_count, component_count)

    def _read_line(self) -> bytes:
        end = self.data.find(b"\n", self.offset) + 1 or len(self.data)
        return bytes(self.read_bytes(end - self.offset))

    def _read_flat_values(self, count: int, type_name: str) -> Values:
        if (type_name := type_name.lower()) in ("string", "utf8_string"):
            require(count <= len(self.data) - self.offset, "it is truncated: an array of strings is incomplete")
            return np.array([self._read_string() for _ in range(count)], object)
        if type_name == "bit" and self.is_binary:
            return np.unpackbits(np.frombuffer(self.read_bytes((count + 7) // 8), np.uint8), count=count)
        dtype = np.dtype("u1" if type_name == "bit" else DTYPES[type_name])
        if self.is_binary or not count:
            return np.frombuffer(self.read_bytes(count * dtype.itemsize), dtype.newbyteorder(">")).astype(dtype)
        last_token = int(np.searchsorted(self.token_ends, self.offset, "right")) + count - 1
        require(
            count > 0 and last_token < len(self.token_ends), f"it is truncated: an array lacks some of {count:,} values"
        )
        text = bytes(self.read_bytes(int(self.token_ends[last_token]) - self.offset))
        return np.fromstring(text, float if dtype.kind == "f" else np.int64, sep=" ").reshape(count)

    def _read_string(self) -> bytes:
        if not self.is_binary:
            return self._read_line()
        prefix_bytes = 8 >> (self.data[self.offset] >> 6)  # the top two bits give the width of the length
        length = int.from_bytes(self.read_bytes(prefix_bytes)) & ((1 << (8 * prefix_bytes - 2)) - 1)
        return bytes(self.read_bytes(length))

    def read_cells(self, first_count: int, second_count: int) -> tuple[Indices, Indices]:
        """Return indices and sizes. Version 5 has two arrays; earlier versions put each size before its indices."""
        check_counts(first_count - 1)
        if self.has_next_keyword(b"OFFSETS"):
            offsets = self.read_values(first_count, self.read_words()[1]).astype(np.int64)
            return self.read_values(second_count, self.read_words()[1]), np.diff(offsets)
        values = self.read_values(second_count, "int")
        if first_count and second_count == first_count * (int(values[0]) + 1):
            table = values.reshape(first_count, -1)
            if (table[:, 0] == values[0]).all():
                return table[:, 1:].ravel(), table[:, 0]
        size_indices, index, items = [], 0, memoryview(values)
        while index < second_count and items[index] >= 0:
            size_indices.append(index)
            index += items[index] + 1
        is_consistent = (len(size_indices), index) == (first_count, second_count)
        require(is_consistent, f"it is corrupt: {second_count:,} values do not form {first_count:,} cells")
        return np.delete(values, size_indices), values[size_indices]

    def read_attribute(self, words: list[str], row_count: int) -> dict[str, Values]:
        """Return the arrays of the attribute section that begins with `words`, by name."""
        match [words[0].upper(), *words[1:]]:
            case ["FIELD", _, array_count]:
                arrays: dict[str, Values] = {}
                for _ in range(int(array_count)):
                    if (array_words := self.read_words()) != ["NULL_ARRAY"]:
                        name, components, rows, type_name = array_words
                        arrays |= self._read_table(name, int(rows), int(components), type_name)
                return arrays
            case ["SCALARS", name, type_name, *component_count]:
                if self.has_next_keyword(b"LOOKUP_TABLE"):
                    self.read_words()
                return self._read_table(name, row_count, int(component_count[0]) if component_count else 1, type_name)
            case ["COLOR_SCALARS", name, components]:  # VTK stores any unsigned char scalars in this way
                return {unquote(name): self._read_colours(row_count, int(components))}
            case ["LOOKUP_TABLE", _, rows]:
                self._read_colours(int(rows), 4)
                return {}
            case ["TEXTURE_COORDINATES", name, components, type_name]:
                return self._read_table(name, row_count, int(components), type_name)
            case [keyword, name, type_name] if keyword in COMPONENT_COUNTS:
                return self._read_table(name, row_count, COMPONENT_COUNTS[keyword], type_name)
        raise UserError(f"it is truncated or corrupt: expected a section, but found {' '.join(words)[:30]!r}")

    def _read_table(self, name: str, row_count: int, component_count: int, type_name: str) -> dict[str, Values]:
        require(0 < component_count <= len(self.data), f"it is corrupt: {name!r} has {component_count} components")
        return {unquote(name): self.read_values(row_count, type_name, component_count)}

    def _read_colours(self, row_count: int, component_count: int) -> Values:
        values = self._read_table("", row_count, component_count, "unsigned_char" if self.is_binary else "float")[""]
        return values if self.is_binary else np.rint(values * 255).astype(np.uint8)


def parse_vtk(data: bytes) -> Scan:
    if not (header := HEADER.match(data)):
        raise UserError("it is not a legacy VTK file")
    dataset, is_binary = header[2].decode().upper(), header[1].upper() == b"BINARY"
    require(dataset in ("POLYDATA", "UNSTRUCTURED_GRID"), f"it is a {dataset} dataset: export its surface as POLYDATA")
    if not is_binary:
        check_text(data, "ASCII VTK")
    cursor = Cursor(data, header.end(), is_binary)

    vertices, cell_types = np.empty((0, 3)), np.empty(0, int)
    cells: dict[str, tuple[Indices, Indices]] = {}
    arrays: dict[str, dict[str, Values]] = {"DATASET": {}, "POINT_DATA": {}, "CELL_DATA": {}}
    owner, row_count = "DATASET", 0
    while words := cursor.read_words():
        match [words[0].upper(), *words[1:]]:
            case ["POINTS", count, type_name]:
                check_counts(0, int(count))
                vertices = cursor.read_values(int(count), type_name, 3)
            case [section, first_count, second_count] if section in (*SECTION_CELL_TYPES, "CELLS"):
                require(section not in cells, f"it is corrupt: it has two {section} sections")
                cells[section] = cursor.read_cells(int(first_count), int(second_count))
            case ["CELL_TYPES", count]:
                cell_types = cursor.read_values(int(count), "int")
            case [("POINT_DATA" | "CELL_DATA") as owner, count]:
                row_count = int(count)
            case _:
                arrays[owner] |= cursor.read_attribute(words, row_count)

    require(cells, "it has no faces, only points: it is truncated or a point cloud")
    if "CELLS" not in cells:  # cell data is in this order, whatever the order of the sections
        cells = {section: cells[section] for section in SECTION_CELL_TYPES if section in cells}
        cell_types = np.concatenate([np.full(len(cells[name][1]), SECTION_CELL_TYPES[name]) for name in cells])
    indices, sizes = (np.concatenate(parts).astype(np.int64) for parts in zip(*cells.values(), strict=True))
    scan = _build_surface(vertices, indices, sizes, cell_types, arrays["CELL_DATA"])
    if is_binary:
        check_zero_tail(scan)
    else:
        check_last_index(scan, data)
    space = arrays["DATASET"].get("SPACE")
    if space is None or not len(space):
        return scan
    return replace(scan, coordinate_system=parse_coordinate_system(bytes(space[0])))


def _build_surface(
    vertices: Values, indices: Indices, sizes: Indices, cell_types: Indices, cell_arrays: dict[str, Values]
) -> Scan:
    require(len(cell_types) == len(sizes), f"it is truncated: {len(sizes):,} cells have {len(cell_types):,} types")
    require((sizes >= 0).all() and sizes.sum() == len(indices), "it is corrupt: its cell offsets are inconsistent")
    for name, values in cell_arrays.items():
        require(len(values) == len(sizes), f"it is corrupt: {len(sizes):,} cells have {len(values):,} of {name!r}")
    if len(unsupported := cell_types[(cell_types < 1) | (cell_types > QUAD) | (cell_types == PIXEL)]):
        raise UserError(f"it has cells of VTK type {unsupported[0]}; expected polygons: export its surface as POLYDATA")
    has_area = cell_types > POLY_LINE
    indices, sizes = indices[np.repeat(has_area, sizes)], sizes[has_area]
    check_counts(len(indices) - 2 * len(sizes))
    indices, sizes, cells = expand_strips(indices, sizes, cell_types[has_area] == TRIANGLE_STRIP)
    numeric_arrays = {name: values[has_area][cells] for name, values in cell_arrays.items() if values.dtype != object}
    return build_scan_from_polygons(vertices, indices, sizes, cell_arrays=numeric_arrays)
