"""Object File Format, in ASCII."""

import re

import numpy as np

from dentaljax.errors import UserError, require
from dentaljax.io.formats.truncation import check_last_index, check_text, has_unterminated_line
from dentaljax.io.scan import Scan, build_scan_from_polygons, check_counts

HEADER = re.compile(rb"\s*[STCN]*OFF\s*(\d+)\s+(\d+).*")


def parse_off(data: bytes) -> Scan:
    text = re.sub(rb"#.*", b"", data)
    if not (header := HEADER.match(text)):
        raise UserError("it is not an OFF file")
    check_text(data, "OFF")
    vertex_count, face_count = map(int, header.groups())
    check_counts(face_count, vertex_count)
    lines = [line for line in text[header.end() :].splitlines() if line.strip()]
    if len(lines) < vertex_count + face_count:
        raise UserError(f"it is truncated: it has {len(lines):,} of its {vertex_count + face_count:,} data lines")
    has_extra_faces = any(len(line.split()) > 3 for line in lines[vertex_count + face_count :])
    require(not has_extra_faces, f"it is corrupt: it has more than the {face_count:,} faces that its header counts")
    vertices = np.array([line.split()[:3] for line in lines[:vertex_count]], float)
    rows = [line.split() for line in lines[vertex_count : vertex_count + face_count]]
    if has_unterminated_line(data) and len({len(row) - int(row[0]) for row in rows[:-1]}) == 1:
        missing_count = len(rows[0]) - int(rows[0][0]) - (len(rows[-1]) - int(rows[-1][0]))
        require(missing_count <= 0, f"it is truncated: its last face lacks {missing_count} values")
    indices = np.array([index for size, *rest in rows for index in rest[: int(size)]], np.int64)
    sizes = np.array([row[0] for row in rows], np.int64)
    scan = build_scan_from_polygons(vertices.reshape(vertex_count, 3), indices, sizes)
    check_last_index(scan, data)
    return scan
