"""Small test meshes, and encoders for the variants of OBJ, STL, PLY, OFF and VTP that programs write."""

import base64
import codecs
import json
import lzma
import struct
import zlib
from functools import partial

import numpy as np
import trimesh

from dentaljax.geometry.mesh import Mesh


def make_arch_mesh(seed=0, row_count=12, column_count=24):
    """Return an arch-shaped grid 50 mm wide, with outward normals, occlusal direction +z and anterior -y."""
    transverse_angle, arch_angle = np.meshgrid(
        np.linspace(0, np.pi, row_count), np.linspace(-1.5, 1.5, column_count), indexing="ij"
    )
    phase, x_scale = np.random.default_rng(seed).uniform((0, 0.9), (6, 1.1))
    radius, height = 20 + 5 * np.cos(transverse_angle), np.sin(transverse_angle) * (8 + np.sin(9 * arch_angle + phase))
    vertices = np.stack([x_scale * radius * np.sin(arch_angle), -1.4 * radius * np.cos(arch_angle), height], axis=-1)
    a = np.arange(row_count * column_count).reshape(row_count, column_count)[:-1, :-1].ravel()
    faces = np.stack([a, a + 1, a + column_count + 1, a, a + column_count + 1, a + column_count], axis=1)
    return Mesh(vertices.reshape(-1, 3).astype(np.float32), faces.reshape(-1, 3).astype(np.int32))


def compute_arch_fdi(points, teeth=(11, 21)):
    """Return gingiva for `points` below z = 4, and otherwise one of `teeth` by the sign of x."""
    return np.where(points[:, 2] < 4, 0, np.where(points[:, 0] > 0, *teeth))


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    return path


def write_arch_scan(path, seed, jaw="upper"):
    """Write an arch mesh as OBJ at `path`, with a label file unless `jaw` is empty."""
    mesh = make_arch_mesh(seed)
    if jaw:
        teeth = (11, 21) if jaw == "upper" else (31, 41)
        write_file(path.with_suffix(".json"), {"labels": compute_arch_fdi(mesh.vertices, teeth).tolist()})
    return write_file(path, encode_obj(mesh.vertices, mesh.faces, vertex_suffix=" 0.5 0.5 0.5"))


def format_values(values):
    return " ".join(map(str, np.asarray(values).tolist()))


def encode_obj(vertices, polygons, corner_template="{}", vertex_suffix="", face_prefix="", is_relative=False):
    first = -len(vertices) if is_relative else 1
    lines = [f"v {format_values(vertex)}{vertex_suffix}" for vertex in vertices]
    lines += [face_prefix + "f " + " ".join(corner_template.format(i + first) for i in polygon) for polygon in polygons]
    return "\n".join([*lines, ""]).encode()


def encode_binary_stl(mesh, header=b""):
    triangles = b"".join(bytes(12) + corners.astype("<f4").tobytes() + bytes(2) for corners in mesh.corners)
    return header.ljust(80) + struct.pack("<I", len(mesh.faces)) + triangles


def encode_ascii_stl(mesh):
    loops = ("".join(f"  vertex {format_values(corner)}\n" for corner in corners) for corners in mesh.corners)
    facets = "".join(f"facet normal 0 0 0\n outer loop\n{loop} endloop\nendfacet\n" for loop in loops)
    return f"solid vertex scan\n{facets}endsolid vertex scan\n".encode()


def encode_off(vertices, polygons):
    lines = [
        *map(format_values, vertices),
        *(f"{len(polygon)} {format_values(polygon)} 255 0 0" for polygon in polygons),
    ]
    return "\n".join(["OFF", "# a comment", f"{len(vertices)} {len(polygons)} 0", *lines, ""]).encode()


def encode_textured_ply(vertices, polygons, encoding="ascii", float_type="float", colours=None):
    """Return a PLY file with a missing texture, vertex and face texture coordinates, and a cp1252 comment."""
    colours = np.zeros((len(polygons), 3), int) if colours is None else colours
    header = [
        *("ply", f"format {encoding} 1.0", "comment TextureFile gebiß.png"),
        *(f"element vertex {len(vertices)}", *(f"property {float_type} {name}" for name in "xyzst")),
        *(f"element face {len(polygons)}", "property list uchar int vertex_indices"),
        *("property list uint8 float32 texcoord", *(f"property uchar {c}" for c in ("red", "green", "blue"))),
        "end_header\n",
    ]
    rows = [("5" + float_type[0], [*vertex.tolist(), 0.5, 0.5]) for vertex in vertices]
    for polygon, colour in zip(polygons, colours, strict=True):
        n = len(polygon)
        rows.append((f"B{n}iB{2 * n}f3B", [n, *polygon, 2 * n, *[0.25] * (2 * n), *colour]))
    if encoding == "ascii":
        body = "".join(" ".join(map(str, values)) + "\n" for _, values in rows).encode()
    else:
        order = ">" if "big" in encoding else "<"
        body = b"".join(struct.pack(order + layout, *values) for layout, values in rows)
    return "\n".join(header).encode("cp1252") + body


def encode_polydata(
    vertices, polygons, storage="ascii", compressor="", header_type="UInt32", byte_order="Little", cell_arrays=None
):
    """Return a VTP file. `storage` is ascii, binary (inline), or raw or base64 (appended)."""
    appended = bytearray()

    def pack_values(values, type_name):
        dtype = np.dtype(type_name.lower()).newbyteorder(byte_order.lower())
        return np.asarray(values, dtype).tobytes()

    def format_array(name, values, type_name):
        tag = f'<DataArray type="{type_name}" Name="{name}" format='
        if storage == "ascii":
            return f'{tag}"ascii">{format_values(np.ravel(values))}</DataArray>'
        data = pack_values(values, type_name)
        parts = [pack_values([len(data)], header_type) + data]
        if compressor:
            compress = zlib.compress if compressor == "ZLib" else lambda block: lzma.compress(block, preset=0)
            blocks = [compress(data[start : start + 256]) for start in range(0, len(data), 256)]
            parts = [pack_values([len(blocks), 256, len(data) % 256, *map(len, blocks)], header_type), b"".join(blocks)]
        stored = b"".join(parts if storage == "raw" else map(base64.b64encode, parts))
        if storage == "binary":
            return f'{tag}"binary">\n {stored.decode()}\n <InformationKey name="RANGE"/></DataArray>'
        appended.extend(stored)
        return f'{tag}"appended" offset="{len(appended) - len(stored)}"/>'

    cells = "".join(format_array(name, values, "Float32") for name, values in (cell_arrays or {}).items())
    compression = f' compressor="vtk{compressor}DataCompressor"' if compressor else ""
    xml = f"""<VTKFile type="PolyData" byte_order="{byte_order}Endian" header_type="{header_type}"{compression}>
    <PolyData><Piece NumberOfPoints="{len(vertices)}" NumberOfPolys="{len(polygons)}">
    <CellData>{cells}</CellData><Points>{format_array("Points", vertices, "Float32")}</Points>
    <Polys>{format_array("connectivity", [index for polygon in polygons for index in polygon], "Int64")}
    {format_array("offsets", np.cumsum([len(polygon) for polygon in polygons]), "Int64")}</Polys>
    </Piece></PolyData>""".encode()
    if appended:
        xml += f'<AppendedData encoding="{storage}">\n _'.encode() + appended + b"\n</AppendedData>"
    return xml + b"</VTKFile>\n"


def encode_glb(mesh):
    return trimesh.Trimesh(mesh.vertices, mesh.faces, process=False).export(file_type="glb")


WRITERS = {
    "plain.obj": encode_obj,
    "colours.OBJ": partial(encode_obj, vertex_suffix=" 0.5 0.5 0.5"),
    "normals.obj": partial(encode_obj, corner_template="{}//1", vertex_suffix="\nvn 0 0 1"),
    "materials.obj": partial(
        encode_obj, corner_template="{}/1/1", face_prefix="mtllib missing.mtl\no part\nusemtl gum\nvt 0 1\n"
    ),
    "negative.obj": partial(encode_obj, is_relative=True),
    "windows.obj": lambda *mesh: codecs.BOM_UTF8 + encode_obj(*mesh).replace(b"\n", b" # gebi\xdf\r\n"),
    "tabs.obj": lambda *mesh: encode_obj(*mesh).replace(b" ", b"\t").replace(b"\n", b"\n  "),
    "backslashes.obj": lambda *mesh: encode_obj(*mesh).replace(b"\n", b" # C:\\scans\\\n").replace(b"f ", b"f \\\n "),
    "plain.off": encode_off,
    "ascii.ply": encode_textured_ply,
    "windows.ply": lambda *mesh: encode_textured_ply(*mesh).replace(b"\n", b"\r\n"),
    "little.ply": partial(encode_textured_ply, encoding="binary_little_endian"),
    "big doubles.ply": partial(encode_textured_ply, encoding="binary_big_endian", float_type="double"),
    "ascii.vtp": encode_polydata,
    "big.vtp": partial(encode_polydata, storage="raw", byte_order="Big", header_type="UInt64", compressor="LZMA"),
    **{
        f"{storage} {compressor}.vtp": partial(encode_polydata, storage=storage, compressor=compressor)
        for storage in ("binary", "raw", "base64")
        for compressor in ("", "ZLib")
    },
}
STL_WRITERS = {
    "binary.stl": encode_binary_stl,
    "solid.STL": partial(encode_binary_stl, header=b"solid scan"),
    "trailing.stl": lambda mesh: encode_binary_stl(mesh) + b"\r\n\0\0",
    "bom.stl": partial(encode_binary_stl, header=codecs.BOM_UTF8),
    "ascii.stl": encode_ascii_stl,
    "notepad.stl": lambda mesh: codecs.BOM_UTF8 + encode_ascii_stl(mesh),
    "uppercase.stl": lambda mesh: encode_ascii_stl(mesh).upper().replace(b"\n", b"\r\n"),
}
