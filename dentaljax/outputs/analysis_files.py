"""Saves the files of `analyse`: each case's JSON, page and landmarks, and the CSV tables of a directory."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dentaljax.analysis.case import CaseAnalysis
from dentaljax.analysis.encoding import TOOTH_VALUE_KEYS, encode_case, encode_keypoints
from dentaljax.analysis.measurements import DEFINITIONS
from dentaljax.errors import UserError
from dentaljax.io.discovery import list_files
from dentaljax.io.names import escape_control_characters
from dentaljax.io.output_files import (
    ANALYSIS_SUFFIX,
    CHECKSUM_PLACEHOLDER,
    KEYPOINT_SUFFIX,
    has_valid_checksum,
    insert_checksum,
)
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.label_file import encode_label_file
from dentaljax.labels.schema import read_json_object
from dentaljax.outputs.save import get_backup_path
from dentaljax.outputs.summary import NOTE_SEPARATOR
from dentaljax.outputs.summary_file import ENCODING
from dentaljax.reports.case_page import render_case_page
from dentaljax.reports.tables import format_csv
from dentaljax.system.files import write_files_atomically
from dentaljax.system.locks import lock_output_directory
from dentaljax.teeth import Jaw

logger = logging.getLogger(__name__)

CASES_FILE_NAME, TEETH_FILE_NAME = "cases.csv", "teeth.csv"
STATE_FILE_NAME = ".analysis.state"  # the hashes of the two tables, which have no room for a checksum
TOOTH_COLUMNS = ("case", "status", "jaw", "fdi", *TOOTH_VALUE_KEYS)
CASE_COLUMNS = ("case", "status", "upper_scan", "lower_scan", "in_occlusion", *DEFINITIONS, "unavailable", "notes")


def save_case(case: CaseAnalysis, output_directory: Path, name: Path, scan_names: Mapping[Jaw, str]) -> list[Path]:
    """Write the files of the case `name`, and return their paths. An edited JSON file or page is first backed up."""
    title = escape_control_characters(name.as_posix())
    scans = {jaw: escape_control_characters(scan_name) for jaw, scan_name in scan_names.items()}
    path = output_directory / f"{name}{ANALYSIS_SUFFIX}"
    contents = {
        path: _encode_json({"case": title, "scans": scans} | encode_case(case)),
        path.with_suffix(".html"): insert_checksum(render_case_page(case, title).encode()),
    }
    with lock_output_directory(path.parent):
        backups = {get_backup_path(file): file.read_bytes() for file in contents if _is_modified(file)}
        for scan_name in dict.fromkeys(scan_names.values()):
            keypoint_path = output_directory / f"{remove_scan_suffix(Path(scan_name))}{KEYPOINT_SUFFIX}"
            jaws = [jaw for key, jaw in case.jaws.items() if scan_names[key] == scan_name]
            if _is_modified(keypoint_path):  # an annotation, which `evaluate` reads as ground truth
                logger.warning("kept %r: it is not an unmodified file from `analyse`", str(keypoint_path))
            else:
                key = escape_control_characters(Path(scan_name).name)
                contents[keypoint_path] = _encode_json(encode_keypoints(jaws, key))
        write_files_atomically(backups | contents)
    return list(contents)


def remove_case(output_directory: Path, name: Path) -> None:
    """Delete the unmodified results of a case that now fails, so that its old values leave the tables."""
    path = output_directory / f"{name}{ANALYSIS_SUFFIX}"
    for file in (path, path.with_suffix(".html")):
        if file.is_file() and has_valid_checksum(file):
            file.unlink()


def update_tables(output_directory: Path, failures: Mapping[str, str] | None = None) -> None:
    """Rebuild both CSV files from every case under `output_directory`, plus a row for each of `failures`.

    A table that was edited is first backed up.
    """
    case_rows = {name: {"case": name, "status": "failed", "notes": cause} for name, cause in (failures or {}).items()}
    tooth_rows = []
    with lock_output_directory(output_directory):
        for path in list_files(output_directory, lambda _: None, follow_links=False):
            name = path.relative_to(output_directory).as_posix().removesuffix(ANALYSIS_SUFFIX)
            if not path.name.endswith(ANALYSIS_SUFFIX) or name in case_rows:
                continue
            try:
                case_row, rows = _make_rows(name, read_json_object(path))
            except (UserError, KeyError, TypeError, AttributeError):
                logger.warning("skipped %r: it is not a file from `analyse`", str(path))
                continue
            case_rows[name] = case_row
            tooth_rows += rows
        tables = {
            output_directory / CASES_FILE_NAME: _encode_table(CASE_COLUMNS, [case_rows[n] for n in sorted(case_rows)]),
            output_directory / TEETH_FILE_NAME: _encode_table(TOOTH_COLUMNS, tooth_rows),
        }
        state_path, known_hashes = output_directory / STATE_FILE_NAME, b""
        with suppress(OSError):
            known_hashes = state_path.read_bytes()
        edited = [path for path in tables if path.exists() and _hash_content(path.read_bytes()) not in known_hashes]
        backups = {get_backup_path(path): path.read_bytes() for path in edited}
        write_files_atomically(backups | tables | {state_path: b" ".join(map(_hash_content, tables.values()))})
    for backup_path in backups:
        logger.warning("an edited table was moved to %r", str(backup_path))


def _make_rows(name: str, stored: Mapping[str, Any]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    identity = {"case": name, "status": stored["status"]}
    measurements = {
        key: " ".join(map(str, value)) or "none" if isinstance(value, list) else value
        for key, value in stored["measurements"].items()
    }
    case_row = {
        **identity,
        **{f"{jaw}_scan": scan_name for jaw, scan_name in stored["scans"].items()},
        "in_occlusion": stored["in_occlusion"],
        **measurements,
        "unavailable": NOTE_SEPARATOR.join(dict.fromkeys(stored["unavailable"].values())),
        "notes": NOTE_SEPARATOR.join(stored["review"] + stored["warnings"]),
    }
    return case_row, [identity | tooth for tooth in stored["teeth"]]


def _encode_table(columns: tuple[str, ...], rows: list[dict[str, Any]]) -> bytes:
    text = format_csv([{column: row.get(column) for column in columns} for row in rows])
    return (text if rows else ",".join(columns) + "\r\n").encode(ENCODING)


def _encode_json(fields: Mapping[str, Any]) -> bytes:
    return insert_checksum(encode_label_file({"seal": CHECKSUM_PLACEHOLDER, **fields}))


def _is_modified(path: Path) -> bool:
    return path.exists() and not has_valid_checksum(path)


def _hash_content(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
