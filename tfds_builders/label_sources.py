"""Pairs a user's scans with their text label files and their per-tooth meshes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from dentaljax.errors import UserError
from dentaljax.geometry.units import measure_width
from dentaljax.io.keywords import CONTENT_WORDS, GINGIVA_WORDS, JAW_BY_WORD, TOOTH_WORDS
from dentaljax.io.names import infer_jaw_from_path, normalise_name, split_words
from dentaljax.io.read import read_scan
from dentaljax.io.suffixes import remove_scan_suffix
from dentaljax.labels.schema import NUMBERING_HINT, NUMBERINGS, Numbering
from dentaljax.teeth import GINGIVA

MAX_TOOTH_LENGTH_MM = 32  # a canine with its root; a quadrant is longer
MIN_UNNAMED_TOOTH_COUNT = 4  # fewer files numbered 1, 2, 3 are visits, and are not opened

_GENERIC_WORDS = CONTENT_WORDS | GINGIVA_WORDS | JAW_BY_WORD.keys() | {"u", "l", "face", "faces", "vertex", "per"}
_NUMBERED_NAME = re.compile(r"(.*?)(?<!\d)(\d{1,2})(\D*)", re.DOTALL)

type PairingKey = tuple[tuple[str, ...], ...]


@dataclass
class ToothMeshes:
    """Each value maps the meshes of one jaw to FDI numbers."""

    by_scan: dict[Path, dict[Path, int]] = field(default_factory=dict)
    by_joined_name: dict[Path, dict[Path, int]] = field(default_factory=dict)  # jaws that have no whole scan
    files: set[Path] = field(default_factory=set)  # also those of the groups in `problems`
    problems: list[str] = field(default_factory=list)


def pair_label_texts(scans: Iterable[Path], texts: Collection[Path]) -> dict[Path, Path]:
    """Return the text file of each scan: `a.stl.txt`, `a.txt`, or else the only one like `labels/a_seg.txt`."""
    by_base = {normalise_name(str(text.with_suffix(""))): text for text in texts}
    paired, unpaired = {}, defaultdict(list)
    for scan in scans:
        if text := by_base.get(normalise_name(str(scan))) or by_base.get(normalise_name(str(remove_scan_suffix(scan)))):
            paired[scan] = text
        elif texts:
            unpaired[_get_pairing_key(remove_scan_suffix(scan)), infer_jaw_from_path(scan)].append(scan)
    remaining = defaultdict(list)
    for text in set(texts).difference(paired.values()):
        remaining[_get_pairing_key(text.with_suffix("")), infer_jaw_from_path(text)].append(text)
    return paired | {
        candidates[0]: remaining[key][0]
        for key, candidates in unpaired.items()
        if len(candidates) == len(remaining[key]) == 1
    }


def find_tooth_meshes(meshes: Sequence[Path], numbering: Numbering | None) -> ToothMeshes:
    """Find the series of `meshes` that are named by tooth number and are the size of a tooth."""
    series: dict[Path, list[tuple[Path, int]]] = defaultdict(list)
    gingivae: dict[PairingKey, list[Path]] = defaultdict(list)
    for path in meshes:
        base = remove_scan_suffix(path)
        if _has_word(base.name, GINGIVA_WORDS):
            gingivae[_get_pairing_key(base)].append(path)
        elif match := _NUMBERED_NAME.fullmatch(base.name):
            series[path.parent / f"{match[1]}_{match[3]}"].append((path, int(match[2])))
    series = {name: members for name, members in series.items() if _is_tooth_series(name, members, numbering)}
    result = ToothMeshes(files={path for members in series.values() for path, _ in members})
    if not series:
        return result
    result.files.update(path for name in series for path in gingivae[_get_pairing_key(name)])

    scans_by_key, scans_by_directory = defaultdict(list), defaultdict(list)
    for path in meshes:
        if path not in result.files:
            scans_by_key[_get_pairing_key(remove_scan_suffix(path))].append(path)
            scans_by_directory[_get_pairing_key(path.parent)].append(path)
    for name, members in series.items():
        key = _get_pairing_key(name)
        scans = scans_by_key[key] or scans_by_directory[key]
        try:
            jaws = _group_by_jaw(name, members, numbering)
            for jaw, teeth in jaws.items():
                if scan := _select_jaw_file(scans, jaw, len(jaws), name):
                    result.by_scan.setdefault(scan, {}).update(teeth)
                    continue
                gingiva = _select_jaw_file(gingivae[key], jaw, len(jaws), name)
                joined = result.by_joined_name.setdefault(_make_joined_scan_path(name, jaw), {})
                joined.update(teeth | ({gingiva: GINGIVA} if gingiva else {}))
        except UserError as error:
            result.problems.append(str(error))
    return result


def _has_word(name: str, words: Collection[str]) -> bool:
    return any(normalise_name(word) in words for word in split_words(name))


def _get_pairing_key(base: PurePath) -> PairingKey:
    """Return the words of each path component, without those for jaws, formats and content."""
    components = (
        tuple(word for word in map(normalise_name, split_words(part)) if word not in _GENERIC_WORDS)
        for part in base.parts
    )
    return tuple(dict.fromkeys(filter(None, components)))


def _is_tooth_series(name: Path, members: Sequence[tuple[Path, int]], numbering: Numbering | None) -> bool:
    numbers = {number for _, number in members} - {GINGIVA}
    is_named = _has_word(f"{name.parent.name} {name.name}", TOOTH_WORDS)
    is_fdi = len(numbers) > 1 and numbers <= NUMBERINGS["fdi"].keys()
    is_other = len(numbers) >= MIN_UNNAMED_TOOTH_COUNT and numbers <= (numbering or NUMBERINGS["universal"]).keys()
    if not numbers or not (is_named or is_fdi or is_other):
        return False
    path_by_number = {number: path for path, number in members}
    try:
        first, *others = (read_scan(path_by_number[number]) for number in sorted(numbers)[:2])
    except UserError:  # reported when the file is loaded
        return is_named
    # Jaws in centimetres or metres are as small as teeth, but overlap each other.
    width = measure_width(first)
    are_disjoint = all(abs(first.centres.mean(0) - other.centres.mean(0)).max() > width / 8 for other in others)
    return width <= MAX_TOOTH_LENGTH_MM and are_disjoint


def _group_by_jaw(
    name: Path, members: Sequence[tuple[Path, int]], numbering: Numbering | None
) -> Mapping[str, dict[Path, int]]:
    numbers = {number for _, number in members} - {GINGIVA}
    table = numbering or NUMBERINGS["fdi"]
    if unknown := sorted(numbers - table.keys()):
        raise UserError(f"{name.parent}: meshes {unknown[:8]} have unknown tooth numbers: {NUMBERING_HINT}")
    jaws: dict[str, dict[Path, int]] = defaultdict(dict)
    for path, number in members:
        if table[number] > GINGIVA:
            jaws["upper" if table[number] // 10 in (1, 2, 5, 6) else "lower"][path] = table[number]
    stated_jaw = infer_jaw_from_path(members[0][0])
    if stated_jaw and jaws.keys() - {stated_jaw}:
        raise UserError(f"{name.parent}: meshes {sorted(numbers)} are not all {stated_jaw} teeth: {NUMBERING_HINT}")
    if len(jaws) == 1:
        next(iter(jaws.values())).update((path, GINGIVA) for path, number in members if table[number] == GINGIVA)
    return jaws


def _select_jaw_file(paths: Sequence[Path], jaw: str, jaw_count: int, series_name: Path) -> Path | None:
    """Return the one of `paths` that is named for `jaw`, or else the one that is named for no jaw."""
    named = [path for path in paths if infer_jaw_from_path(path) == jaw]
    candidates = named or [path for path in paths if not infer_jaw_from_path(path)]
    if len(candidates) > 1 or (candidates and not named and jaw_count > 1):
        raise UserError(
            f"{series_name.parent}: cannot determine whether the {jaw} tooth meshes belong to "
            f"{' or '.join(path.name for path in candidates[:3])}: move them to a directory with their scan's name"
        )
    return candidates[0] if candidates else None


def _make_joined_scan_path(series_name: Path, jaw: str) -> Path:
    """Return a path for the joined jaw, from which its id, patient and split are read: `ann/upper.stl`."""
    words = [
        word for word in re.split(r"[\s_.-]+", series_name.name) if word and normalise_name(word) not in TOOTH_WORDS
    ]
    has_jaw = infer_jaw_from_path(PurePath("_".join([*words, ".stl"]))) == jaw
    return series_name.parent / f"{'_'.join(words if has_jaw else [*words, jaw])}.stl"
