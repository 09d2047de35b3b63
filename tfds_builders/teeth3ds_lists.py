"""Selects Teeth3DS's split lists. The landmark challenge's lists, in the same download, have the same file names."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence, Set
from pathlib import Path

from dentaljax.errors import require
from dentaljax.system.files import read_text

SCAN_ID_PATTERN = re.compile(r".+_(upper|lower)")
SPLIT_LISTS = {
    "challenge": {
        "public-training-set-1.txt": "train",
        "public-training-set-2.txt": "train",
        "private-testing-set.txt": "test",
    },
    "teeth3ds": {
        "training_lower.txt": "train",
        "training_upper.txt": "train",
        "testing_lower.txt": "test",
        "testing_upper.txt": "test",
    },
}
PUBLISHED_DIGESTS = {"challenge": "fb2596eb39f76838", "teeth3ds": "81cfd194b1097724"}
DIRECTORY_PREFIXES = {"challenge": "3dteethseg", "teeth3ds": "teeth3ds"}
LANDMARK_DIRECTORY_PATTERN = re.compile("teethland|landmark", re.IGNORECASE)
LANDMARK_SCAN_COUNTS = (240, 100)  # train, test


def read_split(source: Path, files: Sequence[Path], split: str, labelled_ids: Set[str]) -> dict[str, str]:
    """Return "train" or "test" for each listed scan. `labelled_ids` are the scans that have label files."""
    names = SPLIT_LISTS[split]
    paths = [path for path in files if path.name in names]
    paths = [path for path in paths if path.parent == source or not LANDMARK_DIRECTORY_PATTERN.search(path.parent.name)]
    candidates = {
        directory: subsets
        for directory, group in _group_lists(paths, len(names)).items()
        if _count_subset_scans(subsets := _read_lists(group, split)) != LANDMARK_SCAN_COUNTS
    }
    require(
        candidates,
        f"{source}: the {split} split needs {', '.join(names)} somewhere in this directory, "
        "other than the landmark challenge's lists of the same names",
    )

    def compute_rank(directory: Path) -> tuple[bool, bool, int]:
        subsets = candidates[directory]
        return (
            _compute_digest(subsets) == PUBLISHED_DIGESTS[split],
            directory != source and directory.name.lower().startswith(DIRECTORY_PREFIXES[split]),
            len(labelled_ids & subsets.keys()),  # the landmark challenge lists only some of the labelled scans
        )

    best = max(candidates, key=compute_rank)
    for other in candidates:
        require(
            compute_rank(other) < compute_rank(best) or candidates[other] == candidates[best],
            f"{best} and {other} contain different lists for the {split} split: remove the wrong ones",
        )
    return candidates[best]


def _compute_digest(subsets: dict[str, str]) -> str:
    return hashlib.sha256("\n".join(map(" ".join, sorted(subsets.items()))).encode()).hexdigest()[:16]


def _group_lists(paths: Sequence[Path], list_count: int) -> dict[Path, list[Path]]:
    """Return each complete set of lists, by the nearest directory that contains all of it."""
    by_directory = defaultdict(list)
    for path in paths:
        for directory in path.parents:
            by_directory[directory].append(path)
    groups: dict[Path, list[Path]] = {}
    for directory in sorted(by_directory, key=lambda directory: -len(directory.parts)):
        unused = [path for path in by_directory[directory] if not any(path in group for group in groups.values())]
        if len(unused) == len({path.name for path in unused}) == list_count:
            groups[directory] = unused
    return groups


def _count_subset_scans(subsets: dict[str, str]) -> tuple[int, ...]:
    return tuple(list(subsets.values()).count(subset) for subset in ("train", "test"))


def _read_lists(paths: Sequence[Path], split: str) -> dict[str, str]:
    subsets: dict[str, str] = {}
    for path in paths:
        subset = SPLIT_LISTS[split][path.name]
        for scan in re.findall(r'[^\s,;"]+', read_text(path)):
            require(SCAN_ID_PATTERN.fullmatch(scan), f"{path}: expected lines like 01F4JV8X_upper, not {scan[:40]!r}")
            require(
                subsets.setdefault(scan, subset) == subset, f"{path}: {scan} is listed for both training and testing"
            )
    return subsets
