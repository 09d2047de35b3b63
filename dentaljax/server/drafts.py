"""Edits that have not been accepted, stored on disk as differences from the label file.

A draft holds only the faces that were edited. It therefore merges with edits from another tab, and with a change to
the label file.
"""

import io
import json
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int8

from dentaljax.errors import UserError
from dentaljax.server.directory import ServedDirectory
from dentaljax.system.files import write_files_atomically

DIRECTORY_NAME = "drafts"
UNEDITED = -128


@dataclass(frozen=True, eq=False)
class Annotations:
    """All that the editor can change."""

    face_labels: Int8[np.ndarray, " faces"]
    face_braces: Int8[np.ndarray, " faces"]
    landmarks: dict[str, Any]  # by FDI number


def get_draft_path(directory: ServedDirectory, scan_id: str, scan_hash: str) -> Path:
    """Return a path that includes `scan_hash`, so that a draft is never applied to another mesh."""
    return directory.get_state_path(DIRECTORY_NAME, f"{scan_id}.{scan_hash}.npz")


def list_scans_with_drafts(directory: ServedDirectory) -> set[str]:
    return {path.name.partition(".")[0] for path in directory.get_state_path(DIRECTORY_NAME).glob("*.npz")}


def apply_draft(path: Path, stored: Annotations) -> Annotations:
    """Return `stored` with the edits in the draft at `path`, if there is one."""
    try:
        with np.load(io.BytesIO(path.read_bytes())) as draft:
            labels, braces, landmarks = draft["face_labels"], draft["face_braces"], json.loads(str(draft["landmarks"]))
    except FileNotFoundError:
        return stored
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
        raise UserError(f"{path}: the draft is corrupt: delete it to return to the label file") from None
    return Annotations(
        np.where(labels == UNEDITED, stored.face_labels, labels),
        np.where(braces == UNEDITED, stored.face_braces, braces),
        {fdi: points for fdi, points in (stored.landmarks | landmarks).items() if points},
    )


def write_draft(path: Path, stored: Annotations, edited: Annotations) -> None:
    """Store the differences between `edited` and `stored`, or delete the draft if there are none."""
    labels = np.where(edited.face_labels == stored.face_labels, np.int8(UNEDITED), edited.face_labels)
    braces = np.where(edited.face_braces == stored.face_braces, np.int8(UNEDITED), edited.face_braces)
    landmarks = {
        fdi: edited.landmarks.get(fdi, {})
        for fdi in stored.landmarks | edited.landmarks
        if edited.landmarks.get(fdi, {}) != stored.landmarks.get(fdi, {})
    }
    if not landmarks and (labels == UNEDITED).all() and (braces == UNEDITED).all():
        path.unlink(missing_ok=True)
        return
    buffer = io.BytesIO()
    np.savez_compressed(buffer, face_labels=labels, face_braces=braces, landmarks=json.dumps(landmarks))
    write_files_atomically({path: buffer.getvalue()})
