import csv
import re
import zipfile
from pathlib import Path, PurePath

import pytest
from scan_files import write_file

from dentaljax.errors import UserError
from dentaljax.io.names import extract_patient_label, infer_jaw_from_path
from tfds_builders import scan_folder
from tfds_builders.assignment import assign_splits
from tfds_builders.split_table import read_split_table

SCANS = [PurePath(name) for name in ("a/Zoë_upper.stl", "a/Zoë_lower.stl", "bo_upper.obj")]


def assign_from_table(tmp_path, table, encoding="utf-8"):
    return assign_splits(SCANS, read_split_table(write_file(tmp_path / "splits.csv", table.encode(encoding))).rows)


@pytest.mark.parametrize(
    ("path", "patient", "jaw"),
    [
        ("01F4JV8X_upper.obj", "01f4jv8x", "upper"),
        ("train/007_L.ply", "007", "lower"),
        ("12U.stl", "12", "upper"),
        ("Ann Lee - Maxillary 2024.stl", "ann_lee", "upper"),
        ("Ann L Lee upper.stl", "ann_l_lee", "upper"),
        ("case 12/LowerJawScan.stl", "case_12", "lower"),
        ("case 12/scans/lowerjaw.stl", "case_12", "lower"),
        ("upper/p3.stl", "p3", "upper"),
        ("test/upper_31.stl", "31", "upper"),
        ("flower.stl", "flower", ""),
        ("Zoe\u0308_upper.stl", "zoë", "upper"),
    ],
)
def test_path_determines_patient_and_jaw(path, patient, jaw):
    assert (extract_patient_label(PurePath(path)), infer_jaw_from_path(PurePath(path))) == (patient, jaw)


def test_hashed_split_is_per_patient_and_independent_of_other_scans():
    scans = [PurePath(f"p{patient}_{jaw}.stl") for patient in range(200) for jaw in ("upper", "lower")]
    splits = list(assign_splits(scans, []).splits.values())
    assert splits[::2] == splits[1::2]
    assert 0.12 < splits.count("test") / len(splits) < 0.28
    assert list(assign_splits(scans[100:150], []).splits.values()) == splits[100:150]


@pytest.mark.parametrize(
    "table",
    [
        "scan,patient,split\nZoë_upper,zoë,validation\nbo_upper.obj,bo,test\n",
        'Für Zoë;;\r\n;;\r\n"File name";Notes;Split\r\na\\Zoë_upper.stl;"a, b"; Val \r\n;;\r\nbo_upper;;TEST',
        "Patient ID\tsplit\nZOË\tvalid\nbo\ttesting\n",
        "sep=;\rpatient;split\rzoë;val\rbo;test\r",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252", "mac-roman"])
def test_spreadsheet_dialects_and_encodings_give_equal_assignments(tmp_path, table, encoding):
    result = assign_from_table(tmp_path, table, encoding)
    assert list(result.splits.values()) == ["validation", "validation", "test"]
    assert list(result.patients.values()) == ["zoë", "zoë", "bo"] and not result.problems


def test_misencoded_names_match_only_a_unique_candidate(tmp_path):
    def assign_scans(table, *scans):
        rows = read_split_table(write_file(tmp_path / "splits.csv", table.encode("cp1252"))).rows
        return assign_splits([*map(PurePath, scans)], rows)

    assignment = assign_scans("patient,split\nWeiß,val\n7,val", "Weiß_U.stl", "007_U.stl")
    assert list(assignment.splits.values()) == ["validation"] * 2 and not assignment.problems
    (problem,) = assign_scans("patient,split\nMüller,val", "Müller_U.stl", "Möller_U.stl").problems
    assert "line 2" in problem and "CSV UTF-8" in problem
    assert len(set(assign_scans("scan,patient\na,Müller\nb,Möller", "a.stl", "b.stl").patients.values())) == 2


def test_patient_name_matching_ignores_separators(tmp_path):
    rows = read_split_table(write_file(tmp_path / "splits.csv", "patient,split\nAnn\xa0Lee,validation".encode())).rows
    assert list(assign_splits([PurePath("ann-lee_upper.stl")], rows).splits.values()) == ["validation"]


def test_unlisted_scan_inherits_patient_and_split_from_listed_scan(tmp_path):
    result = assign_from_table(tmp_path, "scan,patient,split\nZoë_upper,P1,validation\n")
    assert (result.patients[SCANS[1]], result.splits[SCANS[1]]) == ("p1", "validation")
    assert result.notes[0].endswith(": 1")


def test_unmatched_and_conflicting_rows_are_reported(tmp_path):
    result = assign_from_table(tmp_path, "scan,patient,split\ncy,,test\nbo_upper,,test\nbo_upper,,train\n,di,test\n")
    assert [problem.split("splits.csv ")[1][:6] for problem in result.problems] == ["line 2", "line 4", "line 5"]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (b"bo,test\n", "header"),
        (b"scan,split\n,\n", "no rows"),
        (b"scan,split\nbo,tset\n", "line 2.*tset"),
        (b"\xff\xfes\0c", "truncated"),
        (b"scan,patient,fold\na,1,0\nb,2,1\n", "column 'fold'"),
        (b"scan,patient,is_test\na,1,yes\nb,2,no\n", "column 'is_test'"),
        (b"scan,patient,Gruppe\na,1,A\nb,2,B\nc,3,A\n", "column 'Gruppe'"),
        (b"scan,split,Kunde\na,test,x\nb,test,x\nc,train,y\n", "column 'Kunde'.*rename it to patient"),
        (b"scan,patient,set\na,1,A\n", "line 2: the split 'a'"),
        (b"scan,set,subset\na,train,test\n", "'set' and 'subset' both state the split"),
        (b"train,test\na,b\n", "header.*'train', 'test'"),
    ],
)
def test_invalid_tables_are_rejected(tmp_path, table, message):
    with pytest.raises(UserError, match=message):
        read_split_table(write_file(tmp_path / "splits.csv", table))


@pytest.mark.parametrize(
    "header",
    [
        "scan,Patient name,set",
        "File path,Patient no.,subset",
        "mesh,subject,splits",
        "Scan file,Subject ID,Data split",
        "filename,participant_id,Split (train/test)",
        "Dateiname,Patientennummer,Verwendung",
        "stl_file,Case #,train/test",
        "Scan name,MRN,",
    ],
)
def test_columns_are_recognised_by_header_or_content(tmp_path, header):
    result = assign_from_table(
        tmp_path, f"{header},Patient age\nZoë_upper,A,Validation set,9\nbo_upper,B,test_data,9\n"
    )
    assert list(result.splits.values()) == ["validation", "validation", "test"]
    assert list(result.patients.values()) == ["a", "a", "b"]


def plan_files(source, *names):
    for name in names:
        write_file(source / name, b"")
    return scan_folder.plan(source, use_labels=True)


def test_ignored_columns_are_listed_in_notes(tmp_path):
    write_file(tmp_path / "splits.csv", b"Patient name,Patient ID,split,old split\nAnn,7.0,test,train\n")
    plan = plan_files(tmp_path, "7_upper.stl")
    assert plan.items[0].split == "test"
    assert plan.notes == ["ignored columns of splits.csv: Patient name, old split"]


@pytest.mark.parametrize(
    "template",
    ["{}_set/", "{}ing data/", "upper/{}/", "data/{}/", "{}set/", "train_test_split/{}/", "a/b/02_{}/scans/", "{}_"],
)
def test_split_is_read_from_path(template):
    expected = {
        PurePath(f"{template.format(split)}{split[1]}{number}.stl"): split
        for split in ("train", "test")
        for number in range(100, 120)
    }
    result = assign_splits(list(expected), [])
    assert result.splits == expected and not result.ambiguities


@pytest.mark.parametrize(
    "directory", ["trainval", "eval", "train_val", "test_berlin", "train/test", "not for training"]
)
def test_unclear_split_directory_is_rejected_by_name(tmp_path, directory):
    with pytest.raises(UserError, match=f"directory '{directory}'"):
        plan_files(tmp_path, f"{directory}/p1_upper.stl", "p2_upper.stl")
    write_file(tmp_path / "splits.csv", b"patient,split\np1,validation")
    assert {entry.patient_id: entry.split for entry in plan_files(tmp_path).items}["p1"] == "validation"


def test_names_that_resemble_splits_are_hashed():
    scans = [PurePath(name) for name in ("Val Smith/upper.stl", "Dev/upper.stl", "Testa/upper.stl", "test.stl")]
    result = assign_splits(scans, [])
    assert result.hashed == set(scans) and not result.ambiguities


@pytest.mark.parametrize("name", ["split.csv", "lists/test.txt", "data/splits.csv", "splits.xlsx"])
def test_hash_does_not_replace_an_unread_split_list(tmp_path, name):
    zipfile.ZipFile(write_file(tmp_path / name, b""), "w").close()
    with pytest.raises(UserError, match=f"{name} may state a split"):
        plan_files(tmp_path, "p1_upper.stl")


def test_ambiguous_layout_writes_draft_outside_source(tmp_path):
    names = [f"{outer}/{inner}/upper.stl" for outer in ("=ann", "bob") for inner in ("eka", "toka")]
    with pytest.raises(UserError, match=r"4 scans.*'eka' and 'toka' after 'ann' may be two patients") as raised:
        plan_files(tmp_path / "scans", *names)
    draft = Path(re.search(r"the draft (.*) and save", str(raised.value))[1])
    assert sum(path.is_file() for path in (tmp_path / "scans").rglob("*")) == len(names)
    rows = list(csv.reader(draft.read_text("utf-8-sig").splitlines()))
    assert not [cell for row in rows for cell in row if cell.startswith("=")]

    edited = draft.read_bytes().replace(b",bob,,", b",robert,validation,")
    draft.write_bytes(edited)
    with pytest.raises(UserError, match="ambiguous"):
        plan_files(tmp_path / "scans")
    assert draft.read_bytes() == edited
    write_file(tmp_path / "scans/splits.csv", edited)
    plan = plan_files(tmp_path / "scans")
    assert [entry.patient_id for entry in plan.items] == ["ann", "ann", "robert", "robert"]
    assert plan.items[-1].split == "validation" and not plan.problems


@pytest.mark.parametrize(("listed", "expected"), [("ann bob", "ann ann bob bob"), ("eka toka", "eka toka eka toka")])
def test_patient_rows_resolve_an_ambiguous_layout(tmp_path, listed, expected):
    write_file(tmp_path / "splits.csv", "patient,split\n{},train\n{},test".format(*listed.split()).encode())
    plan = plan_files(
        tmp_path, *(f"{outer}/{inner}/upper.stl" for outer in ("ann", "bob") for inner in ("eka", "toka"))
    )
    assert [entry.patient_id for entry in plan.items] == expected.split() and not plan.problems
