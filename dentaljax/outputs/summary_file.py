"""Merges a run's rows into summary.csv, preserving other runs' rows and user edits."""

import csv
import io
import json
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from dentaljax.errors import UserError, require
from dentaljax.outputs.save import get_backup_path
from dentaljax.outputs.summary import COLUMNS, NOTE_SEPARATOR, SummaryRow
from dentaljax.reports.tables import format_csv
from dentaljax.system.files import SURROGATE_ESCAPES, read_text, write_files_atomically
from dentaljax.system.locks import lock_output_directory

FILE_NAME = "summary.csv"
# Stores each row's source hash and generated notes. Any other text in `notes` is a user edit.
STATE_FILE_NAME = ".summary.state"
ENCODING = "utf-8-sig"  # without a byte order mark, Excel decodes the file in the system code page
REQUIRED_COLUMNS = {"scan", "status", "labels"}


@dataclass(eq=False)
class _Row:
    cells: list[str]
    source_hash: str = ""
    generated_notes: str = ""


@dataclass
class _Table:
    title_rows: list[list[str]] = field(default_factory=list)
    header: list[str] = field(default_factory=lambda: list(COLUMNS))
    rows: list[_Row] = field(default_factory=list)

    def __post_init__(self) -> None:
        column_count = max([len(self.header), *(len(row.cells) for row in self.rows)])
        self.header += [""] * (column_count - len(self.header))
        self.header += [name for name in COLUMNS if name not in _normalise_header(self.header)]
        self.column_indices = {name: _normalise_header(self.header).index(name) for name in COLUMNS}
        for row in self.rows:
            row.cells += [""] * (len(self.header) - len(row.cells))

    def get_key(self, row: _Row) -> tuple[str, str]:
        """Return the row's `scan` and `labels`, without the leading apostrophe that some spreadsheets drop."""
        scan, labels = (row.cells[self.column_indices[name]].lstrip("'") for name in ("scan", "labels"))
        return scan, labels

    def encode(self) -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows([*self.title_rows, self.header, *(row.cells for row in self.rows)])
        return text.getvalue().encode(ENCODING)


def is_summary(path: Path) -> bool:
    return path.is_file() and _read_table(path) is not None


def check_summary_path(path: Path) -> None:
    require(
        not path.exists() or is_summary(path), f"{path} is not a summary file of `segment`: move it, or use --overwrite"
    )


def update_summary(path: Path, summary_rows: Sequence[SummaryRow]) -> None:
    """Insert or update `summary_rows` in the file at `path`. A file that is not a summary is moved to a backup."""
    state_path = path.with_name(STATE_FILE_NAME)
    with lock_output_directory(path.parent):
        table = _read_table(path) if path.exists() else _Table()
        backups = {} if table else {get_backup_path(path): path.read_bytes()}
        table = table or _Table()
        _load_state(table, state_path)
        _merge_rows(table, summary_rows)
        state = [[*table.get_key(row), row.source_hash, row.generated_notes] for row in table.rows if row.source_hash]
        write_files_atomically(backups | {path: table.encode(), state_path: json.dumps(state).encode()})


def _merge_rows(table: _Table, summary_rows: Sequence[SummaryRow]) -> None:
    """Match `summary_rows` to rows by label file, or else by scan name and source hash, which old rows may lack."""
    by_labels = {table.get_key(row)[1]: row for row in table.rows}
    by_source = {(table.get_key(row)[0], row.source_hash): row for row in table.rows}
    updated_rows = set[_Row]()
    formatted_rows = csv.DictReader(io.StringIO(format_csv([summary_row.to_dict() for summary_row in summary_rows])))
    for summary_row, cells in zip(summary_rows, formatted_rows, strict=True):
        scan, labels = cells["scan"].lstrip("'"), cells["labels"].lstrip("'")
        candidates = [by_labels.get(labels) if labels else None, by_source.get((scan, summary_row.source_hash))]
        if (row_without_source := by_source.get((scan, ""))) and not (labels and table.get_key(row_without_source)[1]):
            candidates.append(row_without_source)
        row = next((row for row in candidates if row and row not in updated_rows), None)
        if not row:
            table.rows.append(row := _Row([""] * len(table.header)))
        notes = _merge_notes(row.cells[table.column_indices["notes"]], row.generated_notes, cells["notes"])
        for name, text in (cells | {"notes": notes}).items():
            row.cells[table.column_indices[name]] = text
        row.source_hash, row.generated_notes = summary_row.source_hash, cells["notes"]
        updated_rows.add(row)


def _merge_notes(cell: str, previous_notes: str, new_notes: str) -> str:
    """Return `new_notes`, followed by the text in `cell` that is not from `previous_notes`."""
    if previous_notes == new_notes and new_notes in cell:
        return cell
    generated_parts = {*previous_notes.split(NOTE_SEPARATOR), *new_notes.split(NOTE_SEPARATOR)}
    remainder = cell.replace(previous_notes, "", 1).strip("; ")
    user_notes = [part for part in remainder.split(NOTE_SEPARATOR) if part not in generated_parts]
    return NOTE_SEPARATOR.join(filter(None, (new_notes, *user_notes)))


def _load_state(table: _Table, path: Path) -> None:
    """Set the state fields of `table.rows`. If `path` is unreadable, every note is preserved as a user edit."""
    records = defaultdict[tuple[str, str], deque[tuple[str, str]]](deque)
    try:
        for scan, labels, source_hash, notes in json.loads(path.read_bytes()):
            records[scan, labels].append((str(source_hash), str(notes)))
    except (OSError, ValueError, TypeError):
        return
    for row in table.rows:
        if matching_records := records[table.get_key(row)]:
            row.source_hash, row.generated_notes = matching_records.popleft()


def _read_table(path: Path) -> _Table | None:
    """Read a summary, possibly re-saved by a spreadsheet. Return None if the file has no summary header."""
    try:
        text = read_text(path)
    except UserError:
        return None
    # Excel's plain CSV is in the system's code page.
    text = SURROGATE_ESCAPES.sub(
        lambda match: match[0].encode(errors="surrogateescape").decode("cp1252", "backslashreplace"), text
    )
    if not text.strip():
        return _Table()
    for delimiter in ";\t,":
        try:
            rows = [row for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter) if row]
            if rows and len(rows[0]) > 1 and rows[0][0] == ",".join(COLUMNS):
                # A spreadsheet that expects semicolons puts each comma-separated line into its first column.
                split_rows = [(next(csv.reader([first])), rest) for first, *rest in rows]
                rows = [[*cells, *[""] * (len(COLUMNS) - len(cells)), *rest] for cells, rest in split_rows]
        except csv.Error:
            continue
        for index, row in enumerate(rows):
            if REQUIRED_COLUMNS.issubset(_normalise_header(row)):
                title_rows = [title for title in rows[:index] if not title[0].startswith("sep=")]
                return _Table(title_rows, row, [_Row(cells) for cells in rows[index + 1 :]])
    return None


def _normalise_header(header: Sequence[str]) -> list[str]:
    return [name.strip().lower() for name in header]
