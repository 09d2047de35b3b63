"""The served directory: which paths are inside it, and where the server keeps its own files."""

import hashlib
import os
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from dentaljax.errors import format_error
from dentaljax.io.names import escape_control_characters
from dentaljax.io.output_files import OUTPUT_FORMATS, get_output_path
from dentaljax.labels.schema import LabelSchema, read_label_schema
from dentaljax.server.errors import RequestError

STATE_DIRECTORY_NAME = ".dentaljax"
SCHEMA_FILE_NAME = "labelling.json"

FileSignature = tuple[int, int, int] | None  # changes when the file does; None if it is absent


@dataclass(frozen=True)
class ServedDirectory:
    root: Path  # resolved

    def check_inside(self, path: Path) -> Path:
        """Return `path`, unless a link takes it outside the directory."""
        if not path.resolve().is_relative_to(self.root):
            raise RequestError(HTTPStatus.FORBIDDEN, f"{path} is a link to a file outside the served directory")
        return path

    def check_outputs_inside(self, label_path: Path) -> None:
        for output_format in ("json", *OUTPUT_FORMATS):
            self.check_inside(get_output_path(label_path.with_suffix(""), output_format))

    def get_state_path(self, *parts: str) -> Path:
        return self.check_inside(self.root.joinpath(STATE_DIRECTORY_NAME, *parts))

    def read_schema(self) -> LabelSchema:
        path = self.check_inside(self.root / SCHEMA_FILE_NAME)
        return read_label_schema(path) if path.exists() else LabelSchema()

    def describe_error(self, error: Exception) -> str:
        """Return the command line's message for `error`, with paths relative to the directory."""
        return escape_control_characters(format_error(error).replace(f"{self.root}{os.sep}", ""))


def read_signature(path: Path) -> FileSignature:
    """Return the signature of `path`, or of the archive that it is a member of."""
    try:
        status = path.stat()
    except OSError:
        archives = (parent for parent in path.parents if parent.suffix.lower() == ".zip" and parent.is_file())
        return next(map(read_signature, archives), None)
    return status.st_mtime_ns, status.st_size, status.st_ino


def make_identifier(*values: object) -> str:
    """Return an opaque identifier, so that no request names a path."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
