"""Validation of `evaluate --out`, which may replace only its own earlier output and must not shadow a label file."""

from contextlib import suppress
from pathlib import Path

from dentaljax.errors import UserError, require
from dentaljax.io.discovery import is_scan
from dentaljax.io.names import normalise_name
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.schema import read_json_object

SCORE_KEYS = {"scored", "dataset", "split", "labels_hash", "per_scan"}


def check_scores_path(path: Path) -> None:
    if path.exists():
        require(
            _is_replaceable(path),
            f"--out {path} exists and is not an earlier output of `evaluate`: choose another name",
        )
    elif path.suffix.lower() == ".json":
        for scan in filter(is_scan, path.parent.glob("*")):
            is_label_path = normalise_name(path.stem) in (
                normalise_name(scan.name),
                normalise_name(remove_scan_suffix(scan).name),
            )
            require(not is_label_path, f"--out {path} would be read as the labels of {scan.name}: choose another name")


def _is_replaceable(path: Path) -> bool:
    is_training_output = path.name == "metrics.json" and path.with_name("run.json").exists()
    if not path.is_file() or is_training_output:
        return False
    with suppress(UserError):
        return not path.stat().st_size or read_json_object(path).keys() >= SCORE_KEYS
    return False
