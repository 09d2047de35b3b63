"""Inference of patients from generated directory trees."""

import random
import string
from collections import defaultdict
from pathlib import PurePath

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dentaljax.io.names import extract_patient_label, infer_jaw_from_path
from dentaljax.io.patients import infer_patient, infer_patients, normalise_patient_id
from tfds_builders.assignment import assign_splits

UNKNOWN_VISITS = ("ennen", "jälkeen", "seuranta")  # in no keyword list
UNKNOWN_JAWS = ("ylä", "ala")
SITES = ("north", "harbour", "uptown")


def generate_word(rng):
    return "".join(rng.choice("bcdfghklmnrstvz") + rng.choice("aeiou") for _ in range(3)).title()


def generate_people(style, count, rng):
    first_names, surnames = ([generate_word(rng) for _ in range(size)] for size in (40, 60))
    generators = {
        "prefixed": lambda: f"P{rng.randrange(1000):03d}",
        "case": lambda: f"case {rng.randrange(1, 200)}",
        "number": lambda: f"{rng.randrange(3000):04d}",
        "code": lambda: "01" + "".join(rng.choices(string.ascii_uppercase + string.digits, k=6)),
        "word": lambda: generate_word(rng),
        "name": lambda: f"{rng.choice(first_names)}_{rng.choice(surnames)}",
    }
    people = {}
    while len(people) < count:
        people[generators[style]()] = None
    return list(people)


def generate_tree(templates, style, count, seed=0, visit_counts=(2,), jaws=("upper", "lower")):
    """Return the person of each path. Each person's paths follow one of `templates`."""
    rng, tree = random.Random(seed), {}
    for index, person in enumerate(generate_people(style, count, rng)):
        template = rng.choice(templates)
        for visit in range(rng.choice(visit_counts)):
            values = {
                "person": person,
                "site": SITES[index % 3],
                "visit": ("pre", "post", "retention")[visit],
                "unknown": UNKNOWN_VISITS[visit],
                "n": visit + 1,
                "letter": "abc"[visit],
                "date": f"{2020 + visit}-{rng.randint(1, 12):02d}-{rng.randint(1, 28):02d}",
                "order": rng.randrange(10**6, 10**7),
                "batch": rng.randrange(30),
            }
            values["compact"] = values["date"].replace("-", "")
            tree |= {PurePath(template.format(jaw=jaw, Jaw=jaw.title(), **values) + ".stl"): person for jaw in jaws}
    return tree


def group_paths(ids):
    groups = defaultdict(set)
    for path, patient in ids.items():
        groups[patient].add(path)
    return set(map(frozenset, groups.values()))


STYLES = ("prefixed", "case", "number", "code", "word", "name")
# The keywords alone determine the patient, for any number of patients.
KEYWORD_LAYOUTS = (
    "{person}/{visit}/{jaw}",
    "{person}/T{n}/{jaw}",
    "{person}/Visit {n}/stl/{jaw}",
    "{person}/{date}/{Jaw}JawScan",
    "{person}/{compact}/{jaw}",
    "{person}/{person}_{visit}_{jaw}",
    "{visit}/{person}/{jaw}",
    "{date}/{person}_{jaw}",
    "{jaw}/{person}/{visit}",
    "clinic_{site}/{person}/{date}/{jaw}",
    "{person}_{date}_{jaw}",
    "{jaw}_{visit}_{person}",
    "{person} {visit}/{jaw}",
)
STRUCTURAL_LAYOUTS = (
    "{person}/{unknown}/{jaw}",
    "{person}/{n}/{jaw}",
    "{person}/{order}/{jaw}",
    "{person}/{unknown}_{jaw}",
    "{person}/{jaw}_{n}",
    "{unknown}/{person}/{jaw}",
    "{unknown}/{person}_{jaw}",
    "{site}/{person}/{date}/{jaw}",
    "{site}/{person}/{unknown}/{jaw}",
    "{person}_{unknown}_{jaw}",
    "{unknown}_{person}_{jaw}",
    "{person}_{n}_{jaw}",
    "{person}_{order}_{jaw}",
    "{person}_{jaw}_{unknown}",
    "{person}_{unknown}/{jaw}",
    "ortho_{jaw}_{person}",
)
SINGLE_VISIT_LAYOUTS = (
    "{person}_{jaw}",
    "{person}/{jaw}",
    "{jaw}/{person}",
    "{jaw}/{person}/{person}_{jaw}",
    "{person}/{Jaw}JawScan",
    "{site}/{person}/{jaw}",
    "{site}/{person}_{jaw}",
    "{site}_{person}_{jaw}",
    "study_{person}_{jaw}",
    "{person}_pre_{jaw}",
    "{person}_{jaw}_{date}",
)


def assert_inferred_exactly(tree):
    result = infer_patients(tree)
    assert not result.ambiguities
    assert group_paths(result.ids) == group_paths(tree)
    return result.ids


@pytest.mark.parametrize("template", KEYWORD_LAYOUTS)
def test_keywords_determine_the_patient(template):
    for style in STYLES:
        for count in (1, 2, 50):
            assert_inferred_exactly(generate_tree([template], style, count))


@pytest.mark.parametrize("template", STRUCTURAL_LAYOUTS)
def test_structure_determines_the_patient(template):
    for style in STYLES:
        assert_inferred_exactly(generate_tree([template], style, 50))


@pytest.mark.parametrize("jaws", [("OK", "UK"), ("max", "mand"), ("sup", "inf"), ("上颌", "下颌"), UNKNOWN_JAWS])
@pytest.mark.parametrize("template", ["{person}_{jaw}", "{person}/{jaw}", "{jaw}/{person}", "{jaw}-{person}_{visit}"])
def test_jaw_words_of_any_language_are_ignored(template, jaws):
    for style in STYLES:
        assert_inferred_exactly(generate_tree([template], style, 50, jaws=jaws))


@pytest.mark.parametrize("template", SINGLE_VISIT_LAYOUTS)
def test_ids_equal_the_path_labels_where_those_are_correct(template):
    for style in STYLES:
        ids = assert_inferred_exactly(generate_tree([template], style, 50, visit_counts=(1,)))
        assert ids == {path: extract_patient_label(path) for path in ids}


def test_letter_suffix_of_patient_number_is_ignored():
    for style in ("prefixed", "case", "number"):
        assert_inferred_exactly(generate_tree(["{person}{letter}_{jaw}"], style, 20, visit_counts=(1, 2, 3)))


def test_normalised_ids_match_across_trees():
    assert {normalise_patient_id(name) for name in ("p7_pre", "p7_2024_01_02", "p7")} == {"p7"}


def test_constant_field_is_ignored():
    for style in STYLES:
        assert_inferred_exactly(generate_tree(["{person}_{jaw}_trios"], style, 2))
        # A few alphabetic names in one directory have the same layout as one patient's visits.
        assert_inferred_exactly(generate_tree(["ortho/{person}/{jaw}"], style, 7 if style in ("word", "name") else 2))


@pytest.mark.parametrize("template", [template for template in STRUCTURAL_LAYOUTS if "{unknown}" in template])
def test_single_patient_with_unknown_visit_words_is_one_patient_or_ambiguous(template):
    for style in STYLES:
        for visit_count in (2, 3):
            tree = generate_tree([template], style, 1, visit_counts=(visit_count,))
            result = infer_patients(tree)
            assert len(set(result.ids.values())) == 1 or result.ambiguities.keys() == tree.keys(), tree


@pytest.mark.parametrize("other", [[], ["ann/upper.stl"], ["0412/upper.stl", "0413/upper.stl"]])
def test_unknown_visit_words_of_only_one_patient_stop_the_build(other):
    paths = [PurePath("bob/eka/upper.stl"), PurePath("bob/toka/upper.stl")]
    assert assign_splits([*paths, *map(PurePath, other)], []).ambiguities.keys() == set(paths)


def test_patients_are_inferred_at_mixed_depths():
    templates = ["{person}/{jaw}", "{person}/{visit}/{jaw}", "{person}_{jaw}", "extra/{person}/{date}/{jaw}"]
    for style in ("prefixed", "case", "number"):
        assert_inferred_exactly(generate_tree(templates, style, 50))


@settings(max_examples=250, derandomize=True, deadline=None, database=None)
@given(
    template=st.sampled_from(
        (
            *KEYWORD_LAYOUTS,
            *STRUCTURAL_LAYOUTS,
            "{order}_{person}_{jaw}",
            "{batch}/{person}/{jaw}",
        )
    ),
    second_template=st.sampled_from((None, *KEYWORD_LAYOUTS)),
    style=st.sampled_from(STYLES),
    count=st.sampled_from((2, 3, 5, 12, 40)),
    seed=st.integers(0, 1000),
    visit_counts=st.sampled_from([(2,), (3,), (2, 3)]),
    jaws=st.sampled_from([("upper", "lower"), ("OK", "UK"), ("U", "L"), UNKNOWN_JAWS]),
)
def test_no_layout_assigns_patient_to_two_splits(template, second_template, style, count, seed, visit_counts, jaws):
    tree = generate_tree([template, second_template or template], style, count, seed, visit_counts, jaws)
    result = assign_splits(list(tree), [])
    if not result.ambiguities:  # otherwise the build stops
        assert len({(tree[path], result.patients[path], result.splits[path]) for path in tree}) == count


@pytest.mark.parametrize(
    ("path", "patient", "jaw"),
    [
        ("/home/u/case001/UpperJaw.stl", "case001", "upper"),
        ("/home/u/P001/pre/lower.stl.gz", "p001", "lower"),
        ("/data/lower/0001.stl", "0001", "lower"),
        ("/data/Lower jaws/P7/scan.stl", "p7", "lower"),
        ("/data/upper and lower/P7.stl", "p7", ""),
        ("/home/u/Lower Saxony/scans/ann.stl", "ann", ""),
        ("/data/P001_UK.stl", "p001", "lower"),
        ("/data/张三上颌.stl", "张三", "upper"),
        ("upper.stl", "unnamed", "upper"),
    ],
)
def test_single_path_determines_patient_and_jaw(path, patient, jaw):
    assert (infer_patient(PurePath(path)), infer_jaw_from_path(PurePath(path))) == (patient, jaw)


def test_absolute_and_relative_paths_give_the_same_ids():
    for template in (*KEYWORD_LAYOUTS, *STRUCTURAL_LAYOUTS):
        tree = generate_tree([template], "word", 30)
        absolute = infer_patients(PurePath("/home/p1/run_0412/ortho cases") / path for path in tree)
        assert list(absolute.ids.values()) == list(infer_patients(tree).ids.values())
