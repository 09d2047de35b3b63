"""Reads `splits.csv`, in which a user states the patient and the split of scans, and writes a draft of it."""

import csv
import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from dentaljax.errors import UserError, require
from dentaljax.io.keywords import CASE_WORDS, PATIENT_WORDS
from dentaljax.io.names import normalise_name, parse_patient_label, split_words
from dentaljax.system.cache import get_cache_directory
from dentaljax.system.files import read_text, write_files_atomically
from tfds_builders.split_names import find_split_words, parse_split

FILE_NAME = "splits.csv"
MAX_TITLE_ROW_COUNT = 100

_PATIENT = "|".join(sorted(PATIENT_WORDS - {"p", "sub"} | {"person", "individual", "pid", "patienten"}))
_SCAN = "scan|file|mesh|model|stl|path|sample|datei|fichier|archivo|文件名?"
_ID = "(?:id|identifier|no|nr|num|number|nummer|code|key)"
# Matched against a header's letters. Of several columns with one role, the earliest pattern is used.
HEADER_PATTERNS = (
    ("scan", "scan|scanid|file|filename"),
    ("scan", f"(?:relative|scan|mesh|stl)?(?:{_SCAN})s?(?:file)?(?:{_ID}|name|path)?"),
    ("patient", "patient|patientid|idpatient"),
    ("patient", f"{_ID}?(?:{_PATIENT})s?{_ID}?"),
    ("patient", f"(?:nameof|nom|nombre)?(?:{_PATIENT})s?(?:full)?name|(?:nameof|nomdu|nombredel)(?:{_PATIENT})"),
    ("patient", f"(?:{'|'.join(sorted(CASE_WORDS - {'id', 'sample'}))})s?(?:{_ID}|name)?"),
    ("split", "split"),
    ("split", "(?:data|dataset)?(?:split|set|subset|partition)s?(?:name|type)?(?:train[a-z]*)?|train[a-z]*split"),
)
# Columns that are neither a patient nor a split.
_ANNOTATION_HEADER = re.compile(
    r"note|comment|remark|description|review|bemerkung|kommentar|jaw|arch|kiefer|date|datum|time|visit|birth|dob"
    r"|\bage\b|alter|sex|gender|scanner|clinic|site|doctor|dentist|diagnosis|quality|status|teeth|faces|size|format"
)


@dataclass(frozen=True)
class Row:
    """Any cell may be blank. A row with no scan applies to all of a patient's scans."""

    location: str  # the file and line, for messages
    scan: str = ""
    patient: str = ""
    split: str = ""


@dataclass(frozen=True)
class SplitTable:
    rows: Sequence[Row] = ()
    ignored_columns: Sequence[str] = ()


def read_split_table(path: Path) -> SplitTable:
    text = read_text(path)
    tables = [_parse_lines(path, text, delimiter) for delimiter in ",;\t|"]
    # The header may be below a title, and the delimiter is the one that yields a header.
    for min_named_count in (2, 1):
        for lines in tables:
            for index, (_, header) in enumerate(lines[:MAX_TITLE_ROW_COUNT]):
                if len(_match_headers(header)) >= min_named_count and sum(map(bool, header)) >= 2:
                    return _read_rows(path, header, [line for line in lines[index + 1 :] if line[1] != header])
    first_row = max((lines[0][1] for lines in tables if lines), key=len, default=[])
    raise UserError(
        f"{path}: expected a header with two or more of the columns scan, patient and split; found {first_row!r:.200}"
    )


def write_draft_table(source: Path, rows: Iterable[tuple[str, str, str, str]]) -> Path:
    """Write `rows` of scan, patient, split and review note outside `source`, where no build reads them."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(("scan", "patient", "split", "review"))
    # A spreadsheet evaluates a cell that starts with one of these characters.
    writer.writerows(
        (f"./{scan}", patient.lstrip("=+-@"), split, f"check: {note}" if note else "")
        for scan, patient, split, note in rows
    )
    content = text.getvalue().encode("utf-8-sig", "surrogateescape")
    # An existing draft may have been edited, and is kept.
    path = get_cache_directory("drafts") / hashlib.sha256(bytes(source) + content).hexdigest()[:12] / "splits.draft.csv"
    if not path.exists():
        write_files_atomically({path: content})
    return path


def _parse_lines(path: Path, text: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """Return the line number and the cells of each row that is not blank."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        return [(reader.line_num, cells) for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise UserError(f"{path} line {reader.line_num}: {error}") from None


def _match_headers(header: Sequence[str]) -> dict[str, list[int]]:
    """Return the indices of the columns that best match each role by name."""
    letters = ["".join(filter(str.isalpha, normalise_name(cell))) for cell in header]
    unannotated = ["".join(filter(str.isalpha, normalise_name(re.sub(r"[(\[].*", "", cell)))) for cell in header]
    columns: dict[str, list[int]] = {}
    for role, pattern in HEADER_PATTERNS:
        indices = [
            index
            for index, cell in enumerate(header)
            if not re.search(r"\d", cell)  # patient1 is a value
            and (re.fullmatch(pattern, letters[index]) or re.fullmatch(pattern, unannotated[index]))
        ]
        if indices:
            columns.setdefault(role, indices)
    return columns


def _read_rows(path: Path, header: list[str], lines: Sequence[tuple[int, list[str]]]) -> SplitTable:
    require(lines, f"{path}: the table has no rows below its header")
    width = max(len(header), *(len(cells) for _, cells in lines))
    header = header + [""] * (width - len(header))
    values = [[cells[index] if index < len(cells) else "" for _, cells in lines] for index in range(width)]
    columns = _select_columns(path, header, values)
    rows = [
        _make_row(f"{path} line {number}", {role: values[column][index] for role, column in columns.items()})
        for index, (number, _) in enumerate(lines)
    ]
    ignored = [name for index, name in enumerate(header) if index not in columns.values() and any(values[index])]
    return SplitTable([row for row in rows if row], [name for name in ignored if name != "review"])


def _select_columns(path: Path, header: Sequence[str], values: Sequence[Sequence[str]]) -> dict[str, int]:
    """Return the column index of each role. Reject a column that could state a role that no other column has."""
    candidates = _match_headers(header)
    named = {index for indices in candidates.values() for index in indices}
    others = [index for index in range(len(header)) if index not in named and any(values[index])]
    if not any(any(values[index]) for index in candidates.get("split", ())) and (
        by_content := [index for index in others if _contains_splits(values[index])]
    ):
        candidates["split"] = by_content
    for role, (first, *rest) in candidates.items():
        if differing := [index for index in rest if values[index] != values[first]]:
            raise UserError(
                f"{path}: columns {header[first]!r} and {header[differing[0]]!r} both state the {role}: delete one"
            )
    columns = {role: indices[0] for role, indices in candidates.items()}

    missing = [role for role in ("scan", "patient", "split") if role not in columns]
    unused = [index for index in others if index not in columns.values()]
    for index in unused:
        name, cells = header[index], [cell for cell in values[index] if cell]
        words = [normalise_name(word) for word in split_words(name)]
        names_split = bool(find_split_words(name)[0] or {"split", "fold", "set"}.intersection(words))
        groups_rows = len(cells) > len(values[index]) / 2 and 1 < len(set(cells)) < len(cells)
        groups_rows &= not _ANNOTATION_HEADER.search(" ".join(words))
        if ("split" in missing and (names_split or groups_rows)) or ("patient" in missing and groups_rows):
            raise UserError(
                f"{path}: column {name or index + 1!r} (with values such as {cells[0]!r:.40}) is not recognised: "
                f"rename it to {' or '.join(missing)} if it states that, or else to notes"
            )
    require(
        len(columns) >= 2,
        f"{path}: expected a header with two or more of the columns scan, patient and split; found {header!r:.200}",
    )
    return columns


def _contains_splits(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    splits = {cell for cell in set(filled) if parse_split(cell)}
    return sum(cell in splits for cell in filled) > len(filled) / 2


def _make_row(location: str, cells: dict[str, str]) -> Row | None:
    if not any(cells.values()):
        return None
    stated = normalise_name(cells.get("split", ""))
    split = parse_split(stated)
    require(split or not stated, f"{location}: the split {stated!r} is not train, validation, test or unlabelled")
    scan = normalise_name(cells.get("scan", "")).replace("\\", "/").removeprefix("./")
    patient = re.sub(r"^(\d+)\.0$", r"\1", cells.get("patient", ""))  # pandas writes a column with blanks as floats
    return Row(location, scan, parse_patient_label(patient), split)
