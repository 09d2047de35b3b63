"""Encodes meshes as PLY, STL and VTP files. Vertices and faces keep their order.

`space` is the coordinate system that 3D Slicer reads from a file: "RAS", "LPS", or "" for none.
"""

import base64
import zlib
from collections.abc import Mapping

import numpy as np
from jaxtyping import Int, Shaped, UInt8

from dentaljax.geometry.mesh import Mesh
from dentaljax.io.formats.stl import HEADER_BYTES, TRIANGLE_DTYPE


def encode_ply(
    mesh: Mesh,
    labels: Int[np.ndarray, " faces"],
    face_colours: UInt8[np.ndarray, "faces 3"],
    vertex_colours: UInt8[np.ndarray, "vertices 3"],
    comment: str,
    space: str = "",
) -> bytes:
    """Return a binary PLY file with both `face_colours` and `vertex_colours`: many viewers show only one."""
    vertices = np.empty(len(mesh.vertices), [("position", "<f4", 3), ("colour", "u1", 3)])
    vertices["position"], vertices["colour"] = mesh.vertices, vertex_colours
    faces = np.empty(len(mesh.faces), [("size", "u1"), ("corners", "<i4", 3), ("colour", "u1", 3), ("label", "u1")])
    faces["size"], faces["corners"], faces["colour"], faces["label"] = 3, mesh.faces, face_colours, labels
    colour_properties = [f"property uchar {channel}" for channel in ("red", "green", "blue")]
    header = [
        *("ply", "format binary_little_endian 1.0", f"comment {comment}"),
        *([f"comment SPACE={space}"] if space else []),
        *(f"element vertex {len(vertices)}", *(f"property float {axis}" for axis in "xyz"), *colour_properties),
        *(
            f"element face {len(faces)}",
            "property list uchar int vertex_indices",
            *colour_properties,
            "property uchar label",
        ),
        "end_header\n",
    ]
    return "\n".join(header).encode() + vertices.tobytes() + faces.tobytes()


def encode_stl(mesh: Mesh, comment: str, space: str = "") -> bytes:
    header = f"{comment} SPACE={space}" if space else comment
    triangles, normals = np.zeros(len(mesh.faces), TRIANGLE_DTYPE), mesh.area_vectors
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    triangles["normal"], triangles["corners"] = normals / np.where(lengths, lengths, 1), mesh.corners
    return header.encode().ljust(HEADER_BYTES - 4) + len(triangles).to_bytes(4, "little") + triangles.tobytes()


def encode_vtp(
    mesh: Mesh,
    labels: Int[np.ndarray, " faces"],
    comment: str,
    space: str = "",
    extra_cell_arrays: Mapping[str, Int[np.ndarray, " faces"]] | None = None,
) -> bytes:
    cell_arrays = {"Label": labels, **(extra_cell_arrays or {})}
    cell_data = "".join(_format_data_array(name, values, "Int32") for name, values in cell_arrays.items())
    return f"""<?xml version="1.0"?>
<VTKFile type="PolyData" version="1.0" byte_order="LittleEndian" header_type="UInt32" \
compressor="vtkZLibDataCompressor">
<!-- {comment} -->
<PolyData>{_format_space_field(space) if space else ""}
<Piece NumberOfPoints="{len(mesh.vertices)}" NumberOfPolys="{len(mesh.faces)}">
<CellData Scalars="Label">{cell_data}</CellData>
<Points>{_format_data_array("Points", mesh.vertices, "Float32", component_count=3)}</Points>
<Polys>
{_format_data_array("connectivity", mesh.faces, "Int32")}
{_format_data_array("offsets", 3 * np.arange(1, len(mesh.faces) + 1), "Int32")}
</Polys>
</Piece></PolyData>
</VTKFile>
""".encode()


def _format_space_field(space: str) -> str:
    """Return `space` as a VTK string field: its character codes, terminated by 0."""
    codes = " ".join(map(str, [*space.encode(), 0]))
    return f'<FieldData><Array type="String" Name="SPACE" NumberOfTuples="1" format="ascii">{codes}</Array></FieldData>'


def _format_data_array(name: str, values: Shaped[np.ndarray, "..."], type_name: str, component_count: int = 1) -> str:
    raw = values.astype(np.dtype(type_name.lower()).newbyteorder("<")).tobytes()
    block = zlib.compress(raw, 1)
    sizes = np.array([1, len(raw), len(raw), len(block)], "<u4").tobytes()
    tag = f'<DataArray type="{type_name}" Name="{name}" NumberOfComponents="{component_count}" format="binary">'
    return f"{tag}{base64.b64encode(sizes).decode()}{base64.b64encode(block).decode()}</DataArray>"
