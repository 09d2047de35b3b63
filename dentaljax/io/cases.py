"""Groups scans into cases by their paths. A case is one patient's jaws at one visit."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from dentaljax.io.input_paths import ScanInput
from dentaljax.io.keywords import JAW_BY_ABBREVIATION, JAW_BY_WORD
from dentaljax.io.names import FILLER_WORDS, WORD, infer_jaw_from_path, normalise_name, split_words
from dentaljax.io.patients import infer_patients
from dentaljax.io.suffixes import remove_scan_suffix

logger = logging.getLogger(__name__)

BITE_WORDS = frozenset(("bite", "occlusion", "biss", "buccal"))
SEPARATORS = " _-."


@dataclass(frozen=True)
class CaseInput:
    name: Path  # relative to the output directory, without a suffix
    scans: tuple[ScanInput, ...]  # one or two
    is_certain: bool = True  # if not, the two scans are one case only if they are in occlusion

    def split(self) -> list["CaseInput"]:
        """Return one case per scan."""
        return [CaseInput(remove_scan_suffix(scan.name), (scan,)) for scan in self.scans]


def group_cases(inputs: Sequence[ScanInput]) -> list[CaseInput]:
    """Return the cases of `inputs`, sorted by name. Reads no file."""
    paths = {scan: Path(os.path.abspath(scan.path)) for scan in inputs}  # noqa: PTH100 (keeps symlink names)
    bases = {scan: _remove_jaw_words(path) for scan, path in paths.items()}
    jaws = {scan: infer_jaw_from_path(path) for scan, path in paths.items()}
    directories = {scan: _remove_jaw_words(path.parent / "upper") for scan, path in paths.items()}
    patients = infer_patients(paths.values()).ids
    unpaired, cases = dict.fromkeys(inputs), list[CaseInput]()

    def add_pairs(scans: Iterable[ScanInput], get_key: Callable[[ScanInput], Hashable], is_certain: bool) -> None:
        groups = defaultdict(list)
        for scan in scans:
            groups[get_key(scan)].append(scan)
        for pair in (group for group in groups.values() if len(group) == 2):
            first, second = pair
            is_one_jaw = jaws[first] and jaws[first] == jaws[second]
            if first in unpaired and second in unpaired and not is_one_jaw and not any(s.error_message for s in pair):
                cases.append(CaseInput(_choose_name(pair, paths[first]), (first, second), is_certain))
                del unpaired[first], unpaired[second]

    def get_base_key(scan: ScanInput) -> tuple[str, ...]:
        return tuple(" ".join(split_words(normalise_name(part))) for part in bases[scan].parts)

    named = [scan for scan in inputs if jaws[scan]]
    add_pairs(named, get_base_key, is_certain=True)
    add_pairs(named, lambda scan: (get_base_key(scan), scan.path.suffix.lower()), is_certain=True)
    paired_directories = {directories[case.scans[0]] for case in cases}
    for scan in list(unpaired):
        words = set(map(normalise_name, split_words(scan.path.name)))
        if directories[scan] in paired_directories and not jaws[scan] and words & BITE_WORDS:
            logger.info("skipped %r: a bite scan is not a jaw", str(scan.name))
            del unpaired[scan]
    # Names that differ in more than the jaw may be of two visits or two patients.
    add_pairs(list(unpaired), lambda scan: (directories[scan], patients[paths[scan]]), is_certain=False)
    add_pairs(inputs, directories.get, is_certain=False)
    cases += [CaseInput(_choose_name([scan], paths[scan]), (scan,)) for scan in unpaired]
    return _disambiguate_names(sorted(cases, key=lambda case: (case.name.parts, case.scans[0].name.parts)))


def _remove_jaw_words(path: Path) -> Path:
    """Return `path` without its suffix and its jaw words. A component that holds nothing else is omitted."""
    return Path(*map(_remove_jaw_word, remove_scan_suffix(path).parts))


def _remove_jaw_word(name: str) -> str:
    if not infer_jaw_from_path(Path(f"{name}.stl").relative_to(Path(name).anchor)):
        return name
    words = split_words(name)
    normalised = [normalise_name(word) for word in words]
    indices = [index for index, word in enumerate(normalised) if word in JAW_BY_WORD]
    indices = indices or [index for index, word in enumerate(normalised) if word in JAW_BY_ABBREVIATION]
    if not indices:
        return name
    start = end = indices[-1]
    while end + 1 < len(words) and normalised[end + 1] in FILLER_WORDS:  # UpperJawScan
        end += 1
    pattern = r"(?s)(.*)" + r"[\W_]*".join(map(re.escape, words[start : end + 1])) + r"(.*)"
    if not (match := re.fullmatch(pattern, name)):
        return name
    before, after = match[1].rstrip(SEPARATORS), match[2].lstrip(SEPARATORS)
    return "_".join(part for part in (before, after) if split_words(part))


def _choose_name(scans: Sequence[ScanInput], absolute_path: Path) -> Path:
    """Return the words that the scans' names share, or else the name of their directory."""
    first, *others = (_remove_jaw_words(scan.name) for scan in scans)
    if others and split_words(normalise_name(str(first))) != split_words(normalise_name(str(others[0]))):
        shared = os.path.commonprefix([WORD.findall(first.name), WORD.findall(others[0].name)])  # noqa: RUF071
        first = first.parent / "_".join(shared)
    if first.name and first.name == first.parent.name:  # P7/P7_upper.stl
        return first.parent
    return first if first.name else Path(_remove_jaw_words(absolute_path.parent / "upper").name or "case")


def _disambiguate_names(cases: list[CaseInput]) -> list[CaseInput]:
    """Number the names that are equal on a case-insensitive file system."""
    counts = Counter(normalise_name(str(case.name)) for case in cases)
    used_names, renamed = set(counts), []
    for case in cases:
        if counts[normalise_name(str(case.name))] > 1:
            names = (f"{case.name}-{number}" for number in count(1))
            case = replace(case, name=Path(next(name for name in names if normalise_name(name) not in used_names)))
            used_names.add(normalise_name(str(case.name)))
        renamed.append(case)
    return renamed
