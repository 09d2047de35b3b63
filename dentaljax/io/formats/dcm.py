"""Unencrypted 3Shape DCM (the HIMSA packed standard), through hpsdecode. DICOM images have the same suffix."""

import io
import re
from xml.etree import ElementTree

import numpy as np

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan import Scan, build_scan_from_triangles, check_counts

HEADER_BYTES = 4096
UNENCRYPTED_SCHEMAS = ("CA", "CC")
EXPORT_ADVICE = "export the scan from the 3Shape software as STL or PLY"


def is_unencrypted_mesh(header: bytes) -> bool:
    """Return whether `header`, the first `HEADER_BYTES` of a file, is that of an unencrypted 3Shape mesh."""
    return b"<HPS" in header and not re.search(rb"<Schema>\s*CE", header)


def parse_dcm(data: bytes) -> Scan:
    require(
        b"<HPS" in data[:HEADER_BYTES],
        f"it is {'a DICOM image, ' if data[128:132] == b'DICM' else ''}not a 3Shape mesh: export a surface mesh as STL"
        " or PLY from the scanner's software or, for CT and CBCT, from a segmentation in 3D Slicer",
    )
    root = ElementTree.fromstring(data)
    schema = root.findtext(".//Schema", "")
    require(schema.strip() != "CE", f"it is an encrypted 3Shape file: {EXPORT_ADVICE}")
    require(schema in UNENCRYPTED_SCHEMAS, f"it has 3Shape schema {schema[:20]!r}; expected CA or CC: {EXPORT_ADVICE}")
    face_count = sum(int(facets.get("facet_count", 0)) for facets in root.iter("Facets"))
    check_counts(face_count, sum(int(vertices.get("vertex_count", 0)) for vertices in root.iter("Vertices")))

    import hpsdecode

    try:
        _, mesh = hpsdecode.load_hps(io.BytesIO(data))
    except (hpsdecode.HPSParseError, ZeroDivisionError) as error:
        raise ValueError(error) from None
    return build_scan_from_triangles(Mesh(np.asarray(mesh.vertices), np.asarray(mesh.faces)))
