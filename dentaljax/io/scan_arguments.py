"""The forms in which the Python API accepts a scan: a path, a `Mesh` or a `trimesh.Trimesh`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.read import read_scan
from dentaljax.io.scan import build_scan_from_polygons

if TYPE_CHECKING:
    from trimesh import Trimesh

type ScanSource = Mesh | Trimesh | str | os.PathLike[str]


def load_scan(scan: ScanSource) -> Mesh:
    """Read `scan` if it is a path, or else validate it and convert it to a file's dtypes. Its order is kept."""
    if isinstance(scan, str | os.PathLike):
        return read_scan(Path(scan))
    require(
        hasattr(scan, "vertices") and hasattr(scan, "faces"),
        f"scan must be a path, a dentaljax.Mesh or a trimesh.Trimesh, not {type(scan).__name__}",
    )
    mesh = scan if isinstance(scan, Mesh) else Mesh(scan.vertices, scan.faces)
    for name, kinds, expected in (("vertices", "fiu", "real numbers"), ("faces", "iu", "integers")):
        array = getattr(mesh, name)
        require(array.shape[1:] == (3,) and len(array), f"{name} must have shape (n, 3) with n > 0, not {array.shape}")
        require(array.dtype.kind in kinds, f"{name} must be {expected}, not {array.dtype}")
    try:
        with np.errstate(over="ignore"):  # values beyond float32 become infinite, and are rejected as such
            validated = build_scan_from_polygons(mesh.vertices, mesh.faces.ravel(), np.full(len(mesh.faces), 3))
    except UserError as error:
        raise UserError(f"invalid mesh: {error}") from None
    return replace(mesh, vertices=np.ascontiguousarray(validated.vertices), faces=validated.faces)


@contextmanager
def prefix_errors_with_path(scan: ScanSource) -> Iterator[None]:
    """Name the file in any UserError raised inside the block, if `scan` is a path."""
    try:
        yield
    except UserError as error:
        if isinstance(scan, str | os.PathLike):
            raise UserError(f"{os.fspath(scan)}: {error}") from None
        raise
