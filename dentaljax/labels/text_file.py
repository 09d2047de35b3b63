"""Reads text files of labels: one integer for each face, or for each vertex, of a scan."""

import re
from pathlib import Path

import numpy as np
from jaxtyping import Int

from dentaljax.errors import UserError, require
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.scan import MAX_BYTES
from dentaljax.labels.conversion import FaceLabels
from dentaljax.labels.label_file import LabelFile
from dentaljax.labels.schema import LabelSchema, parse_integers
from dentaljax.system.files import read_text

TEXT_SUFFIXES = (".txt", ".seg", ".labels", ".csv", ".tsv")
SAMPLE_BYTES = 2048
MIN_SAMPLE_LABEL_COUNT = 20  # fewer integers are a transform or a list of teeth

_SEPARATORS = str.maketrans(dict.fromkeys(",;|\"'[]\x1a", " "))
_HEADER = re.compile(r"\A(?:\s*(?:#|[^\r\n]*?[^\W\d_]{2})[^\r\n]*[\r\n]){0,20}")  # comments and lines with words
_INTEGER = re.compile(r"[-+]?\d+(?:\.0*)?|[-+]?\d\.\d\d?0*e\+0\d")  # also as numpy.savetxt writes it


def is_label_text(path: Path) -> bool:
    """Return whether `path` is a text file that starts with a list of integers."""
    if path.suffix.lower() not in TEXT_SUFFIXES or not path.is_file():
        return False
    with path.open("rb") as file:
        sample = file.read(SAMPLE_BYTES).replace(b"\0", b"").decode("ascii", "ignore")
    tokens = _remove_header(sample).split()
    return sum(bool(_INTEGER.fullmatch(token)) for token in tokens) >= max(MIN_SAMPLE_LABEL_COUNT, 0.9 * len(tokens))


def read_label_text(path: Path, mesh: Mesh, schema: LabelSchema) -> FaceLabels:
    """Return the labels in `path`. Their count determines whether they index the faces or the vertices of `mesh`."""
    require(path.stat().st_size <= MAX_BYTES, f"{path}: the file size is over the limit of {MAX_BYTES / 1e9:.0f} GB")
    numbers = _parse_labels(path)
    face_count, vertex_count = len(mesh.faces), len(mesh.vertices)
    require(
        len(numbers) in (face_count, vertex_count),
        f"{path}: {len(numbers):,} labels, but the scan has {face_count:,} faces and {vertex_count:,} vertices",
    )
    require(
        face_count != vertex_count,
        f"{path}: the scan has {face_count:,} faces and as many vertices: store `face_labels` or `labels` as JSON",
    )
    key = "face_labels" if len(numbers) == face_count else "labels"
    return LabelFile(path, {}, {key: numbers}, {}, frozenset([key])).get_labels(mesh, schema)


def _remove_header(text: str) -> str:
    return _HEADER.sub("", text, count=1).translate(_SEPARATORS)


def _parse_labels(path: Path) -> Int[np.ndarray, " labels"]:
    text = _remove_header(read_text(path)).strip()
    try:
        numbers = parse_integers(np.fromstring(text, sep=" "), f"{path}: the labels")
    except ValueError:
        token = next((token for token in text.split() if not _INTEGER.fullmatch(token)), "")
        raise UserError(f"{path}: expected only integer labels; found {token!r:.40}") from None
    if len(numbers) > 2 and len(numbers) % 2 == 0 and numbers[0] in (0, 1) and (np.diff(numbers[::2]) == 1).all():
        return numbers[1::2]  # rows of index and label
    return numbers
