"""Other visits of held-out patients are excluded from `data.unlabelled_dir`."""

import pytest
from scan_files import write_arch_scan, write_file

from dentaljax.config import Data
from dentaljax.datasets.splits import open_splits


@pytest.fixture(scope="module")
def labelled_source(tmp_path_factory):
    source = tmp_path_factory.mktemp("labelled")
    for seed, name in enumerate(["P001_pre_upper", "P002_pre_upper", "P003_pre_upper"]):
        write_arch_scan(source / f"{name}.obj", seed)
    rows = "scan,patient,split\nP001_pre_upper,Ann Lee,test\nP002_pre_upper,,test\nP003_pre_upper,,train\n"
    write_file(source / "splits.csv", rows.encode())
    return source


@pytest.mark.parametrize(
    ("name", "table"),
    [
        ("P002_post_upper", ""),
        ("P-002_ennen_upper", ""),
        ("P001_post_upper", ""),
        ("Lee_Ann_upper", ""),
        ("export_upper", "scan,patient\nexport_upper,Ann Lee\n"),
    ],
)
def test_other_visit_of_test_patient_is_excluded(labelled_source, tmp_path, name, table):
    write_arch_scan(tmp_path / f"{name}.obj", 10, jaw="")
    write_arch_scan(tmp_path / "P003_post_upper.obj", 11, jaw="")
    if table:
        write_file(tmp_path / "splits.csv", table.encode())
    splits = open_splits(Data("scan_folder", str(labelled_source), unlabelled_dir=str(tmp_path), validation=0))
    assert len(splits.test) == 2
    assert [scan.entry.scan_id for scan in splits.unlabelled] == ["P003_post_upper"]
