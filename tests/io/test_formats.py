"""Format features, archives, file discovery, and truncated or corrupt files."""

import bz2
import gzip
import lzma
import os
import subprocess
import sys
from pathlib import Path

import DracoPy
import numpy as np
import pytest
from format_files import (
    GltfBuilder,
    encode_3mf,
    encode_dcm,
    encode_vtk,
    encode_zip,
    format_3mf_model,
    format_3mf_object,
)
from hypothesis import given
from hypothesis import strategies as st
from scan_files import (
    STL_WRITERS,
    WRITERS,
    encode_ascii_stl,
    encode_binary_stl,
    encode_obj,
    encode_off,
    encode_polydata,
    encode_textured_ply,
    format_values,
    make_arch_mesh,
    write_file,
)

from dentaljax.errors import UserError
from dentaljax.geometry.mesh import Mesh
from dentaljax.io import archives
from dentaljax.io.discovery import is_scan, is_unreadable_mesh
from dentaljax.io.input_paths import find_inputs
from dentaljax.io.read import PARSERS, list_external_buffers, read_scan
from dentaljax.io.suffixes import MESH_SUFFIXES, remove_scan_suffix

MESH, LARGE_MESH = make_arch_mesh(row_count=3, column_count=4), make_arch_mesh(row_count=30, column_count=60)
STL, DICOM = encode_binary_stl(MESH), bytes(128) + b"DICM" + bytes(64)
STRIP, STRIP_FACES = [0, 1, 4, 5, 8, 9], [[0, 1, 4], [4, 1, 5], [4, 5, 8], [8, 5, 9]]
VTK_VARIANTS = [(version, encoding) for version in ("4.2", "5.1") for encoding in ("ASCII", "BINARY")]


def encode_draco_glb(mesh):
    builder = GltfBuilder(mesh)
    view = builder.add_view(DracoPy.encode(mesh.vertices, mesh.faces, quantization_bits=24, preserve_order=True))
    builder.primitive["extensions"] = {"KHR_draco_mesh_compression": {"bufferView": view}}
    builder.root["extensionsRequired"] = ["KHR_draco_mesh_compression"]
    for accessor in builder.root["accessors"]:
        del accessor["bufferView"]
    return builder.encode_glb()


FILES = {
    **{f"{' '.join(variant)}.vtk": encode_vtk(MESH.vertices, MESH.faces, *variant) for variant in VTK_VARIANTS},
    "grid.vtk": encode_vtk(MESH.vertices, MESH.faces, section="CELLS"),
    "a.3mf": encode_3mf(format_3mf_model(format_3mf_object(MESH))),
    "a.gltf": GltfBuilder(MESH).encode_gltf(),
    "a.glb": GltfBuilder(MESH).encode_glb(),
    "draco.glb": encode_draco_glb(MESH),
    "a.drc": DracoPy.encode(MESH.vertices, MESH.faces, quantization_bits=24, preserve_order=True, create_metadata=True),
    "a.dcm": encode_dcm(MESH),
    "a.STL.GZ": gzip.compress(STL, mtime=0),
    "a.obj.bz2": bz2.compress(encode_obj(MESH.vertices, MESH.faces)),
    "a.ply.xz": lzma.compress(encode_textured_ply(MESH.vertices, MESH.faces), preset=0),
    "a.zip": encode_zip({"case/a.stl": STL, "__MACOSX/case/._a.stl": b"x", "notes.txt": b"x"}),
    "gltf.zip": encode_zip({"x/a.gltf": GltfBuilder(MESH).encode_gltf("a.bin"), "x/a.bin": GltfBuilder(MESH).buffer}),
}
ALL_FILES = {
    **FILES,
    **{name: write(MESH.vertices, MESH.faces) for name, write in WRITERS.items()},
    **{name: write(MESH) for name, write in STL_WRITERS.items()},
}


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    directory = tmp_path_factory.mktemp("formats")
    return lambda name, content: read_scan(write_file(directory / name, content))


@pytest.mark.parametrize("name", FILES)
def test_format_keeps_vertex_and_face_order(read_content, name):
    scan = read_content(name, FILES[name])
    np.testing.assert_allclose(scan.corners, MESH.corners, atol=1e-4)
    assert len(scan.vertices) == 36 or (scan.faces == MESH.faces).all()  # STL has no shared vertices


@pytest.mark.parametrize("name", [name for name in ALL_FILES if not name.lower().endswith(".obj")])
def test_truncated_file_is_complete_or_rejected(read_content, name):
    """OBJ has no counts, and is tested on a larger mesh."""
    content = ALL_FILES[name]
    for length in {*np.random.default_rng(0).integers(len(content), size=25), *range(len(content) - 60, len(content))}:
        # Without the line break, a two-digit index that lost a digit is still adjacent in so small a mesh.
        if not (content[length - 1 : length + 1].isdigit() and len(content) - length < 3):
            try:
                scan = read_content(name, content[:length])
            except UserError:
                continue
            np.testing.assert_allclose(scan.corners, MESH.corners, atol=1e-4, err_msg=str(length))


MUTATION_PROGRAM = """
import random, resource, sys, warnings
from pathlib import Path
import numpy, scipy.spatial, DracoPy, hpsdecode, dentaljax
warnings.simplefilter("error")
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
for path in sorted(Path(sys.argv[1]).iterdir()):
    content, generator = path.read_bytes(), random.Random(path.name)
    original = dentaljax.read_scan(path)
    for _ in range(int(sys.argv[2])):
        start = generator.randrange(len(content))
        insertion = generator.choice([generator.randbytes(1), b"\\xff" * 4, bytes(8), b"9" * 8, b"-", b""])
        path.write_bytes(content[:start] + insertion + content[start + generator.choice([1, len(insertion)]) :])
        try:
            scan = dentaljax.read_scan(path)
        except dentaljax.UserError as error:
            assert "\\n" not in str(error) and "memory" not in str(error), error
        else:
            assert numpy.isfinite(scan.corners).all(), path
            if path.suffix.lower() in (".gz", ".xz", ".bz2", ".zip", ".3mf"):  # these have checksums
                assert numpy.array_equal(scan.corners, original.corners), path
            elif path.suffix.lower() not in (".obj", ".gltf", ".glb"):  # these state a count at most once
                assert len(scan.faces) == len(original.faces), (path, start, insertion)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce the memory limit")
@pytest.mark.parametrize("mutation_count", [40, pytest.param(300, marks=pytest.mark.slow)])
def test_mutated_file_is_complete_or_rejected_within_memory_limit(tmp_path, mutation_count):
    for name, content in ALL_FILES.items():
        write_file(tmp_path / name, content)
    command = [sys.executable, "-c", MUTATION_PROGRAM, tmp_path, str(mutation_count)]
    subprocess.run(command, env=os.environ | {"OMP_NUM_THREADS": "1"}, check=True)


@pytest.mark.parametrize("name", ["a.stl", "text.stl", "a.obj", "a.off", "a.ply", "a.vtk", "a.glb"])
def test_zero_filled_data_is_rejected(read_content, name):
    mesh = make_arch_mesh()
    content = {
        "a.stl": encode_binary_stl(mesh),
        "text.stl": encode_ascii_stl(mesh),
        "a.obj": encode_obj(mesh.vertices, mesh.faces),
        "a.off": encode_off(mesh.vertices, mesh.faces),
        "a.ply": encode_textured_ply(mesh.vertices, mesh.faces, "binary_little_endian"),
        "a.vtk": encode_vtk(mesh.vertices, mesh.faces, "5.1", "BINARY"),
        "a.glb": GltfBuilder(mesh).encode_glb(),
    }[name]
    for start, end in ((len(content) // 2, None), (-60, None), (1024, 1536), (-2048, -1024)):
        corrupt = bytearray(content)
        corrupt[start:end] = bytes(len(corrupt[start:end]))
        with pytest.raises(UserError, match=r"corrupt|truncated"):
            read_content(name, bytes(corrupt))


def test_header_that_counts_too_few_faces_is_rejected(read_content):
    files = {
        "a.stl": STL[:80] + (11).to_bytes(4, "little") + STL[84:],
        "a.ply": ALL_FILES["little.ply"].replace(b"face 12", b"face 11"),
        "text.ply": ALL_FILES["ascii.ply"].replace(b"face 12", b"face 11"),
        "a.off": ALL_FILES["plain.off"].replace(b"12 12 0", b"12 11 0"),
        "a.vtk": FILES["4.2 ASCII.vtk"].replace(b"POLYGONS 12 48", b"POLYGONS 11 44"),
    }
    for name, content in files.items():
        with pytest.raises(UserError, match="corrupt"):
            read_content(name, content)


@pytest.mark.parametrize("content", [STL[:80] + bytes(4) + STL[84:], STL + bytes(500), STL + b"<case id='1'/>\n" * 9])
def test_stl_with_no_count_or_with_trailer_is_read_completely(read_content, content):
    assert (read_content("a.stl", content).corners == MESH.corners).all()


@pytest.mark.parametrize("order", ["sorted", "reversed", "shuffled", "unwelded"])
@pytest.mark.parametrize("lost_fraction", [0.02, 0.1, 0.6])
def test_obj_truncated_between_lines_is_rejected(read_content, order, lost_fraction):
    vertices, faces = LARGE_MESH.vertices, LARGE_MESH.faces[:: -1 if order == "reversed" else 1]
    if order == "shuffled":
        faces = np.random.default_rng(0).permutation(faces)
    elif order == "unwelded":
        vertices, faces = LARGE_MESH.corners.reshape(-1, 3), np.arange(faces.size).reshape(-1, 3)
    assert (read_content("a.obj", encode_obj(vertices, faces)).faces == faces).all()
    with pytest.raises(UserError, match="truncated"):
        read_content("a.obj", encode_obj(vertices, faces[: round(len(faces) * (1 - lost_fraction))]))


def test_obj_with_unused_vertices_is_read(read_content):
    vertices, faces, generator = LARGE_MESH.vertices, LARGE_MESH.faces, np.random.default_rng(0)
    scattered = generator.uniform(vertices.min(axis=0), vertices.max(axis=0), (90, 3))
    for unused in (scattered, vertices[-90:], vertices[::20] + 0.05, vertices[:90] + 100, np.zeros((90, 3))):
        scan = read_content("a.obj", encode_obj(np.vstack([vertices, unused]), faces))
        assert (scan.faces == faces).all() and len(scan.vertices) == len(vertices) + 90 and not scan.warnings
    trimmed = faces[LARGE_MESH.centres[:, 1] < -4]
    assert (read_content("a.obj", encode_obj(vertices, trimmed)).faces == trimmed).all()


@pytest.mark.parametrize("order", ["sorted", "reversed", "interleaved"])
def test_obj_trimmed_by_a_plane_is_read(read_content, order):
    vertices, faces = LARGE_MESH.vertices, LARGE_MESH.faces
    faces = {"sorted": faces, "reversed": faces[::-1], "interleaved": np.vstack([faces[::2], faces[1::2]])}[order]
    centres = Mesh(vertices, faces).centres
    for angle in np.linspace(0, 2 * np.pi, 8, endpoint=False):
        distances = centres @ [np.cos(angle), np.sin(angle), 0]
        trimmed = faces[distances < np.quantile(distances, 0.85)]
        assert (read_content("a.obj", encode_obj(vertices, trimmed)).faces == trimmed).all(), angle


def test_obj_counts_in_comments_and_line_keywords_are_checked(read_content):
    header = b"# Vertices: 12\n# Faces: 12\n"
    with pytest.raises(UserError, match="11 of the 12 faces"):
        read_content("a.obj", header + encode_obj(MESH.vertices, MESH.faces[:-1]))
    with_stale_counts = header + encode_obj(MESH.vertices[:8], MESH.faces[:6])
    assert len(read_content("a.obj", with_stale_counts).faces) == 6
    with pytest.raises(UserError, match="expected v or f"):
        read_content("a.obj", encode_obj(MESH.vertices, MESH.faces).replace(b"\nf", b"\n?", 1))


@given(st.lists(st.floats(1, 10), min_size=4, max_size=12), st.integers(0, 2), st.booleans())
def test_concave_polygon_is_covered_exactly(read_content, radii, axis, is_reversed):
    angles = np.linspace(0, 2 * np.pi, len(radii), endpoint=False) * (-1 if is_reversed else 1)
    radii = np.array(radii)
    vertices = np.stack([radii * np.cos(angles), radii * np.sin(angles), 0 * radii], axis=1)
    if len(radii) == 4:
        vertices[1] *= -0.05  # a reflex corner
        vertices[3] *= 11 / radii[3]
    vertices = np.roll(vertices, axis, axis=1).astype(np.float32)
    expected_area = np.linalg.norm(np.cross(vertices, np.roll(vertices, -1, axis=0)).sum(axis=0)) / 2
    for name, write in {
        "a.obj": encode_obj,
        "a.off": encode_off,
        "a.ply": encode_textured_ply,
        "a.vtp": encode_polydata,
        "a.vtk": encode_vtk,
    }.items():
        scan = read_content(name, write(vertices, [list(range(len(radii)))]))
        areas = scan.area_vectors[:, (2 + axis) % 3] * (-1 if is_reversed else 1)
        assert len(areas) == len(radii) - 2 and areas.min() > -1e-4
        assert areas.sum() == pytest.approx(expected_area, rel=1e-4)


def test_convex_polygon_is_fanned_from_first_corner(read_content):
    vertices = [[0, 0, 0], [2, 0, 0], [3, 1, 0], [1, 3, 0], [-1, 1, 0]]
    assert read_content("a.obj", encode_obj(vertices, [range(5)])).faces.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 4]]


def encode_ascii_ply(element, properties, rows):
    header = ["ply", "format ascii 1.0", "element vertex 12", *(f"property float {axis}" for axis in "xyz")]
    header += [f"element {element} {len(rows)}", "property list int int vertex_indices", *properties, "end_header"]
    return "\n".join([*header, *map(format_values, MESH.vertices), *map(format_values, rows), ""]).encode()


@pytest.mark.parametrize(("type_name", "scale"), [("ushort", 257), ("ushort", 1), ("float", 1), ("double", 1 / 255)])
def test_ply_colours_are_scaled_to_8_bits(read_content, type_name, scale):
    properties = [f"property {type_name} {channel}" for channel in ("red", "green", "blue")]
    content = encode_ascii_ply("face", properties, [[3, 0, 1, 5, 255 * scale, 128 * scale, scale]])
    assert read_content("a.ply", content).face_colours.tolist() == [[255, 128, 1]]


def test_triangle_strips_keep_winding(read_content):
    joined = [*STRIP, 9, 2, 2, 3, 6]  # degenerate triangles lead to one more face
    builder = GltfBuilder(MESH)
    builder.primitive |= {"mode": 5, "indices": builder.add_accessor(joined)}
    files = {
        "a.ply": encode_ascii_ply("tristrips", [], [[10, *STRIP, -1, 2, 3, 6]]),
        "rows.ply": encode_ascii_ply("tristrips", [], [[11, *joined]]),
        "a.vtk": encode_vtk(MESH.vertices, [STRIP, [2, 3, 6]], section="TRIANGLE_STRIPS"),
        "a.vtp": encode_polydata(MESH.vertices, [STRIP, [2, 3, 6]]).replace(b"Polys", b"Strips"),
        "a.glb": builder.encode_glb(),
    }
    for name, content in files.items():
        assert read_content(name, content).faces.tolist() == [*STRIP_FACES, [2, 3, 6]], name


@pytest.mark.parametrize(("version", "encoding"), VTK_VARIANTS)
def test_vtk_triangles_inherit_cell_arrays(read_content, version, encoding):
    scan = read_content("a.vtk", encode_vtk(MESH.vertices, [[0, 1, 5, 4], [1, 2, 6]], version, encoding, labels=[7, 8]))
    assert scan.cell_arrays["Label"].tolist() == scan.cell_arrays["my ids"].tolist() == [7, 7, 8]


def test_slicer_coordinate_system_is_read(read_content):
    field = b'<PolyData><FieldData><Array type="String" Name="SPACE" format="ascii">82 65 83 0</Array></FieldData>'
    files = {
        "a.stl": encode_binary_stl(MESH, b"3D Slicer output. SPACE=RAS"),
        "a.obj": b"# 3D Slicer output. SPACE=RAS\n" + ALL_FILES["plain.obj"],
        "a.ply": ALL_FILES["little.ply"].replace(b"comment", b"comment SPACE=RAS\ncomment"),
        "a.vtp": ALL_FILES["ascii.vtp"].replace(b"<PolyData>", field),
        "a.vtk": encode_vtk(MESH.vertices, MESH.faces, title="3D Slicer output. SPACE=RAS"),
        "field.vtk": FILES["4.2 BINARY.vtk"].replace(
            b"POINTS", b"FIELD FieldData 1\nSPACE 1 1 string\n\xc3RAS\nPOINTS"
        ),
    }
    for name, content in files.items():
        scan = read_content(name, content)
        assert scan.coordinate_system == "RAS" and (scan.corners == MESH.corners).all(), name
    assert read_content("a.stl", encode_binary_stl(MESH, b"SPACE=LPS")).coordinate_system == "LPS"
    assert read_content("a.stl", STL).coordinate_system == ""


def test_3mf_applies_units_and_nested_transforms(read_content):
    rotation, translation = "0 1 0 -1 0 0 0 0 1 0 0 0", "1 0 0 0 1 0 0 0 1 1 2 3"
    component = f'<component p:path="/3D/b.model" objectid="1" transform="{rotation}"/>'
    objects = f'{format_3mf_object(MESH)}<object id="2"><components>{component}</components></object>'
    items = f'<item objectid="2" transform="{translation}"/><item objectid="1"/>'
    model = format_3mf_model(objects, items, 'unit="centimeter" requiredextensions="p"')
    other_part = format_3mf_model(format_3mf_object(MESH), "", 'unit="inch"')
    scan = read_content("a.3mf", encode_3mf(model, {"3D/b.model": other_part}))
    rotated = MESH.corners[..., [1, 0, 2]] * [-25.4, 25.4, 25.4] + [10, 20, 30]
    np.testing.assert_allclose(scan.corners, np.concatenate([rotated, MESH.corners * 10]), atol=1e-3)


def test_3mf_component_expansion_is_limited(read_content):
    def format_assembly(object_id, child_id):
        return (
            f'<object id="{object_id}"><components>{f"<component objectid='{child_id}'/>" * 10}</components></object>'
        )

    objects = format_3mf_object(MESH, 9) + "".join(format_assembly(index, index + 1) for index in range(1, 9))
    with pytest.raises(UserError, match="limit of 10,000,000"):
        read_content("a.3mf", encode_3mf(format_3mf_model(objects)))
    with pytest.raises(UserError, match="corrupt"):
        read_content("a.3mf", encode_3mf(format_3mf_model(format_assembly(1, 1))))


def test_gltf_parts_are_transformed_in_depth_first_order(read_content):
    meshes = [make_arch_mesh(seed, 3, 4) for seed in range(3)]
    builder = GltfBuilder(*meshes)
    builder.root["scenes"] = [{"nodes": [0, 2]}]
    builder.root["nodes"][0] |= {"children": [1], "translation": [1, 2, 3], "rotation": [0, 0, 1, 0]}
    builder.root["nodes"][1]["matrix"] = [2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 2, 0, 5, 0, 0, 1]
    builder.root["nodes"][2]["scale"] = [-1, 1, 1]
    rotated = np.concatenate([meshes[0].corners, meshes[1].corners * 2 + [5, 0, 0]]) * [-1, -1, 1] + [1, 2, 3]
    expected = np.concatenate([rotated, meshes[2].corners[:, [0, 2, 1]] * [-1, 1, 1]])
    np.testing.assert_allclose(read_content("a.glb", builder.encode_glb()).corners, expected, atol=1e-4)


def test_gltf_primitives_share_vertices_with_sparse_values(read_content):
    builder = GltfBuilder(Mesh(MESH.vertices, MESH.faces[:5]))
    builder.root["meshes"][0]["primitives"] += [
        builder.primitive | {"indices": builder.add_accessor(MESH.faces[5:].ravel())}
    ]
    builder.root["accessors"][0]["sparse"] = {
        "count": 1,
        "indices": {"bufferView": builder.add_view(b"\7"), "componentType": 5121},
        "values": {"bufferView": builder.add_view(np.float32([1, 2, 3]).tobytes())},
    }
    scan, expected = read_content("a.glb", builder.encode_glb()), MESH.vertices.copy()
    expected[7] = 1, 2, 3
    assert np.array_equal(scan.vertices, expected) and np.array_equal(scan.faces, MESH.faces)


def test_unknown_required_extension_is_rejected(read_content):
    builder = GltfBuilder(MESH)
    builder.root["extensionsRequired"] = ["KHR_materials_unlit", "VENDOR_displacement"]
    with pytest.raises(UserError, match="VENDOR_displacement"):
        read_content("a.glb", builder.encode_glb())
    with pytest.raises(UserError, match="urn:lattice"):
        read_content("a.3mf", encode_3mf(format_3mf_model("", "", 'xmlns:b="urn:lattice" requiredextensions="b"')))


def test_external_gltf_buffers_are_listed(tmp_path):
    content = GltfBuilder(MESH).encode_gltf("data/a%20b.bin")
    for name, data in {"a.gltf": content, "a.GLTF.gz": gzip.compress(content)}.items():
        assert list_external_buffers(write_file(tmp_path / name, data)) == [tmp_path / "data/a b.bin"]
    for name, data in (FILES | {"truncated.gltf": content[:-9], "list.gltf": b"[]", "short.glb": b"glTF"}).items():
        assert list_external_buffers(write_file(tmp_path / name, data)) == [], name


def test_gltf_reads_buffers_only_inside_its_directory(tmp_path):
    builder, path = GltfBuilder(MESH), tmp_path / "case/a.gltf"
    outside = write_file(tmp_path / "outside.bin", builder.buffer)
    write_file(tmp_path / "case/data/a b.bin", builder.buffer)
    (tmp_path / "case/link.bin").symlink_to(outside)
    assert (read_scan(write_file(path, builder.encode_gltf("data/a%20b.bin"))).corners == MESH.corners).all()
    for uri in ("../outside.bin", "%2e%2e/outside.bin", "..\\outside.bin", str(outside), outside.as_uri(), "link.bin"):
        with pytest.raises(UserError, match="outside its directory"):
            read_scan(write_file(path, builder.encode_gltf(uri)))
    with pytest.raises(UserError, match=r"'absent\.bin' is missing"):
        read_scan(write_file(path, builder.encode_gltf("absent.bin")))


@pytest.mark.parametrize(("content", "cause"), [(encode_dcm(MESH, "CE"), "encrypted"), (DICOM, "DICOM image")])
def test_unreadable_dcm_error_has_export_advice(tmp_path, content, cause):
    path = write_file(tmp_path / "a.dcm", content)
    with pytest.raises(UserError, match=f"{cause}.*export.*STL"):
        read_scan(path)
    assert is_unreadable_mesh(path) and not is_scan(path)


def test_size_limit_applies_after_decompression(read_content, monkeypatch):
    monkeypatch.setattr(archives, "MAX_UNMEASURED_BYTES", 100)
    assert (read_content("a.stl.gz", FILES["a.STL.GZ"]).corners == MESH.corners).all()
    monkeypatch.setattr(archives, "MAX_BYTES", 10_000)
    monkeypatch.setattr("dentaljax.io.scan.MAX_BYTES", 10_000)
    padded = STL + bytes(100_000)
    files = {"a.stl.gz": gzip.compress(padded), "a.zip": encode_zip({"a.stl": padded}), "a.3mf": encode_3mf(padded)}
    for name, content in files.items():
        with pytest.raises(UserError, match="limit of"):
            read_content(name, content)


def test_directory_inputs_include_unsupported_meshes(tmp_path, caplog):
    files = FILES | {"image.dcm": DICOM, "a.fbx": b"x", "a.tar.gz": b"x", "corrupt.zip": b"x"}
    for name, content in (files | {"photos.zip": encode_zip({"a.jpg": b"x"}), "notes.txt.gz": b"x"}).items():
        write_file(tmp_path / name, content)
    assert {str(scan.name) for scan in find_inputs([tmp_path])} == set(files)
    assert "photos.zip" in caplog.text
    assert {path.name for path in tmp_path.iterdir() if is_scan(path)} == set(FILES)
    with pytest.raises(UserError, match=r"export it as one of \.obj"):
        read_scan(tmp_path / "a.fbx")


def test_zip_of_several_scans_expands_to_members(tmp_path):
    other = make_arch_mesh(1, 3, 4)
    path = write_file(
        tmp_path / "case.zip", encode_zip({"../lower.stl": STL, "x\\upper.stl": encode_binary_stl(other)})
    )
    for argument in (path, tmp_path):
        lower, upper = find_inputs([argument])
        assert (lower.name, upper.name) == (Path("case/lower.stl"), Path("case/x/upper.stl"))
    assert (read_scan(lower.path).corners == MESH.corners).all()
    assert (read_scan(upper.path).corners == other.corners).all()
    with pytest.raises(UserError, match="contains 2 scans"):
        read_scan(path)
    assert is_unreadable_mesh(path)
    write_file(tmp_path / "case/lower.stl", STL)
    names = [scan.name.as_posix() for scan in find_inputs([tmp_path])]
    assert names == ["case/lower.stl", "case-zip/lower.stl", "case-zip/x/upper.stl"]


def test_scan_suffix_is_removed():
    assert set(PARSERS) == set(MESH_SUFFIXES)
    for name in ("a/jaw.v2.stl", "a/jaw.v2.STL.gz", "a/jaw.v2.ply.zip", "a/jaw.v2.zip"):
        assert remove_scan_suffix(Path(name)) == Path("a/jaw.v2")


def test_real_dcm_and_draco_files_are_read(real_scans):
    directory = real_scans / "field-cases/formats"
    actual, expected = read_scan(directory / "unencrypted.dcm"), read_scan(directory / "unencrypted_expected.ply")
    assert np.array_equal(actual.vertices, expected.vertices) and np.array_equal(actual.faces, expected.faces)
    assert len(read_scan(directory / "tooth.drc").faces) == 12_154
    jaw = read_scan(directory / "draco_upper.glb")
    assert len(jaw.faces) == 12_000
    np.testing.assert_allclose(jaw.vertices.min(axis=0), [-31.118, -27.831, -15.408], atol=0.01)  # its accessor's `min`


@pytest.mark.parametrize("name", ["iosseg/train/065_U.ply", "field-cases/pairs/p1_lower.ply"])
def test_real_trimmed_obj_is_read(real_scans, read_content, name):
    scan = read_scan(real_scans / name)
    for distances in (*scan.centres.T, *-scan.centres.T):
        trimmed = scan.faces[distances < np.quantile(distances, 0.85)]
        assert (read_content("a.obj", encode_obj(scan.vertices, trimmed)).faces == trimmed).all()


@pytest.mark.parametrize(
    "name", ["iosseg/train/007_L.ply", "other-sources/meshs/3.obj", "field-cases/hard/setup_a.ply"]
)
def test_real_obj_truncated_between_lines_is_rejected(real_scans, read_content, name):
    scan = read_scan(real_scans / name)
    with pytest.raises(UserError, match="truncated"):
        read_content("a.obj", encode_obj(scan.vertices, scan.faces[: len(scan.faces) * 9 // 10]))
