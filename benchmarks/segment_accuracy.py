"""Measures the accuracy of `dentaljax segment` on STL files with uninformative names, each in a random pose.

python benchmarks/segment_accuracy.py --iosseg 3D-IOSSeg --split test [--other DIR] [--model WORKDIR] [--json FILE]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
from scipy.spatial.transform import Rotation

from dentaljax import load, read_scan
from dentaljax.datasets.splits import open_splits
from dentaljax.evaluation.metrics import (
    compute_class_iou,
    compute_confusion_matrix,
    compute_summary_metrics,
    find_present_teeth,
)
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import reverse_winding
from dentaljax.geometry.welding import weld_mesh
from dentaljax.io.write import encode_stl
from dentaljax.scans.braces import add_braces
from dentaljax.scans.variants.base import add_base
from dentaljax.scans.variants.cropping import crop_to_teeth, trim_gingiva
from dentaljax.scans.variants.dentition import extract_teeth
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.remesh import resize_labelled_mesh, subdivide_faces
from dentaljax.teeth import CLASS_NAMES, FDI_BY_UNIVERSAL, Jaw, convert_fdi_to_classes
from tfds_builders import iosseg

VariantFunction = Callable[[LabelledMesh, np.random.Generator], LabelledMesh]


def sample_two_teeth(jaw: LabelledMesh, rng: np.random.Generator) -> list[int]:
    return rng.choice(jaw.teeth, 2, replace=False).tolist()


def sample_five_adjacent_teeth(jaw: LabelledMesh, rng: np.random.Generator) -> list[int]:
    return jaw.teeth[rng.integers(len(jaw.teeth) - 4) :][:5]


POSE_VARIANTS: dict[str, VariantFunction] = {
    "unmodified": lambda jaw, rng: jaw,
    "another pose": lambda jaw, rng: jaw,
}
VARIANTS: dict[str, VariantFunction] = POSE_VARIANTS | {
    "reversed winding": lambda jaw, rng: LabelledMesh(reverse_winding(jaw.mesh), jaw.classes),
    "15 mm base": lambda jaw, rng: add_base(jaw, 15, rng),
    "2 mm of gingiva": lambda jaw, rng: trim_gingiva(jaw, 2),
    "two teeth extracted": lambda jaw, rng: extract_teeth(jaw, sample_two_teeth(jaw, rng), rng),
    "two teeth deleted": lambda jaw, rng: jaw.select_faces(~np.isin(jaw.classes, sample_two_teeth(jaw, rng))),
    "five teeth only": lambda jaw, rng: crop_to_teeth(jaw, sample_five_adjacent_teeth(jaw, rng), rng),
    "braces": lambda jaw, rng: LabelledMesh(*add_braces(jaw.mesh, jaw.classes, rng)[:2]),
    "half the faces": lambda jaw, rng: resize_labelled_mesh(jaw, len(jaw.classes) // 2),
    "16x faces": lambda jaw, rng: subdivide_faces(subdivide_faces(jaw)),
    "16x faces, rounded": lambda jaw, rng: subdivide_faces(subdivide_faces(jaw, 1), 1),
    "16x faces, rounded, another pose": lambda jaw, rng: subdivide_faces(subdivide_faces(jaw, 1), 1),
}


@dataclass(frozen=True)
class Case:
    name: str
    jaw: Jaw
    scan: LabelledMesh


@dataclass(frozen=True)
class Result:
    classes: np.ndarray
    confusion: np.ndarray
    is_jaw_correct: bool
    needs_review: bool


def weld_labelled_mesh(mesh: Mesh, fdi: np.ndarray, jaw: Jaw) -> LabelledMesh:
    mesh, kept_indices = weld_mesh(mesh)
    return LabelledMesh(mesh, convert_fdi_to_classes(fdi[kept_indices], jaw))


def load_iosseg_cases(source: Path, split: str, model: str | None) -> Iterator[Case]:
    """Yield the jaws of `split`. The validation jaws are those that the training run of `model` held out."""
    data = replace(load(model).info.config.data, name="iosseg", dir=str(source), built="", extra_synthetic=0)
    scan_ids = {item.entry.scan_id for item in getattr(open_splits(data), split)}
    for item in iosseg.plan(source).items:
        if item.scan_id in scan_ids:
            scan = item.load()
            assert scan.pose is not None and scan.fdi is not None
            jaw = cast(Jaw, scan.jaw)
            yield Case(
                item.scan_id,
                jaw,
                weld_labelled_mesh(scan.mesh.apply_transform(scan.pose.astype(np.float32)), scan.fdi, jaw),
            )


def load_other_cases(source: Path) -> Iterator[Case]:
    """Yield the eight jaws of MeshS and the one of Mesh Labeler, all upper."""
    tables = {"MaterialIds": (0, *range(21, 28), *range(11, 18)), "Label": FDI_BY_UNIVERSAL}
    for path in sorted(source.rglob("*.vtp")):
        scan = read_scan(path)
        array_name = next(name for name in tables if name in scan.cell_arrays)
        fdi = np.array(tables[array_name])[scan.cell_arrays[array_name].astype(int).ravel()]
        yield Case(path.stem, "upper", weld_labelled_mesh(scan, fdi, "upper"))


def segment_cases(cases: list[Case], make_variant: VariantFunction, seed: int, model: str | None) -> list[Result]:
    rng, true_classes = np.random.default_rng(seed), []
    with tempfile.TemporaryDirectory() as directory:
        for index, case in enumerate(cases):
            mesh, classes = make_variant(case.scan, rng)
            vertices = Rotation.random(rng=rng).apply(np.array(mesh.vertices, float)) + rng.uniform(-200, 200, 3)
            Path(directory, f"{index}.stl").write_bytes(encode_stl(Mesh(vertices, mesh.faces), ""))
            true_classes.append(classes)
        command = [sys.executable, "-m", "dentaljax", "segment", directory, "--out", directory]
        subprocess.run(command + (["--model", model] if model else []), check=True, stdout=subprocess.DEVNULL)
        predictions = (json.loads(Path(directory, f"{index}.json").read_bytes()) for index in range(len(cases)))
        return [score_prediction(*each) for each in zip(cases, true_classes, predictions, strict=True)]


def score_prediction(case: Case, true_classes: np.ndarray, prediction: dict) -> Result:
    """Score the label file `prediction`. A wrong jaw makes every FDI number wrong, so it scores as all gingiva."""
    is_jaw_correct = prediction["jaw"] == case.jaw
    classes = convert_fdi_to_classes(np.array(prediction["face_labels"]) * is_jaw_correct, case.jaw)
    return Result(
        classes,
        compute_confusion_matrix(true_classes, classes, len(CLASS_NAMES)),
        is_jaw_correct,
        prediction["status"] != "ok",
    )


def find_correct_teeth(results: list[Result]) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks by scan and class: the tooth is present, and it is predicted with an IoU above 50%."""
    confusions = np.stack([result.confusion for result in results])
    return find_present_teeth(confusions), find_present_teeth(confusions) & (compute_class_iou(confusions) > 50)


def evaluate_variants(cases: list[Case], variants: dict[str, VariantFunction], model: str | None) -> dict[str, dict]:
    rows = {}
    baseline: list[Result] = []
    previous = baseline
    for name, make_variant in variants.items():
        results = segment_cases(cases, make_variant, list(VARIANTS).index(name), model)
        baseline = baseline or results
        (present, correct), (_, baseline_correct) = find_correct_teeth(results), find_correct_teeth(baseline)
        scores = compute_summary_metrics(np.stack([result.confusion for result in results]))
        row = {key: scores[key] for key in ("accuracy", "tooth_iou", "all_teeth_right")} | {
            "numbers_kept": 100 * correct[present & baseline_correct].mean(),
            "jaw_found": 100 * np.mean([result.is_jaw_correct for result in results]),
            "for_review": 100 * np.mean([result.needs_review for result in results]),
        }
        if name.endswith("another pose"):
            agreements = [100 * np.mean(a.classes == b.classes) for a, b in zip(previous, results, strict=True)]
            row |= {"same_faces": np.mean(agreements), "same_faces_worst": min(agreements)}
        print(f"{name:34}" + "  ".join(f"{key} {value:5.1f}" for key, value in row.items()), flush=True)
        per_scan = {
            case.name: compute_summary_metrics(result.confusion[None]) | {"for_review": result.needs_review}
            for case, result in zip(cases, results, strict=True)
        }
        rows[name], previous = row | {"per_scan": per_scan}, results
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--iosseg", type=Path, metavar="DIR")
    parser.add_argument("--split", choices=("validation", "test"), default="validation")
    parser.add_argument("--other", type=Path, metavar="DIR", help="the VTP files of MeshS and Mesh Labeler")
    parser.add_argument("--model", metavar="WORKDIR")
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=VARIANTS, metavar="VARIANT")
    parser.add_argument("--json", type=Path, metavar="FILE")
    arguments, tables = parser.parse_args(), {}
    if arguments.iosseg:
        cases = list(load_iosseg_cases(arguments.iosseg.resolve(), arguments.split, arguments.model))
        if not cases:
            parser.error(f"--split={arguments.split} has 0 jaws for this model; expected at least 1")
        print(f"3D-IOSSeg {arguments.split}, {len(cases)} jaws")
        selected = {
            name: make_variant for name, make_variant in VARIANTS.items() if name in ("unmodified", *arguments.only)
        }
        tables[arguments.split] = evaluate_variants(cases, selected, arguments.model)
    if arguments.other:
        cases = list(load_other_cases(arguments.other))
        print(f"other sources, {len(cases)} jaws")
        tables["other"] = evaluate_variants(cases, POSE_VARIANTS, arguments.model)
    if arguments.json:
        arguments.json.write_text(json.dumps(tables, indent=2))


if __name__ == "__main__":
    main()
