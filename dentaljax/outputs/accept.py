"""Marks predictions as accepted, so that they count as ground truth."""

from pathlib import Path

from dentaljax.errors import UserError, require
from dentaljax.io.discovery import list_files
from dentaljax.io.output_files import get_output_base, get_output_path
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.label_file import LabelFile, encode_label_file, read_scan_hash
from dentaljax.system.files import write_files_atomically
from dentaljax.system.locks import lock_output_directory


def find_label_files(path: Path) -> list[Path]:
    """Return the label files from `segment` that `path` names: a label file, its scan or output, or a directory."""
    require(path.exists(), f"{path}: No such file or directory")
    if path.is_dir():
        candidates = [file for file in list_files(path) if file.suffix.lower() == ".json"]
    elif path.suffix.lower() == ".json":
        candidates = [path]
    else:
        candidates = [
            get_output_path(base, "json") for base in (path, get_output_base(path) or remove_scan_suffix(path))
        ]
    if not (label_paths := [file for file in candidates if file.is_file() and read_scan_hash(file)]):
        raise UserError(f"{path}: expected a label file from `segment`, a scan beside one, or a directory of them")
    return label_paths if path.is_dir() else label_paths[:1]


def accept_label_file(path: Path) -> bool:
    """Set `accepted` in the label file at `path`, and return whether it was unset."""
    with lock_output_directory(path.parent):
        fields = LabelFile.read(path).fields
        if fields.get("accepted"):
            return False
        write_files_atomically(
            {path: encode_label_file({"accepted": True} | fields | {"accepted": True})}
        )  # as the first key
    return True
