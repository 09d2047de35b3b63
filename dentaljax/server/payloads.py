"""Encodes meshes, labels and thumbnails for the page."""

import io
import threading

import numpy as np
from PIL import Image

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import find_face_neighbours
from dentaljax.geometry.welding import merge_equal_vertices
from dentaljax.io.names import escape_control_characters
from dentaljax.rendering.colours import build_palette
from dentaljax.rendering.rasteriser import render_mesh
from dentaljax.rendering.viewer import encode_array
from dentaljax.segmentation.result import Segmentation
from dentaljax.server.directory import make_identifier
from dentaljax.server.documents import Document, DocumentStore
from dentaljax.server.index import IndexedScan, ScanIndex
from dentaljax.server.schemas import ScanState
from dentaljax.system.files import write_files_atomically

THUMBNAIL_SIZE_PIXELS = 144

_thumbnail_lock = threading.Lock()  # one scan in memory at a time


def encode_mesh(surface: Mesh) -> bytes:
    """Return little-endian arrays: the vertex and face counts, the vertices, the faces and each face's neighbours."""
    counts = np.array([len(surface.vertices), len(surface.faces)], "<u4")
    arrays = surface.vertices.astype("<f4"), surface.faces.astype("<u4"), find_face_neighbours(surface).astype("<u4")
    return b"".join(array.tobytes() for array in (counts, *arrays))


def encode_state(document: Document) -> ScanState:
    result, current = document.stored_result, document.current
    is_edited = current.face_labels != document.stored.face_labels
    edited_numbers = {*np.unique(current.face_labels[is_edited]), *np.unique(document.stored.face_labels[is_edited])}
    teeth = () if result.is_verified else result.teeth
    return ScanState(
        version=document.version,
        scan_hash=document.mesh.hash,
        is_accepted=result.is_verified,
        has_draft=document.has_draft,
        review=[escape_control_characters(reason) for reason in result.review],
        classes=list(map(escape_control_characters, result.classes)),
        pose=document.result.pose.tolist(),
        confidences={tooth.fdi: tooth.confidence for tooth in teeth if tooth.fdi not in edited_numbers},
        landmarks=current.landmarks,
        face_labels=encode_array(current.face_labels),
        face_braces=encode_array(current.face_braces),
        palette=encode_array(build_palette(result.classes)),
    )


def load_thumbnail(scan: IndexedScan, index: ScanIndex, documents: DocumentStore) -> bytes:
    """Return a PNG of the stored labels. It is rendered once for each revision of the scan."""
    index.refresh_scan(scan)
    path = index.directory.get_state_path("thumbnails", f"{scan.id}.{make_identifier(scan.signatures)}.png")
    if path.exists():
        return path.read_bytes()
    with _thumbnail_lock:
        content = _render_thumbnail(documents.load_document(scan, use_cache=False).stored_result)
        for stale_path in path.parent.glob(f"{scan.id}.*.png"):
            stale_path.unlink(missing_ok=True)
        write_files_atomically({path: content})
    return content


def _render_thumbnail(result: Segmentation) -> bytes:
    """Return the occlusal view in clinical orientation: an upper jaw has its incisors at the top."""
    mesh = merge_equal_vertices(result.scan).apply_transform(result.pose)
    colours = build_palette(result.classes)[result.face_labels] / 255
    pixels = render_mesh(mesh, colours, size=THUMBNAIL_SIZE_PIXELS)
    buffer = io.BytesIO()
    Image.fromarray(pixels[::-1, ::-1] if result.jaw == "upper" else pixels).save(buffer, "png")
    return buffer.getvalue()
