"""VTK XML PolyData: ASCII, inline or appended, raw or base64, plain or compressed."""

import base64
import lzma
import re
import zlib
from dataclasses import dataclass, replace
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Shaped

from dentaljax.errors import UserError
from dentaljax.geometry.triangulation import expand_strips
from dentaljax.io.scan import MAX_BYTES, Scan, build_scan_from_polygons, check_counts, parse_coordinate_system

APPENDED = re.compile(rb"<AppendedData\s+encoding=.(\w+).\s*>\s*_")


def parse_vtp(data: bytes) -> Scan:
    if b"<VTKFile" not in data[:4096]:
        raise UserError("it is not a VTP file")
    if b"</VTKFile>" not in data[-4096:]:
        raise UserError("it is truncated: `</VTKFile>` is missing")
    try:
        return _build_scan(Document.from_bytes(data))
    except (ElementTree.ParseError, zlib.error, lzma.LZMAError, TypeError) as error:
        raise ValueError(error) from None


@dataclass(frozen=True)
class Document:
    root: ElementTree.Element
    appended: bytes = b""
    is_base64: bool = False

    @classmethod
    def from_bytes(cls, data: bytes) -> "Document":
        """Parse `data` up to its appended section, which need not be valid XML."""
        if not (tag := APPENDED.search(data)):
            return cls(ElementTree.fromstring(data))
        root = ElementTree.fromstring(data[: tag.start()] + b"</VTKFile>")
        return cls(root, data[tag.end() : data.rindex(b"</AppendedData>")], tag[1] == b"base64")

    def find_array(self, path: str) -> Shaped[np.ndarray, " values"]:
        if (array := self.root.find(f"PolyData/Piece/{path}")) is None:
            raise UserError(f"it is corrupt: {path} is missing")
        return self.read_array(array)

    def read_array(self, array: ElementTree.Element) -> Shaped[np.ndarray, " values"]:
        dtype = self._parse_dtype(array.attrib["type"])
        # Values may precede or follow the array's `InformationKey` children.
        text = "".join([array.text or "", *(child.tail or "" for child in array)])
        match array.attrib["format"]:
            case "ascii":
                return np.array(text.split(), dtype)
            case "binary":
                return np.frombuffer(self._decode_blocks(_decode_base64(text.encode())), dtype)
            case _:
                return np.frombuffer(self._decode_blocks(self._read_appended(int(array.attrib["offset"]))), dtype)

    def _parse_dtype(self, name: str) -> np.dtype:
        dtype = np.dtype("u1" if name == "String" else name.lower())
        return dtype.newbyteorder(">" if self.root.get("byte_order") == "BigEndian" else "<")

    def _read_appended(self, start: int) -> bytes:
        offsets = (int(array.attrib["offset"]) for array in self.root.iterfind(".//*[@offset]"))
        stored = self.appended[start : min((offset for offset in offsets if offset > start), default=None)]
        return _decode_base64(stored) if self.is_base64 else stored

    def _decode_blocks(self, stored: bytes) -> bytes:
        """Return the data in `stored`, whose header is a byte count or, if compressed, a block count and lengths."""
        header_dtype = self._parse_dtype(self.root.get("header_type", "UInt32"))
        count = int(np.frombuffer(stored, header_dtype, 1)[0])
        if not (compressor := self.root.get("compressor")):
            return stored[header_dtype.itemsize : header_dtype.itemsize + count]
        if compressor not in ("vtkZLibDataCompressor", "vtkLZMADataCompressor"):
            raise UserError(f"it uses {compressor}: save it with zlib or no compression")
        _, block_bytes, _, *lengths = np.frombuffer(stored, header_dtype, 3 + count).tolist()
        if count * block_bytes > MAX_BYTES:
            raise UserError(f"it decompresses to more than the limit of {MAX_BYTES / 1e9:.0f} GB")
        blocks, start = [], (3 + count) * header_dtype.itemsize
        for length in lengths:
            decompressor = zlib.decompressobj() if "ZLib" in compressor else lzma.LZMADecompressor()
            blocks.append(decompressor.decompress(stored[start : start + length], block_bytes + 1))
            if not decompressor.eof:
                raise UserError("it is corrupt: a compressed block has the wrong length")
            start += length
        return b"".join(blocks)


def _build_scan(document: Document) -> Scan:
    pieces = document.root.findall("PolyData/Piece")
    if len(pieces) != 1:
        raise UserError(f"it has {len(pieces)} pieces of PolyData; expected 1: merge them")
    piece = pieces[0]
    cell_counts = {tag: count for tag in ("Polys", "Strips") if (count := int(piece.get(f"NumberOf{tag}", 0)))}
    cell_count = sum(cell_counts.values())
    if not cell_count:
        raise UserError("it has no faces, only points")
    check_counts(cell_count, int(piece.attrib["NumberOfPoints"]))

    connectivity = [document.find_array(f"{tag}/DataArray[@Name='connectivity']") for tag in cell_counts]
    offsets = [
        document.find_array(f"{tag}/DataArray[@Name='offsets']").reshape(count) for tag, count in cell_counts.items()
    ]
    sizes = np.concatenate([np.diff(ends.astype(np.int64), prepend=0) for ends in offsets])
    check_counts(sum(map(len, connectivity)) - 2 * cell_count)
    is_strip = np.arange(cell_count) >= cell_counts.get("Polys", 0)
    indices, sizes, cells = expand_strips(np.concatenate(connectivity), sizes, is_strip)

    # Cell arrays hold values for point and line cells first.
    skipped_count = int(piece.get("NumberOfVerts", 0)) + int(piece.get("NumberOfLines", 0))
    cell_arrays = {}
    for array in piece.iterfind("CellData/DataArray[@Name]"):
        if array.get("type") not in ("String", "Bit"):
            values = document.read_array(array).reshape(skipped_count + cell_count, -1)[skipped_count + cells]
            cell_arrays[array.attrib["Name"]] = values[:, 0] if values.shape[1] == 1 else values
    vertices = document.find_array("Points/DataArray").reshape(int(piece.attrib["NumberOfPoints"]), 3)
    scan = build_scan_from_polygons(vertices, indices, sizes, cell_arrays=cell_arrays)
    if (space := document.root.find("PolyData/FieldData/*[@Name='SPACE']")) is None:
        return scan
    return replace(scan, coordinate_system=parse_coordinate_system(document.read_array(space).tobytes()))


def _decode_base64(text: bytes) -> bytes:
    """Decode `text`, which may have interior padding: VTK encodes a header and its data separately."""
    return b"".join(map(base64.b64decode, re.findall(rb"[^=]+=*", text)))
