"""The metadata files beside a dataset's records."""

import json
from dataclasses import dataclass
from pathlib import Path

from dentaljax.errors import UserError
from dentaljax.geometry.near_duplicates import Shape
from dentaljax.teeth import CLASS_NAMES

FILE_NAME = "dentaljax.json"
SHAPES_FILE_NAME = "shapes.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Entry:
    """The identity of one record. Its `repr` is part of cache keys, but of no digest in a checkpoint or a study."""

    scan_id: str
    patient_id: str
    geometry_hash: str
    labels_hash: str  # of the classes of the original faces


@dataclass(frozen=True)
class Index:
    name: str
    notes: list[str]
    entries: dict[str, list[Entry]]
    positions: dict[str, list[int]]  # each entry's index in the stored split; version 0.1.0 shuffled the records
    classes: list[str]
    source_key: str  # empty in datasets of version 0.3.0 and earlier

    def write(self, directory: Path) -> None:
        stored = {
            "format_version": FORMAT_VERSION,
            "name": self.name,
            "notes": self.notes,
            "entries": {split: list(map(_encode_entry, entries)) for split, entries in self.entries.items()},
            "positions": self.positions,
            "classes": self.classes,
            "source_key": self.source_key,
        }
        (directory / FILE_NAME).write_text(json.dumps(stored))

    @classmethod
    def read(cls, directory: Path) -> "Index":
        try:
            stored = json.loads((directory / FILE_NAME).read_bytes())
            if (version := stored["format_version"]) != FORMAT_VERSION:
                raise UserError(
                    f"{directory}: the dataset has format version {version}; expected {FORMAT_VERSION}: "
                    "upgrade dentaljax, or build the dataset again"
                )
            return cls(
                name=stored["name"],
                notes=stored["notes"],
                entries={split: list(map(_decode_entry, rows)) for split, rows in stored["entries"].items()},
                positions=stored["positions"],
                classes=list(stored.get("classes", CLASS_NAMES)),
                source_key=stored.get("source_key", ""),
            )
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{directory}: {FILE_NAME} is corrupt: delete the directory and build it again") from None


def _encode_entry(entry: Entry) -> dict[str, str]:
    return {
        "scan_id": entry.scan_id,
        "patient_id": entry.patient_id,
        "geometry_hash": entry.geometry_hash,
        "labels_hash": entry.labels_hash,
    }


def _decode_entry(stored: dict[str, str]) -> Entry:
    return Entry(stored["scan_id"], stored["patient_id"], stored["geometry_hash"], stored["labels_hash"])


def write_shapes(directory: Path, shapes: dict[str, Shape]) -> None:
    stored = {scan_id: [shape.keypoints, shape.signature] for scan_id, shape in shapes.items()}
    (directory / SHAPES_FILE_NAME).write_text(json.dumps(stored))


def read_shapes(directory: Path) -> dict[str, Shape]:
    """Return the shapes by scan id. Datasets of version 0.3.0 and earlier have none."""
    path = directory / SHAPES_FILE_NAME
    try:
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        return {scan_id: Shape(*fields) for scan_id, fields in stored.items()}
    except (ValueError, TypeError, AttributeError):
        raise UserError(f"{path} is corrupt: delete it") from None
