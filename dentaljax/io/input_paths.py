"""Expands file, directory and archive arguments into scans, each with a unique name in the output directory."""

import glob
import logging
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dentaljax.io.discovery import find_archived_scans, list_files
from dentaljax.io.output_files import get_output_base
from dentaljax.io.read import PARSERS
from dentaljax.io.suffixes import may_contain_mesh

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ScanInput:
    path: Path
    name: Path  # relative to the directory argument; outputs have the same relative path
    error_message: str = ""


def find_inputs(paths: Sequence[Path]) -> list[ScanInput]:
    """Return each scan in `paths` once, in an order that is independent of the order of `paths`."""
    inputs: dict[Path, ScanInput] = {}
    for path in sorted(match for pattern in paths for match in _expand_wildcards(pattern)):
        for scan in _search_directory(path) if path.is_dir() else _expand_archive(ScanInput(path, Path(path.name))):
            inputs.setdefault(_make_absolute(scan.path), scan)
    return sorted(_disambiguate_names(list(inputs.values())), key=lambda scan: scan.name.parts)


def find_contained_inputs(directory: Path) -> list[ScanInput]:
    """Return the scans in the resolved `directory`, without those that are links to files outside it."""
    paths = filter(may_contain_mesh, list_files(directory, lambda _: None, follow_links=False))
    contained = (path for path in paths if not path.is_symlink() or path.resolve().is_relative_to(directory))
    scans = (ScanInput(path, path.relative_to(directory)) for path in contained if _is_input(path))
    return [member for scan in scans for member in _expand_archive(scan)]


def _expand_wildcards(path: Path) -> list[Path]:
    """Return the matches of `path`, because Windows shells do not expand wildcards."""
    return [path] if os.path.lexists(path) else [*map(Path, glob.glob(str(path)))] or [path]  # noqa: PTH207


def _search_directory(directory: Path) -> Iterator[ScanInput]:
    errors: list[OSError] = []
    scans = [path for path in list_files(directory, errors.append) if _is_input(path)]
    for path in scans:
        yield from _expand_archive(ScanInput(path, path.relative_to(directory)))
    yield from (
        ScanInput(Path(error.filename), Path(Path(error.filename).name), str(error.strerror)) for error in errors
    )
    if not scans and not errors:
        yield ScanInput(
            directory, Path(_make_absolute(directory).name), f"no scans here: looked for {', '.join(PARSERS)}"
        )


def _is_input(path: Path) -> bool:
    """Return True for an unsupported mesh too, so that it gets a summary row with the error."""
    if find_archived_scans(path) == []:
        logger.warning("skipped %r: the archive contains no scan", str(path))
        return False
    return may_contain_mesh(path) and not get_output_base(path)


def _expand_archive(scan: ScanInput) -> list[ScanInput]:
    """Return the members of `scan` if it has several: `case.zip/upper.stl` is named `case/upper.stl`."""
    members = find_archived_scans(scan.path) or []
    if len(members) < 2:
        return [scan]
    # An extracted copy beside the archive may differ, and must not receive the archive's label files.
    name = f"{scan.name.stem}-zip" if scan.path.with_suffix("").exists() else scan.name.stem
    return [ScanInput(scan.path / member, scan.name.parent / name / member) for member in members]


def _disambiguate_names(inputs: list[ScanInput]) -> list[ScanInput]:
    """Prepend parent directories to equal names in `inputs`, as from `*/upper.stl`, until the names differ."""
    while True:
        counts = Counter(scan.name for scan in inputs)
        extended = [_prepend_parent(scan) if counts[scan.name] > 1 else scan for scan in inputs]
        if extended == inputs:
            return inputs
        inputs = extended


def _prepend_parent(scan: ScanInput) -> ScanInput:
    parents = _make_absolute(scan.path).parts[1 : -len(scan.name.parts)]
    return replace(scan, name=Path(*parents[-1:], scan.name))


def _make_absolute(path: Path) -> Path:
    """Return the absolute `path` without "..". Symbolic links are not resolved, because outputs use their names."""
    return Path(os.path.abspath(path))  # noqa: PTH100
