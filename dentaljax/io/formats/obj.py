"""Wavefront OBJ. Only `v` and `f` lines matter, so materials and textures never change the mesh."""

import re
from dataclasses import replace

import numpy as np
from jaxtyping import Int

from dentaljax.errors import UserError, require
from dentaljax.io.formats.lost_faces import check_lost_faces
from dentaljax.io.formats.truncation import check_last_index, check_text, has_unterminated_line, make_mid_line_error
from dentaljax.io.scan import Scan, build_scan_from_polygons, check_counts

VERTEX_LINE = re.compile(rb"\n[ \t]*v[ \t](.*)")
FACE_LINE = re.compile(rb"\n[ \t]*f\b(.*)")
COMMENT = re.compile(rb"#.*")
CONTINUATION = re.compile(rb"\\\n(?=[ \t]*[-+.\d])")  # a directory name can end in a backslash too
# Three numbers after an unknown keyword: a `v` or `f` line whose start was overwritten.
CORRUPT_LINE = re.compile(
    rb"\n(?![vf] |[ \t]*(?:v[ntpc]?|[fglops]|usemtl|mtllib|curv2?|surf|parm|trim|hole|scrv|sp|con|bmat)\s)"
    rb".*[ \t][-\d][-\d./e]*[ \t]+[-\d][-\d./e]*[ \t]+[-\d]"
)
COUNT_COMMENTS = {
    name: re.compile(rb"#[ \t]*(?:%b)[ \t]*[:=][ \t]*(\d+)|(?<!\d)(\d+) (?:%b)\b" % (words, words), re.IGNORECASE)
    for name, words in (("vertices", b"vertices"), ("faces", b"faces|triangles"))
}
UNUSED_WARNING_FRACTION = 0.1  # of the vertices; trimming a scan can leave a few per cent


def parse_obj(data: bytes) -> Scan:
    check_counts(face_count=data.count(b"\nf"), vertex_count=data.count(b"\nv "))
    check_text(data, "OBJ")
    lines = b"\n" + (data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data)
    text = CONTINUATION.sub(b" ", COMMENT.sub(b"", lines))
    vertex_lines, face_lines = VERTEX_LINE.findall(text), FACE_LINE.findall(text)
    require(vertex_lines, "it has no vertices: is it a mesh?")
    require(all(map(bytes.strip, vertex_lines)), "it is truncated or corrupt: a vertex has no coordinates")
    if corrupt_line := CORRUPT_LINE.search(text):
        raise UserError(f"it is corrupt: a line begins {corrupt_line[0][1:30].decode('latin-1')!r}; expected v or f")
    vertices = np.loadtxt(vertex_lines, usecols=(0, 1, 2), ndmin=2)

    # OBJ counts from 1, which leaves 0 free to mark the end of each face.
    corners = re.sub(rb"/\S*", b"", b" 0 ".join([*face_lines, b""]))
    numbers = np.fromstring(corners, np.int64, sep=" ")
    ends = np.flatnonzero(numbers == 0)
    if len(ends) != len(face_lines):
        raise UserError("a face refers to a vertex out of range: OBJ counts from 1")
    indices, sizes = numbers[numbers != 0], np.diff(ends, prepend=-1) - 1
    if (indices < 0).any():
        indices = np.where(indices < 0, indices + 1 + np.repeat(_count_preceding_vertices(text), sizes), indices)
    scan = build_scan_from_polygons(vertices, indices - 1, sizes)
    _check_declared_counts(lines, scan)
    check_last_index(scan, lines)
    return replace(scan, warnings=_check_unused_vertices(scan, lines))


def _check_declared_counts(text: bytes, scan: Scan) -> None:
    """Compare `scan` with the counts in the opening comments of `text`, which are stale if the vertex count differs."""
    header = b"".join(re.findall(rb"#.*\n", text[:1024].partition(b"\nv ")[0] + b"\n"))
    counts = {
        name: int(match[1] or match[2]) for name, regex in COUNT_COMMENTS.items() if (match := regex.search(header))
    }
    if counts.get("vertices") == len(scan.vertices) and (declared_count := counts.get("faces", 0)) > len(scan.faces):
        raise UserError(f"it is truncated: it has {len(scan.faces):,} of the {declared_count:,} faces in its header")


def _count_preceding_vertices(text: bytes) -> Int[np.ndarray, " polygons"]:
    """Return the number of vertices before each face in `text`, which is the base of its negative indices."""
    vertex_starts = [line.start() for line in VERTEX_LINE.finditer(text)]
    return np.searchsorted(vertex_starts, [line.start() for line in FACE_LINE.finditer(text)])


def _check_unused_vertices(scan: Scan, text: bytes) -> tuple[str, ...]:
    """Reject `scan` if its unused vertices show that it is truncated, and otherwise return any warnings."""
    is_used = np.bincount(scan.faces.ravel(), minlength=len(scan.vertices)) > 0
    check_lost_faces(scan, is_used)
    unused_fraction = 1 - is_used.mean()
    if unused_fraction < UNUSED_WARNING_FRACTION:
        return ()
    symptom = f"no face uses {unused_fraction:.0%} of its vertices"
    if has_unterminated_line(text):
        raise make_mid_line_error(symptom)
    return (f"the file may be truncated, as {symptom}",)
