"""Reads the split that a table cell, a directory name or a file name states."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from dentaljax.io.keywords import CONTENT_WORDS, GROUP_WORDS, JAW_BY_WORD, SPLIT_BY_ABBREVIATION, SPLIT_BY_WORD
from dentaljax.io.names import normalise_name, split_words
from dentaljax.io.suffixes import remove_scan_suffix

_QUALIFIERS = CONTENT_WORDS | GROUP_WORDS | JAW_BY_WORD.keys() | {"external", "internal", "final", "for", "list", "ids"}
_UNSPECIFIC_WORDS = {"eval", "evaluation", "trainval", "traintest"}  # each could mean either of two splits
_COMPOUND = re.compile(r"(train(?:ing)?|test(?:ing)?|val(?:id|idation|idierung)?)s?(?:sets?|data|daten|scans|cases)")


def find_split_words(name: str) -> tuple[set[str], list[str]]:
    """Return the splits that `name` mentions ("" for an unspecific one), and its words that are not qualifiers."""
    splits, others = set(), []
    words = split_words(re.sub(r"(?i)\b(hold|held)[-_ ]out", r"\1out", name))
    is_generic = all(normalise_name(word) in _QUALIFIERS for word in words[:-1])
    for word in words:
        key = match[1] if (match := _COMPOUND.fullmatch(normalise_name(word))) else normalise_name(word)
        if key in SPLIT_BY_WORD:
            splits.add(SPLIT_BY_WORD[key])
        elif key in SPLIT_BY_ABBREVIATION and (word == key == words[0] or (is_generic and len(words) > 1)):
            splits.add(SPLIT_BY_ABBREVIATION[key])  # dev and imagesTr, but not the person Dev or the initials TS
        elif key in _UNSPECIFIC_WORDS:
            splits.add("")
        elif key not in _QUALIFIERS and not key.isdigit():
            others.append(word)
    is_person = "Val" in words and any(word.istitle() for word in others)
    return set() if is_person else splits, others


def parse_split(name: str) -> str:
    """Return the split that `name` states, as in "Training data" or "test_set", or else ""."""
    splits, others = find_split_words(name)
    return splits.pop() if len(splits) == 1 and not others else ""


def read_path_splits(scans: Sequence[PurePath]) -> tuple[dict[PurePath, str], dict[PurePath, str]]:
    """Return the split that each path states ("" for none), and the cause for each path whose statement is unclear."""
    named = {scan: find_split_words(remove_scan_suffix(scan).name)[0] - {""} for scan in scans}
    names_state_splits = len(set().union(*named.values())) > 1  # one test.stl states nothing
    results = {directory: _read_directory_split(directory) for directory in {scan.parent for scan in scans}}
    splits, causes = {}, {}
    for scan in scans:
        splits[scan], cause = results[scan.parent]
        if not splits[scan] and names_state_splits and len(named[scan]) == 1:
            splits[scan] = min(named[scan])
        elif cause:
            causes[scan] = cause
    return splits, causes


def _read_directory_split(directory: PurePath) -> tuple[str, str]:
    """Return the split that `directory` states, or else the cause why it is unclear."""
    stated = [split for split in map(parse_split, directory.parts) if split]
    if len(set(stated) - {"unlabelled"}) > 1:
        return "", f"directory {directory.as_posix()!r} names the splits {' and '.join(dict.fromkeys(stated))}"
    if stated:
        return stated[0], ""
    unclear = next((name for name in directory.parts if find_split_words(name)[0]), None)
    return "", f"directory {unclear!r} may name a split, but is not train, validation or test" if unclear else ""
