"""Detects a truncated or zero-filled end of file, where the format has no count or checksum for it."""

import numpy as np
from jaxtyping import Float

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan import Scan

MIN_OUTLIER_EDGE_RATIO = 5  # of the edges at a face's last corner to its other edge


def check_text(data: bytes, format_name: str) -> None:
    offset = data.find(b"\0", 0, -1)  # a final NUL is a C string terminator
    require(offset < 0, f"it is corrupt or not an {format_name} file: its text has a NUL byte at offset {offset:,}")


def has_unterminated_line(text: bytes) -> bool:
    return not text[-64:].rstrip(b" \t\0").endswith((b"\n", b"\r"))


def make_mid_line_error(symptom: str) -> UserError:
    return UserError(
        f"it is truncated: it ends in mid-line, and {symptom} (if it is complete, end it with a line break)"
    )


def check_last_index(scan: Scan, text: bytes) -> None:
    """Reject `text` if its last index lost digits: such an index is in range, but refers to a distant vertex."""
    if has_unterminated_line(text):
        check_last_face(scan, make_mid_line_error("its last face spans the mesh"))


def check_last_face(scan: Scan, error: UserError) -> None:
    """Raise `error` if both edges at the last corner of the last face are longer than any other edge."""
    if len(scan.faces) > 1:
        lengths = compute_edge_lengths(scan)
        if lengths[-1, 1:].min() > max(MIN_OUTLIER_EDGE_RATIO * lengths[-1, 0], lengths[:-1].max()):
            raise error


def check_zero_tail(scan: Scan) -> None:
    """Reject a binary file whose final vertices or indices were overwritten with zeros."""
    error = UserError("it is corrupt: its last faces are filled with zeros")
    last_face = scan.faces[-1]
    if not scan.vertices[last_face].any() or not last_face[1:].any():
        raise error
    if not scan.vertices[last_face[2]].any() or not last_face[2]:
        check_last_face(scan, error)


def compute_edge_lengths(mesh: Mesh) -> Float[np.ndarray, "faces 3"]:
    corners = mesh.corners
    return np.linalg.norm(corners - np.roll(corners, -1, axis=1), axis=2)
