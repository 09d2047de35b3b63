"""The `Scan` type, and the size limits and validation that apply to every format."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped, UInt8

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.triangulation import triangulate_polygons

MAX_FACES = 10_000_000
MAX_VERTICES = 3 * MAX_FACES
MAX_BYTES = 2_000_000_000
MAX_COORDINATE = 1e8  # above any scan in any unit, and below the value at which areas overflow
MIN_ZERO_RUN_LENGTH = 24  # consecutive vertices or faces; a zeroed 512-byte disk sector covers more


class Polygons(NamedTuple):
    indices: Int[np.ndarray, " corners"]
    sizes: Int[np.ndarray, " polygons"]


@dataclass(frozen=True, eq=False)
class Scan(Mesh):
    """Vertices and faces in the file's order, with the file's colours, cell arrays and metadata."""

    face_colours: UInt8[np.ndarray, "faces 3"] | None = None
    cell_arrays: Mapping[str, Shaped[np.ndarray, "faces ..."]] = field(default_factory=dict)
    vertex_colours: UInt8[np.ndarray, "vertices 3"] | None = None
    warnings: tuple[str, ...] = ()  # symptoms of corruption that an intact file can also have
    coordinate_system: str = ""  # "RAS" or "LPS" if the header has 3D Slicer's `SPACE=`; vertices are not converted
    # `labels.migration` derives the faces that older label files index from these two.
    polygons: Polygons | None = None  # if any is not a triangle
    glb_path: Path | None = None


def check_counts(face_count: int, vertex_count: int = 0) -> None:
    for elements, count, limit in (("faces", face_count, MAX_FACES), ("vertices", vertex_count, MAX_VERTICES)):
        require(count <= limit, f"it declares {count:,} {elements}, over the limit of {limit:,}")


def parse_coordinate_system(value: bytes) -> str:
    """Return `Scan.coordinate_system` for the value of 3D Slicer's `SPACE` field."""
    return value[:3].decode() if value[:3] in (b"RAS", b"LPS") else ""


def check_byte_count(byte_count: int) -> None:
    require(byte_count <= MAX_BYTES, f"it is {byte_count / 1e9:.1f} GB, over the limit of {MAX_BYTES / 1e9:.0f} GB")


def build_scan_from_polygons(
    vertices: Float[np.ndarray, "vertices 3"],
    indices: Int[np.ndarray, " corners"],
    sizes: Int[np.ndarray, " polygons"],
    colours: UInt8[np.ndarray, "polygons 3"] | None = None,
    cell_arrays: Mapping[str, Shaped[np.ndarray, "polygons ..."]] | None = None,
) -> Scan:
    """Validate a parser's arrays, and replace each polygon by its triangles."""
    indices, sizes = indices.astype(np.int64, copy=False), sizes.astype(np.int64, copy=False)
    if not len(sizes):
        raise UserError("it has no faces" + (", only points" if len(vertices) else ": is it a mesh?"))
    if sizes.min() < 3 or sizes.sum() != len(indices):
        raise UserError("it is truncated or corrupt: a face lacks corners")
    if indices.min() < 0 or indices.max() >= len(vertices):
        raise UserError(f"a face refers to a vertex out of range: there are {len(vertices):,}")
    vertices = vertices.astype(np.float32)
    if not np.isfinite(vertices).all():
        raise UserError("some coordinates are NaN or infinite")
    if (np.abs(vertices) > MAX_COORDINATE).any() and (largest := np.abs(vertices[indices]).max()) > MAX_COORDINATE:
        raise UserError(
            f"it is corrupt: a face has a coordinate of {largest:.0e}; expected at most {MAX_COORDINATE:.0e}"
        )
    check_counts(int((sizes - 2).sum()), len(vertices))

    cell_arrays = dict(cell_arrays or {})
    if len(indices) == 3 * len(sizes):
        faces, polygons = indices.reshape(-1, 3), None
    else:
        faces, polygon_indices = triangulate_polygons(vertices, indices, sizes)
        polygons = Polygons(indices.copy(), sizes.copy())
        colours = None if colours is None else colours[polygon_indices]
        cell_arrays = {name: values[polygon_indices] for name, values in cell_arrays.items()}
    _check_zero_runs(vertices, faces)
    # The arrays may be read-only views that keep the whole file in memory.
    cell_arrays = {name: array.copy() for name, array in cell_arrays.items()}
    return Scan(vertices, faces.astype(np.int32), colours, cell_arrays, polygons=polygons)


def build_scan_from_triangles(mesh: Mesh) -> Scan:
    return build_scan_from_polygons(mesh.vertices, mesh.faces.ravel(), np.full(len(mesh.faces), 3))


def _check_zero_runs(vertices: Float[np.ndarray, "vertices 3"], faces: Int[np.ndarray, "faces 3"]) -> None:
    """Reject blocks of zeros, which an interrupted copy or download leaves in a file of the expected size."""
    if _has_long_run(vertices[:, 0] == 0):
        is_used = np.bincount(faces.ravel(), minlength=len(vertices)) > 0
        is_zeroed = _has_long_run(is_used & ~vertices.any(axis=1))
        require(not is_zeroed, "it is corrupt: a block of its vertices is filled with zeros")
    is_zeroed = _has_long_run(faces[:, 1] == 0) and _has_long_run(~faces.any(axis=1))
    require(not is_zeroed, "it is corrupt: a block of its faces is filled with zeros")


def _has_long_run(flags: Bool[np.ndarray, " items"]) -> bool:
    return b"\1" * MIN_ZERO_RUN_LENGTH in flags.tobytes()
