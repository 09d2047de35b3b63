"""Normalises names, and reads the jaw and the patient label that one path states."""

import re
import unicodedata
from pathlib import PurePath

from dentaljax.io.keywords import CONTENT_WORDS, JAW_BY_ABBREVIATION, JAW_BY_WORD
from dentaljax.io.suffixes import remove_scan_suffix

WORD = re.compile(r"[^\s_.,()\[\]-]+")
# `extract_patient_label` depends on these three lists, so a new word would change hashed splits: add it to `keywords`.
JAW_WORDS = {
    **dict.fromkeys(("upper", "u", "maxilla", "maxillary"), "upper"),
    **dict.fromkeys(("lower", "l", "mandible", "mandibular"), "lower"),
}
FILLER_WORDS = {"jaw", "jaws", "arch", "scan", "scans", "fdi"}
SPLIT_DIRECTORIES = {"train", "training", "validation", "valid", "val", "test", "testing", "unlabelled", "unlabeled"}
UNNAMED_PATIENT = "unnamed"


def normalise_name(name: str) -> str:
    """Return `name` in NFKC form and case-folded, so that case and the encoding of accents do not affect comparison."""
    return unicodedata.normalize("NFKC", name).casefold()


def escape_control_characters(name: str) -> str:
    """Return `name` with control characters and undecodable bytes replaced by backslash escapes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], name)


def parse_patient_label(name: str) -> str:
    """Return `name` in the format of `extract_patient_label`, so that "Ann Lee" matches `ann_lee_upper.stl`."""
    return "_".join(WORD.findall(normalise_name(name)))


def split_words(name: str) -> list[str]:
    """Split `name` at separators, changes of case and digit boundaries, and after a joined jaw word. Case is kept."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", unicodedata.normalize("NFKC", name))
    spaced = re.sub(r"(?i)(upper|lower)(?=jaw|arch|scan)|([上下][颌顎頜]|[상하]악)", r" \g<0> ", spaced)
    return re.findall(r"\d+|[^\d\x00-@\[-`{-\xbf\u2000-\u206f\u3000-\u303f]+", spaced)  # \w omits combining marks


def infer_jaw_from_path(path: PurePath) -> str:
    """Return the jaw that the file name states, or else the nearest directory that states one, or else ""."""
    if jaws := _find_jaws(remove_scan_suffix(path).name):
        return jaws[-1]
    for depth, directory in enumerate(reversed(path.parent.parts)):
        jaws, words = _find_jaws(directory), [normalise_name(word) for word in split_words(directory)]
        if len(set(jaws)) > 1:  # "upper and lower"
            return ""
        # A distant directory such as /home/u or "Lower Saxony" does not describe the scan.
        is_jaw_name = all(word in JAW_BY_WORD or word in CONTENT_WORDS for word in words)
        if jaws and (depth == 0 or is_jaw_name or directory in ("U", "L")):
            return jaws[0]
    return ""


def _find_jaws(name: str) -> list[str]:
    """Return the jaws that `name` mentions. Abbreviations count only if it has no full jaw word."""
    words = split_words(name)
    if jaws := [JAW_BY_WORD[word] for word in map(normalise_name, words) if word in JAW_BY_WORD]:
        return jaws
    if letters := [JAW_WORDS[word] for word in _split_label_words(name) if word in JAW_WORDS]:
        return letters
    suffix = words[-1] if len(words) > 1 else ""
    is_abbreviation = len(suffix) > 1 and suffix != "ok" and not suffix.istitle()  # not "Müller Max" or "scan ok"
    return (
        [JAW_BY_ABBREVIATION[normalise_name(suffix)]]
        if is_abbreviation and normalise_name(suffix) in JAW_BY_ABBREVIATION
        else []
    )


def extract_patient_label(path: PurePath) -> str:
    """Return the file name up to its jaw word, or else the nearest directory's name, or else the rest of the name.

    This label may name a visit or a format: `patients.infer_patients` decides. Hashed splits depend on its spelling.
    """
    stem = remove_scan_suffix(path).name
    for part in (stem, *reversed(path.parent.parts)):
        if normalise_name(part) not in SPLIT_DIRECTORIES and (words := _truncate_at_jaw_word(_split_label_words(part))):
            return "_".join(words)
    return "_".join(word for word in _split_label_words(stem) if word not in JAW_WORDS) or UNNAMED_PATIENT


def _split_label_words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=\d)(?=[A-Za-z]{4}|[ULul]$)", " ", name)  # UpperJaw, 12upper, 12U
    spaced = re.sub(r"(upper|lower)(?=jaw|arch|scan|\d)", r"\1 ", normalise_name(spaced))
    return [word for word in WORD.findall(spaced) if word not in FILLER_WORDS]


def _truncate_at_jaw_word(words: list[str]) -> list[str]:
    indices = [index for index, word in enumerate(words) if word in JAW_WORDS]
    return words[: indices[-1]] if indices else words
