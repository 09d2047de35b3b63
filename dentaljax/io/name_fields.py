"""Reduces a scan's path to the fields that could identify a patient, by removing jaws, visits, dates and formats."""

import re
import unicodedata
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import lru_cache
from itertools import groupby
from pathlib import PurePath

from dentaljax.io.keywords import (
    CASE_WORDS,
    CONTENT_WORDS,
    GROUP_WORDS,
    JAW_BY_ABBREVIATION,
    JAW_BY_WORD,
    PATIENT_WORDS,
    SITE_WORDS,
    SPLIT_BY_WORD,
    VISIT_COUNTERS,
    VISIT_WORDS,
)
from dentaljax.io.names import normalise_name, split_words
from dentaljax.io.suffixes import remove_scan_suffix

MAX_VISIT_COUNT = 12  # more distinct names than this under one field suggest a group of patients
MAX_VISIT_WORD_COUNT = 6  # the same limit for visits that are named by words
MIN_AXIS_RATIO = 2.5  # patients must outnumber visits by this factor for the counts alone to decide

JOINED = "+"  # prefix of a word that follows the previous one with no separator
_JAW = "/"  # placeholder for a removed jaw word; no file name contains it

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0?[1-9]|1[0-2])", r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH_NAME = (
    r"(?:jan(?:uary?)?|feb(?:ruary?)?|mar(?:ch)?|märz|apr(?:il)?|ma[yi]|jun[ei]?|jul[yi]?|aug(?:ust)?"
    r"|sep(?:t|tember)?|o[ck]t(?:ober)?|nov(?:ember)?|de[cz](?:ember)?)"
)
_TIME = r"(?:[T _-]+(?:[01]\d|2[0-3])[-_.:h]?[0-5]\d(?:[-_.:]?[0-5]\d)?)?"
DATE = re.compile(
    rf"(?<!\d)(?:{_YEAR}([-_. ]){_MONTH}\1{_DAY}|(?<![a-z]){_DAY}([-_. ]){_DAY}\2{_YEAR}|{_YEAR}年{_MONTH}月{_DAY}日"
    rf"|(?<![a-z])(?:{_DAY}[-. ]*)?{_MONTH_NAME}[-_. ]*(?:{_DAY}[-_, ]+)?{_YEAR}|\d\d([-.])\d\d\3\d\d){_TIME}(?!\d)",
    re.IGNORECASE,
)
# These can also be patient numbers.
_COMPACT_DATE = re.compile(rf"(?<![^\W_]){_YEAR}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])(?:\d{{6}}|{_TIME})(?!\d)")
_TIMEPOINT = re.compile(r"(?:(?<![^\W_])|(?<=\d{3}))(?:[tv]\d{1,2}|\d{1,2}(?:mo?|wk?|yr?))(?![^\W_])", re.IGNORECASE)
_COUNTER = "|".join(sorted(VISIT_COUNTERS))
_NUMBERED_VISIT = re.compile(
    rf"(?<![^\W\d_])(?:{_COUNTER})[-_ ]?\d{{1,2}}(?!\d)|(?<![^\W_])\d{{1,2}} ?(?:week|month|year)s?", re.IGNORECASE
)
_SUFFIXED_TOKENS = (r"(.*\d{3}|\D+\d+)(\D+)", r"(.*\d)(\D{1,3})", r"(\D{3,})(\d{1,2})")
_DESCRIPTORS = CONTENT_WORDS | VISIT_WORDS | SPLIT_BY_WORD.keys()
_UNSPACED_DESCRIPTOR = re.compile("|".join(sorted(word for word in VISIT_WORDS if word >= "\u3000")))


type Words = tuple[str, ...]


class FieldKind(Enum):
    ALPHABETIC = auto()
    PATIENT_NUMBER = auto()  # P001
    CASE_NUMBER = auto()  # case 17
    OTHER_NUMBER = auto()


@dataclass(frozen=True)
class Field:
    """A run of alphabetic words, or one identifier with digits."""

    words: Words
    component: int = field(default=0, compare=False)  # index in the path's parts
    follows_jaw: bool = field(default=False, compare=False)  # in the file name, after its jaw word

    @property
    def text(self) -> str:
        return join_words(self.words)

    def has_number_after(self, prefixes: frozenset[str]) -> bool:
        match = re.fullmatch(r"(\D+?)_?(?:id|no|nr)?_?\d+\D{0,3}", self.text)
        return bool(match and match[1] in prefixes)

    @property
    def kind(self) -> FieldKind:
        if not any(map(str.isdigit, self.text)):
            return FieldKind.ALPHABETIC
        if self.has_number_after(PATIENT_WORDS):
            return FieldKind.PATIENT_NUMBER
        return FieldKind.CASE_NUMBER if self.has_number_after(CASE_WORDS) else FieldKind.OTHER_NUMBER

    @property
    def is_counter(self) -> bool:
        """Whether this is a year, a letter or a number under 100, optionally after a word for the content."""
        return self.is_year or bool(re.fullmatch(r"(?:scan|model|mesh)?\d{1,2}|[a-z]", self.text))

    @property
    def may_be_visit_word(self) -> bool:
        return self.kind is FieldKind.ALPHABETIC and not self.is_counter and not self.is_group

    @property
    def is_group(self) -> bool:
        return self.words[0].rstrip("0123456789") in GROUP_WORDS or self.words[-1] in GROUP_WORDS

    @property
    def is_year(self) -> bool:
        return bool(re.fullmatch(_YEAR, self.text))

    @property
    def is_serial_number(self) -> bool:
        return sum(map(str.isdigit, self.text)) >= 3 and not self.is_year


def join_words(words: Words) -> str:
    return "_".join(words).replace(f"_{JOINED}", "").removeprefix(JOINED)


def extract_fields(path: PurePath) -> list[Field]:
    """Return the fields of `path` from the outermost directory to the file name, without repetitions."""
    names = [*path.parent.parts, remove_scan_suffix(path).name]
    has_jaw_word = any(normalise_name(word) in JAW_BY_WORD for word in split_words(names[-1]))
    fields = [
        Field(words, index, follows_jaw and index == len(names) - 1)
        for index, name in enumerate(names)
        for words, follows_jaw in _parse_name(name, has_jaw_word)
    ]
    return list(dict.fromkeys(fields))


@lru_cache(maxsize=4096)
def _parse_name(name: str, has_jaw_word: bool) -> tuple[tuple[Words, bool], ...]:
    """Return the words of each field in the path component `name`, and whether the field follows a jaw word."""
    name = re.sub(r"\(\d\)$", "", unicodedata.normalize("NFKC", name))  # a file manager's copy counter
    for pattern in (DATE, _COMPACT_DATE, _NUMBERED_VISIT, _TIMEPOINT, _UNSPACED_DESCRIPTOR):
        name = pattern.sub(" ", name)
    chunks = re.findall(r"[^\s_.,()\[\]+#&/\\-]+", name)
    tokens = [token for chunk in chunks for token in _parse_chunk(chunk, has_jaw_word)]
    fields: list[tuple[Words, bool]] = []
    follows_jaw, is_open = False, False
    for token in tokens:
        if token == _JAW:
            follows_jaw, is_open = True, False
            continue
        previous = fields[-1][0] if is_open else ()
        has_digits = any(map(str.isdigit, token))
        if previous and _should_extend_field(previous, token, has_digits):
            fields[-1] = (*previous, *_split_suffix(token)), follows_jaw
        else:
            fields.append((_split_suffix(token), follows_jaw))
        is_open = True
    return tuple(fields)


def _should_extend_field(words: Words, token: str, has_digits: bool) -> bool:
    is_alphabetic = not any(map(str.isdigit, "".join(words)))
    if words[0].rstrip("0123456789") in SITE_WORDS and has_digits:  # site_a_001 and site_b_001 are two patients
        return not Field(words).is_serial_number
    if not has_digits:
        return is_alphabetic and token not in PATIENT_WORDS - {"p", "pat"} and token not in CASE_WORDS - {"id", "fall"}
    if words[0] in GROUP_WORDS:
        return is_alphabetic and token.isdigit()
    return is_alphabetic and token[0].isdigit() and words[0] in PATIENT_WORDS | CASE_WORDS


def _parse_chunk(chunk: str, has_jaw_word: bool) -> list[str]:
    """Return the tokens of `chunk`, which has no separators. An identifier such as 01F4JV8X stays one token."""
    words = [normalise_name(word) for word in split_words(chunk)]
    is_identifier = any(map(str.isdigit, words))

    def classify_word(index: int) -> str:
        word = words[index]
        is_last = all(later in CONTENT_WORDS for later in words[index + 1 :])
        if word in JAW_BY_WORD or (word in JAW_BY_ABBREVIATION and not has_jaw_word and is_last and len(words) < 4):
            return "jaw"
        is_counted = len(words) == 2 and index == 0 and is_identifier and word in CONTENT_WORDS  # scan12
        return "descriptor" if word in _DESCRIPTORS and not is_counted else "name"

    kinds = [classify_word(index) for index in range(len(words))]
    if len(words) == 2 and words[0] in VISIT_WORDS and words[1].isdigit() and len(words[1]) < 3:  # post2
        return []
    tokens = []
    for kind, run in groupby(zip(kinds, words, strict=True), key=lambda pair: pair[0]):
        run_words = [word for _, word in run]
        if kind == "jaw":
            tokens.append(_JAW)
        elif kind == "name":
            tokens += ["".join(run_words)] if is_identifier else run_words
    return tokens


def _split_suffix(token: str) -> Words:
    """Split the suffix from a `token` such as 0412b or ann2: it may distinguish one patient's scans."""
    match = next(filter(None, (re.fullmatch(pattern, token) for pattern in _SUFFIXED_TOKENS)), None)
    return (match[1], JOINED + match[2]) if match else (token,)
