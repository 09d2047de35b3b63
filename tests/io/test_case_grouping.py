from pathlib import Path

import pytest

from dentaljax.io.cases import group_cases
from dentaljax.io.input_paths import ScanInput


def group_names(names):
    cases = group_cases([ScanInput(Path("/data/Clinic", name), Path(name)) for name in names.split("|")])
    return {case.name.as_posix(): len(case.scans) if case.is_certain else "uncertain" for case in cases}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("p1_upper.stl|p1_lower.stl|p2_upper.stl", {"p1": 2, "p2": 1}),
        ("007_U.ply|007_L.ply|12U.ply|12L.ply", {"007": 2, "12": 2}),
        ("upper.stl|lower.stl", {"Clinic": 2}),
        ("Ann Lee/UpperJawScan.stl|Ann Lee/LowerJawScan.stl|Ann Lee/BiteScan.stl", {"Ann Lee": 2}),
        ("P7/P7_maxilla.obj|P7/P7_mandible.obj", {"P7": 2}),
        ("upper/A1/A1_upper.obj|lower/A1/A1_lower.obj", {"A1": 2}),
        ("upper/a.stl|upper/b.stl|lower/a.stl|lower/b.stl", {"a": 2, "b": 2}),
        ("p1_upper_pre.stl|p1_lower_pre.stl|p1_upper_post.stl|p1_lower_post.stl", {"p1_post": 2, "p1_pre": 2}),
        ("a/Müller Oberkiefer.stl|a/müller Unterkiefer.stl", {"a/Müller": 2}),
        ("p1_upper.stl|p1_lower.stl|p1_upper.ply|p1_lower.ply", {"p1-1": 2, "p1-2": 2}),
        ("p1_upper.stl|p2_upper.stl", {"p1": 1, "p2": 1}),
        ("case1/a.stl|case1/b.stl|case2/a.stl|case2/b.stl", {"case1": "uncertain", "case2": "uncertain"}),
        ("p1_upper_1201.stl|p1_lower_1203.stl", {"p1": "uncertain"}),
        ("p1_upper.stl|p2_lower.stl", {"Clinic": "uncertain"}),
    ],
)
def test_scans_are_grouped_by_patient_and_visit(names, expected):
    assert group_names(names) == expected
