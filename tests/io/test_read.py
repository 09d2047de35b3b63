"""Vertex and face order, validation and size limits of `read_scan`."""

import json
import os
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scan_files import (
    STL_WRITERS,
    WRITERS,
    encode_glb,
    encode_obj,
    encode_polydata,
    encode_textured_ply,
    make_arch_mesh,
    write_file,
)

from dentaljax.errors import UserError
from dentaljax.io.read import read_scan

MESH = make_arch_mesh(row_count=3, column_count=4)
STL_FILES = {name: write(MESH) for name, write in STL_WRITERS.items()}
GLB = encode_glb(MESH)
FILES = {name: write(MESH.vertices, MESH.faces) for name, write in WRITERS.items()} | STL_FILES | {"a.glb": GLB}


def modify_glb_header(modify):
    end = 20 + struct.unpack_from("<I", GLB, 12)[0]
    header = json.loads(GLB[20:end])
    modify(header)
    text = json.dumps(header).encode()
    return GLB[:8] + struct.pack("<II", 20 + len(text) + len(GLB[end:]), len(text)) + b"JSON" + text + GLB[end:]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("scans") / "Zähne 歯"


def get_read_error(path):
    with pytest.raises(UserError) as raised:
        read_scan(path)
    message = str(raised.value)
    assert message.startswith(f"{path}: ") and "\n" not in message
    return message.removeprefix(str(path))


@given(
    arrays(np.float32, (12, 3), elements=st.floats(-600, 600, width=32)),
    st.lists(st.lists(st.integers(0, 11), min_size=3, max_size=5), min_size=1, max_size=8),
)
def test_formats_preserve_vertex_and_polygon_order(directory, vertices, polygons):
    sources = [polygon for polygon in polygons for _ in polygon[2:]]
    for name, write in WRITERS.items():
        scan = read_scan(write_file(directory / name, write(vertices, polygons)))
        np.testing.assert_array_equal(scan.vertices, vertices, name)
        for face, polygon in zip(scan.faces.tolist(), sources, strict=True):
            assert face == polygon if len(polygon) == 3 else set(face) <= set(polygon), name


@pytest.mark.parametrize("name", STL_FILES)
def test_stl_has_three_vertices_per_face(directory, name):
    scan = read_scan(write_file(directory / name, FILES[name]))
    np.testing.assert_array_equal(scan.vertices, MESH.corners.reshape(-1, 3))
    np.testing.assert_array_equal(scan.corners, MESH.corners)


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "off", "glb"])
def test_trimesh_exports_are_read(directory, suffix):
    path = write_file(directory / f"other.{suffix}", b"")
    trimesh.Trimesh(MESH.vertices, MESH.faces, process=False).export(path)
    np.testing.assert_allclose(read_scan(path).corners, MESH.corners, atol=1e-6)


def test_negative_obj_indices_are_relative_to_preceding_vertices(directory):
    part = encode_obj(np.eye(3), [[0, 1, 2]], is_relative=True)
    assert read_scan(write_file(directory / "parts.obj", part * 2)).faces.tolist() == [[0, 1, 2], [3, 4, 5]]


def test_triangles_inherit_polygon_colours_and_cell_arrays(directory):
    polygons = [[0, 1, 5, 4], [1, 2, 6]]
    coloured = read_scan(
        write_file(directory / "c.ply", encode_textured_ply(MESH.vertices, polygons, colours=[[1, 2, 3], [4, 5, 6]]))
    )
    assert coloured.face_colours.tolist() == [[1, 2, 3], [1, 2, 3], [4, 5, 6]]
    labelled = read_scan(
        write_file(directory / "c.vtp", encode_polydata(MESH.vertices, polygons, cell_arrays={"Label": [7, 8]}))
    )
    assert labelled.cell_arrays["Label"].tolist() == [7, 7, 8]


@given(st.floats(0.02, 0.95))
def test_truncated_file_is_rejected(directory, fraction):
    for name, content in FILES.items():
        if not name.lower().endswith(".obj"):  # OBJ has no counts, and is tested separately
            get_read_error(write_file(directory / name, content[: int(fraction * len(content))]))


def test_obj_truncated_in_or_between_lines_is_rejected(directory):
    mesh = make_arch_mesh()
    for content in (
        encode_obj(mesh.vertices, mesh.faces),
        encode_obj(mesh.vertices, mesh.faces, corner_template="{}//1"),
    ):
        middle = content.index(b"\nf 100")
        for end in range(middle, middle + 40):
            assert "truncated" in get_read_error(write_file(directory / "truncated.obj", content[:end]))


@pytest.mark.parametrize("suffix", ["obj", "off", "ply"])
def test_unterminated_last_line_is_rejected_only_if_truncated(directory, suffix):
    mesh = make_arch_mesh(row_count=30, column_count=60)
    vertices = np.vstack([mesh.vertices, mesh.vertices[:130]])  # as many unused as a trimmed scan may have
    options = {"encoding": "ascii"} if suffix == "ply" else {}
    content = trimesh.Trimesh(vertices, mesh.faces, process=False).export(file_type=suffix, **options)
    content = (content if isinstance(content, bytes) else content.encode()).rstrip()
    scan = read_scan(write_file(directory / f"complete.{suffix}", content))
    assert (scan.faces == mesh.faces).all() and not scan.warnings
    for lost_byte_count in range(1, 12):
        assert "truncated" in get_read_error(write_file(directory / f"a.{suffix}", content[:-lost_byte_count]))


def test_vertex_without_coordinates_is_rejected(directory):
    assert "no coordinates" in get_read_error(write_file(directory / "a.obj", b"v \n" + FILES["plain.obj"]))


@pytest.mark.filterwarnings("error")
@given(st.randoms(use_true_random=False))
def test_corrupt_file_is_read_or_raises_single_line_error(directory, random):
    for name, content in FILES.items():
        corrupt = bytearray(content)
        corrupt[random.randrange(len(corrupt))] = random.randrange(256)
        path = write_file(directory / name, bytes(corrupt))
        try:
            scan = read_scan(path)
        except UserError:
            get_read_error(path)
        else:
            assert np.isfinite(scan.corners).all()


@pytest.mark.parametrize("name", ["plain.obj", "plain.off", "ascii.ply", "little.ply", "raw ZLib.vtp"])
def test_invalid_geometry_error_names_cause(directory, name):
    write, path = WRITERS[name], directory / name
    assert "a coordinate of" in get_read_error(write_file(path, write(MESH.vertices * 1e30, MESH.faces)))
    assert "NaN" in get_read_error(write_file(path, write(MESH.vertices * np.nan, MESH.faces)))
    assert "out of range" in get_read_error(write_file(path, write(MESH.vertices, [[0, 1, 12]])))
    assert "out of range" in get_read_error(write_file(path, write(MESH.vertices, [[0, 1, -1]])))
    assert "no faces" in get_read_error(write_file(path, write(MESH.vertices, [])))
    assert "lacks corners" in get_read_error(write_file(path, write(MESH.vertices, [[0, 1, 2], [0, 1]])))


@pytest.mark.parametrize("suffix", ["obj", "stl", "ply", "vtp", "off", "glb"])
def test_non_mesh_file_is_rejected(directory, suffix):
    assert "empty" in get_read_error(write_file(directory / f"a.{suffix}", b""))
    assert re.search(
        "not an? |is it a mesh", get_read_error(write_file(directory / f"a.{suffix}", b"<html>404</html>"))
    )
    assert re.search(
        "not an? |is it an? ", get_read_error(write_file(directory / f"a.{suffix}", b"PK\3\4\0" + bytes(range(256))))
    )
    assert "No such file" in get_read_error(directory / f"absent.{suffix}")


def test_file_over_size_limit_is_rejected(directory):
    files = {
        "a.stl": bytes(80) + struct.pack("<I", 4_000_000_000),
        "a.ply": FILES["little.ply"].replace(b"face 12", b"face 4000000000"),
        "a.vtp": FILES["ascii.vtp"].replace(b'Polys="12"', b'Polys="4000000000"'),
        "a.off": b"OFF\n3 4000000000 0\n",
        "a.glb": modify_glb_header(lambda header: header["accessors"][0].update(count=12_000_000_000)),
        "copies.glb": modify_glb_header(lambda header: header.update(nodes=[{"mesh": 0}] * 900_000)),
        "a.obj": b"\nf 1 1 1" * 10_000_001,
    }
    for name, content in files.items():
        assert "limit of 10,000,000" in get_read_error(write_file(directory / name, content))
    many_points = FILES["little.ply"].replace(b"vertex 12", b"vertex 4000000000")
    assert "limit of 30,000,000" in get_read_error(write_file(directory / "a.ply", many_points))
    with (directory / "huge.obj").open("wb") as sparse:
        sparse.truncate(2_100_000_000)
    assert "limit of 2 GB" in get_read_error(directory / "huge.obj")
    (directory / "huge.obj").unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the memory limit")
def test_large_file_raises_user_error_under_memory_limit(tmp_path):
    for name, size in (("over.stl", 84 + 50 * 10_000_001), ("under.obj", 1_900_000_000)):
        os.truncate(write_file(tmp_path / name, bytes(80) + struct.pack("<I", 10_000_001)), size)
    program = """
import resource, sys, dentaljax
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
for path in sys.argv[1:]:
    try:
        dentaljax.read_scan(path)
    except dentaljax.UserError as error:
        print(error)
"""
    command = [sys.executable, "-c", program, tmp_path / "over.stl", tmp_path / "under.obj"]
    over, under = subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, text=True).splitlines()
    assert "limit of 10,000,000" in over and "too little memory" in under


def test_real_blender_and_vtk_exports_have_equal_corners(real_scans):
    directory = real_scans / "other-sources"
    from_blender, from_vtk = read_scan(directory / "meshs/3.obj"), read_scan(directory / "meshs/Sample_3.vtp")
    np.testing.assert_allclose(from_blender.corners, from_vtk.corners, atol=1e-5)
    compressed = read_scan(directory / "mesh-labeler/Example_01.vtp")
    assert len(compressed.faces) == 99_999
    assert set(compressed.cell_arrays["Label"].tolist()) == {0, *range(2, 16)}
