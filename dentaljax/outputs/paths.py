"""Allocates label file paths that do not collide with another scan's, from this run or an earlier one."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from dentaljax.geometry.hashing import hash_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.discovery import is_scan
from dentaljax.io.input_paths import ScanInput
from dentaljax.io.names import normalise_name
from dentaljax.io.output_files import get_output_base, get_output_path
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.label_file import read_scan_hash
from dentaljax.labels.migration import find_legacy_indexing


class OutputPathAllocator:
    """Paths are compared case-insensitively, so that results can be copied to a case-insensitive file system."""

    def __init__(self, output_directory: Path, inputs: Iterable[ScanInput]) -> None:
        self._output_directory, self._reserved_paths = output_directory, set[str]()
        # An output file that is also an input must not be overwritten, even with --overwrite.
        for base_path in filter(None, (get_output_base(scan.path) for scan in inputs)):
            self.reserve_path(get_output_path(base_path, "json"))

    def reserve_path(self, path: Path) -> None:
        self._reserved_paths.add(normalise_name(str(path.resolve())))

    def choose_path(self, scan: ScanInput, mesh: Mesh) -> Path:
        directory, scan_hash = self._output_directory / scan.name.parent, hash_mesh(mesh)
        normalised_names = {path: normalise_name(path.name) for path in directory.glob("*")}
        paths = (directory / f"{stem}.json" for stem in _iterate_candidate_stems(scan.name, scan_hash))
        unreserved_paths = (path for path in paths if normalise_name(str(path.resolve())) not in self._reserved_paths)
        return next(
            path for path in unreserved_paths if _is_available(path, scan.path, mesh, scan_hash, normalised_names)
        )


def _iterate_candidate_stems(name: Path, scan_hash: str) -> Iterator[str]:
    stem = remove_scan_suffix(name).name
    yield from (stem, name.name, f"{stem}-{scan_hash[:8]}")
    yield from (f"{stem}-{scan_hash[:8]}-{number}" for number in itertools.count(2))


def _is_available(path: Path, scan_path: Path, mesh: Mesh, scan_hash: str, normalised_names: dict[Path, str]) -> bool:
    """Return whether `path` can be the label file of `scan_path`. `normalised_names` lists the directory's files.

    A JSON file without a scan hash may be this scan's ground truth. Its path is available, and `save` protects it.
    """
    name, stem = normalise_name(path.name), normalise_name(path.stem)
    existing_paths = [file for file, file_name in normalised_names.items() if file_name == name]
    stored_hash = read_scan_hash(existing_paths[0]) if existing_paths else None
    if stored_hash and (stored_hash == scan_hash or find_legacy_indexing(mesh, stored_hash)):
        return path.exists()
    # Training pairs a label file with the scans of the same stem in its directory.
    paired_scans = [
        file
        for file, file_name in normalised_names.items()
        if file_name.startswith(stem)
        and is_scan(file)
        and stem in (file_name, normalise_name(remove_scan_suffix(file).name))
    ]
    if paired_scans:
        same_scans = [
            file for file in paired_scans if file.exists() and scan_path.exists() and file.samefile(scan_path)
        ]
        return bool(same_scans) and (paired_scans == same_scans or bool(existing_paths and not stored_hash))
    return not existing_paths or (not stored_hash and path.exists())
