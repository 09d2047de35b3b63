"""summary.csv across runs, spreadsheets and simultaneous commands."""

import csv
import io
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from segment_command import hash_scan_file, read_scan_hashes, stub_network, write_scan
from segmentations import segment_ridge

from dentaljax.inference.batch import segment_files
from dentaljax.io.input_paths import find_inputs
from dentaljax.outputs.paths import OutputPathAllocator
from dentaljax.outputs.summary import COLUMNS, SummaryRow
from dentaljax.outputs.summary_file import STATE_FILE_NAME, update_summary

__all__ = ["stub_network"]

PATH = Path("summary.csv")


def make_summary_row(name, notes="", source="1", status="ok"):
    return SummaryRow(f"{name}.stl", status, labels=f"{name}.json" * (status == "ok"), notes=notes, source_hash=source)


def read_rows():
    with PATH.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def write_rows(rows, delimiter=",", encoding="utf-8"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    PATH.write_bytes(text.getvalue().encode(encoding))


@pytest.mark.parametrize(("delimiter", "encoding"), [(",", "utf-8"), (";", "cp1252"), ("\t", "utf-16")])
def test_user_notes_columns_and_rows_are_preserved_after_spreadsheet_export(delimiter, encoding):
    update_summary(
        PATH, [make_summary_row("Müller", "uncertain: 15; too few"), make_summary_row("@b"), make_summary_row("c")]
    )
    header, first, second, third = read_rows()
    first[-1] += "; geprüft,\nzweimal"
    second = [cell.lstrip("'") for cell in second[:-1]] + ["rescan"]
    rows = [["by", *header], ["", *third, "no header"], ["=A1", *second], ["Zoë", *first], ["total"]]
    write_rows([["Week 3"], *rows], delimiter, encoding)
    for _ in range(2):
        update_summary(
            PATH, [make_summary_row("Müller", "uncertain: 14"), make_summary_row("@b"), make_summary_row("d")]
        )
        assert [[cell for cell in row if cell] for row in read_rows()] == [
            ["Week 3"],
            ["by", *COLUMNS],
            ["c.stl", "ok", "c.json", "no header"],
            ["=A1", "'@b.stl", "ok", "'@b.json", "rescan"],
            ["Zoë", "Müller.stl", "ok", "Müller.json", "uncertain: 14; geprüft,\nzweimal"],
            ["total"],
            ["d.stl", "ok", "d.json"],
        ]


def test_note_beside_unsplit_line_is_preserved():
    update_summary(PATH, [make_summary_row("a")])
    header, row = PATH.read_text("utf-8-sig").splitlines()
    write_rows([[header, "comment"], [row, "fine, thanks"]], ";")
    update_summary(PATH, [make_summary_row("a")])
    assert read_rows() == [[*COLUMNS, "comment"], ["a.stl", "ok", "", "", "", "a.json", "", "fine, thanks"]]


def test_notes_are_preserved_once_without_state_file():
    update_summary(PATH, [make_summary_row("a", "uncertain: 15; typed")])
    Path(STATE_FILE_NAME).unlink()
    update_summary(PATH, [make_summary_row("a", "uncertain: 15")])
    assert [row[-1] for row in read_rows()] == ["notes", "uncertain: 15; typed"]


def test_failed_scans_with_same_name_have_separate_rows():
    for source in "12":
        update_summary(PATH, [make_summary_row("a", f"cause {source}", source, "failed")])
    update_summary(PATH, [make_summary_row("a", source="2")])
    assert [(row[1], row[-1]) for row in read_rows()[1:]] == [("failed", "cause 1"), ("ok", "")]


def test_concurrent_runs_preserve_all_results_and_rows(monkeypatch):
    paths, barrier = [write_scan(f"{seed}/upper.stl", seed) for seed in range(3)], threading.Barrier(3)

    def choose_path_and_wait(*arguments, choose=OutputPathAllocator.choose_path):
        path = choose(*arguments)
        with suppress(threading.BrokenBarrierError):  # without a lock, all three have now chosen the same name
            barrier.wait(timeout=0.3)
        return path

    def run_command(path):
        update_summary(PATH, list(segment_files(find_inputs([path.parent]), segment_ridge, Path("out"))))

    monkeypatch.setattr(OutputPathAllocator, "choose_path", choose_path_and_wait)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(run_command, paths))
    assert sorted(read_scan_hashes().values()) == sorted(map(hash_scan_file, paths))
    assert sorted(row[5] for row in read_rows()[1:]) == sorted(path.name for path in Path("out").iterdir())
