"""Collects true and predicted landmarks while `evaluate` scores a dataset's source files."""

from pathlib import Path
from typing import Any

from dentaljax.analysis.case import analyse_segmentations, assign_jaws
from dentaljax.analysis.encoding import encode_keypoints
from dentaljax.datasets import SourceEntry
from dentaljax.evaluation.landmarks import (
    LANDMARK_CLASSES,
    Keypoints,
    ScanKeypoints,
    compute_landmark_scores,
    parse_keypoints,
)
from dentaljax.io.discovery import list_files
from dentaljax.io.names import normalise_name
from dentaljax.io.output_files import KEYPOINT_SUFFIX, has_valid_checksum
from dentaljax.io.scan_arguments import prefix_errors_with_path
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.schema import read_json_object
from dentaljax.segmentation.result import Segmentation


class LandmarkScorer:
    """Scores the scans that have an annotation. A scan for which no prediction is added counts as all missed."""

    def __init__(self, source_directory: str, entries: list[SourceEntry]) -> None:
        self._truth: dict[str, Keypoints] = {}
        self._predicted: dict[str, Keypoints] = {}
        self._has_predictions = False
        files = list_files(Path(source_directory).absolute()) if source_directory else []
        # An unmodified file from `analyse` is a prediction.
        paths = [path for path in files if path.name.endswith(KEYPOINT_SUFFIX) and not has_valid_checksum(path)]
        paths_by_name = {normalise_name(path.name): path for path in paths}
        scan_names = [normalise_name(_get_keypoint_path(entry).name) for entry in entries]
        for entry, name in zip(entries, scan_names, strict=True):
            # 3DTeethLand keeps its annotations in other directories than the scans.
            is_unique = name in paths_by_name and scan_names.count(name) == 1
            path = _get_keypoint_path(entry)
            if path in paths or is_unique:
                truth = read_keypoints(path if path in paths else paths_by_name[name])
                if any(name in truth for name in LANDMARK_CLASSES):
                    self._truth[entry.scan_id] = truth

    def add_segmentation(self, entry: SourceEntry, result: Segmentation) -> None:
        self._has_predictions = True
        if entry.scan_id in self._truth and result.teeth:
            jaws = analyse_segmentations(*assign_jaws([result])).jaws
            self._predicted[entry.scan_id] = parse_keypoints(encode_keypoints(list(jaws.values()), ""))

    def add_file(self, entry: SourceEntry, path: Path) -> None:
        if entry.scan_id in self._truth and path.is_file():
            self._has_predictions, self._predicted[entry.scan_id] = True, read_keypoints(path)

    def compute_scores(self) -> dict[str, Any]:
        scans = [ScanKeypoints(truth, self._predicted.get(name, {})) for name, truth in self._truth.items()]
        return compute_landmark_scores(scans) if scans and self._has_predictions else {}


def read_keypoints(path: Path) -> Keypoints:
    content = read_json_object(path)
    with prefix_errors_with_path(path):
        return parse_keypoints(content)


def _get_keypoint_path(entry: SourceEntry) -> Path:
    return Path(f"{remove_scan_suffix(entry.files[0]) if entry.files else entry.scan_id}{KEYPOINT_SUFFIX}")
