"""Measures the accuracy, repeatability and speed of `dentaljax analyse`.

python benchmarks/analysis_accuracy.py --pairs DIR --iosseg 3D-IOSSeg [--only landmarks,solids]

--pairs holds `<case>_<jaw>.ply` and its label file, and for some cases `<case>_<jaw>.landmarks.csv` with the columns
fdi, kind (mesial, distal or cusp), x, y and z.
"""

import argparse
import csv
import resource
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from analysis_cases import (
    compute_surface_distances,
    is_closed_solid,
    make_segmentation,
    make_synthetic_case,
    make_translation,
    measure_overlap_depths,
    rotate_tooth,
    sample_pose,
    transform_segmentation,
)
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

import dentaljax
from dentaljax.analysis.case import CaseAnalysis, analyse_segmentations, assign_jaws
from dentaljax.analysis.solids import build_solids
from dentaljax.geometry.mesh import Mesh
from dentaljax.io.write import encode_stl
from dentaljax.outputs.analysis_files import save_case
from dentaljax.outputs.corrections import read_result
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.scans.variants.remesh import subdivide_faces
from dentaljax.segmentation.result import Segmentation
from tfds_builders import iosseg

type Pair = tuple[Segmentation, Segmentation]

JAWS = ("upper", "lower")
SYNTHETIC_SEEDS = range(10)
SHIFTS_MM = ((1, 0, 0), (0, 1, 0), (0, -1.5, 0), (0, 0, 1), (0.5, 0.8, 0.5))  # right, posterior, inferior
ROTATIONS_DEGREES = (-30, 10, 45)


def print_errors(title: str, errors: Sequence[float], unit: str = "mm") -> None:
    median, high, maximum = np.percentile(np.abs(errors), (50, 95, 100))
    print(f"  {title}: median {median:.2f}, 95% {high:.2f}, maximum {maximum:.2f} {unit} (n = {len(errors)})")


@cache
def load_pairs(directory: Path) -> dict[str, Pair]:
    def load_jaw(name: str, jaw: str) -> Segmentation:
        path = directory / f"{name}_{jaw}.ply"
        return read_result(path.with_suffix(".json"), dentaljax.read_scan(path))[0]

    names = sorted(path.stem.removesuffix("_upper") for path in directory.glob("*_upper.ply"))
    return {name: (load_jaw(name, "upper"), load_jaw(name, "lower")) for name in names}


@cache
def load_iosseg_pairs(directory: Path) -> dict[str, Pair]:
    """Return the training pairs. A half turn about x puts most upper jaws in occlusion."""
    jaws = {}
    for entry in iosseg.plan(directory, corrected=True).items:
        if entry.split == "train" and (scan := entry.load()).fdi is not None:
            signs = np.float32([1, -1, -1] if scan.jaw == "upper" else [1, 1, 1])
            jaws[entry.scan_id] = make_segmentation(Mesh(scan.mesh.vertices * signs, scan.mesh.faces), scan.fdi)
    return {name[:-2]: (jaws[name], jaws[f"{name[:-2]}_L"]) for name in sorted(jaws) if name.endswith("U")}


def subdivide_jaw(result: Segmentation, roundness: float = 0) -> Segmentation:
    subdivided = subdivide_faces(LabelledMesh(result.scan, result.face_labels), roundness)
    return make_segmentation(subdivided.mesh, subdivided.classes)


def analyse_pair(pair: Sequence[Segmentation], label_source: str) -> CaseAnalysis:
    upper, lower = (jaw.scan if label_source == "predicted labels" else jaw for jaw in pair)
    return dentaljax.analyse(upper, lower)


def measure_landmarks(arguments: argparse.Namespace) -> None:
    for source in ("the data's labels", "predicted labels"):
        errors = defaultdict[str, list](list)
        for name, pair in load_pairs(arguments.pairs).items():
            references = defaultdict(list)
            for path in arguments.pairs.glob(f"{name}_*.landmarks.csv"):
                for row in csv.DictReader(path.read_text().splitlines()):
                    references[int(row["fdi"]), row["kind"]].append([float(row[axis]) for axis in "xyz"])
            if not references:
                continue
            case = analyse_pair(pair, source)
            centres = [tooth.frame[:3, 3] for tooth in case.teeth]
            for fdi in sorted({fdi for fdi, _ in references}):
                mesial, distal = (np.array(references[fdi, kind][0]) for kind in ("mesial", "distal"))
                tooth = case.teeth[cdist([(mesial + distal) / 2], centres).argmin()]  # whatever its number
                found = tooth.landmarks
                errors["mesial and distal points"] += map(
                    np.linalg.norm, (found.mesial - mesial, found.distal - distal)
                )
                errors["mesiodistal width"].append(tooth.mesiodistal_width_mm - np.linalg.norm(mesial - distal))
                tips = found.cusps if found.incisal is None else [found.incisal]
                errors["cusp tips"] += list(cdist(references[fdi, "cusp"], tips).min(1)) if fdi % 10 > 2 else []
        print(f" with {source}")
        for title, values in errors.items():
            print_errors(title, values)


def measure_synthetic(_: argparse.Namespace) -> None:
    errors, angles, rng = defaultdict(list), [], np.random.default_rng(0)
    for seed in SYNTHETIC_SEEDS:
        known = make_synthetic_case(seed, rng.uniform(1.5, 5), rng.uniform(-0.5, 1.5))
        case = analyse_segmentations(known.upper, known.lower)
        for tooth in case.teeth:
            crown = known.crowns[tooth.fdi]
            errors["mesiodistal width"].append(tooth.mesiodistal_width_mm - crown.form.width)
            axis = tooth.mesial_axis * ((-1, 1, -1) if tooth.fdi < 30 else 1)
            angles.append(np.degrees(np.arctan2(axis @ crown.axes[1], axis @ crown.axes[0])))
        for name, expected in (("overjet", known.overjet), ("overbite", known.overbite)):
            if isinstance(value := case.measurements[f"{name}_mm"], float):
                errors[name].append(value - expected)
            else:
                print(f"  seed {seed}: no {name}: {case.unavailable[f'{name}_mm']}")
    for title, values in errors.items():
        print_errors(title, values)
    print_errors("rotation about the long axis", angles, "°")


def measure_movements(arguments: argparse.Namespace) -> None:
    shift_errors, rotation_errors = [], []
    for name, (upper, lower) in load_pairs(arguments.pairs).items():
        case = analyse_segmentations(upper, lower)
        keys = ("midline_deviation_mm", "overjet_mm", "overbite_mm")
        for shift in SHIFTS_MM if case.measurements["overjet_mm"] is not None else ():
            translation = make_translation(shift @ case.jaws["upper"].pose[:3, :3])
            moved = analyse_segmentations(upper, transform_segmentation(lower, translation))
            if not moved.is_in_occlusion:
                print(f"  {name}, shifted by {shift}: {moved.unavailable['overjet_mm']}")
                continue
            before, after = (np.array([result.measurements[key] for key in keys]) for result in (case, moved))
            shift_errors += list(after - before - np.multiply(shift, (1, 1, -1)))
        for jaw in case.jaws.values():
            for start, degrees in enumerate(ROTATIONS_DEGREES):
                teeth, rotated = list(jaw.teeth.values())[start::3], jaw.segmentation
                for tooth in teeth:
                    rotated = rotate_tooth(rotated, tooth.fdi, tooth.frame, degrees)
                moved_teeth = analyse_segmentations(*assign_jaws([rotated])).jaws[jaw.jaw].teeth
                for tooth in teeth:
                    x, y, _ = moved_teeth[tooth.fdi].frame[:3, 0] @ tooth.frame[:3, :3]
                    rotation_errors.append(np.degrees(np.arctan2(y, x)) - degrees)
    print_errors("shift of the lower jaw", shift_errors)
    print_errors("rotation of a tooth", rotation_errors, "°")


def iterate_changes(first: CaseAnalysis, second: CaseAnalysis) -> Iterator[tuple[str, float]]:
    widths = {tooth.fdi: tooth.mesiodistal_width_mm for tooth in first.teeth}
    yield from (("tooth widths", t.mesiodistal_width_mm - widths[t.fdi]) for t in second.teeth if t.fdi in widths)
    for key, value in first.measurements.items():
        if isinstance(value, float) and isinstance(other := second.measurements[key], float):
            if key.endswith("percent"):
                yield "Bolton ratios", other - value
            elif key.endswith("mm"):
                is_sum = any(word in key for word in ("space", "length", "irregularity", "excess"))
                yield "sums over many teeth" if is_sum else "other lengths", other - value


def measure_repeatability(arguments: argparse.Namespace) -> None:
    for source in ("the data's labels", "predicted labels"):
        changes, rng = defaultdict(list), np.random.default_rng(0)
        for pair in load_pairs(arguments.pairs).values():
            pose = sample_pose(rng)
            variants = [pair, [transform_segmentation(jaw, pose) for jaw in pair], list(map(subdivide_jaw, pair))]
            original, *cases = (analyse_pair(variant, source) for variant in variants)
            for variant_name, case in zip(("another pose", "4x faces"), cases, strict=True):
                is_reviewed = "review" in (original.status, case.status)
                for kind, change in iterate_changes(original, case):
                    changes[variant_name + ", marked for review" * is_reviewed, kind].append(change)
        print(f" with {source}")
        for (variant_name, kind), values in sorted(changes.items()):
            print_errors(f"{variant_name}, {kind}", values, "points" if "Bolton" in kind else "mm")


def measure_solids(arguments: argparse.Namespace) -> None:
    pairs = load_pairs(arguments.pairs) | load_iosseg_pairs(arguments.iosseg)
    closed, depths, moved_areas, crown_area = defaultdict(list), [], 0.0, 0.0
    for name, pair in pairs.items():
        for jaw_name, jaw in zip(JAWS, pair, strict=True):
            solids = build_solids(jaw)
            closed["gingiva"].append(is_closed_solid(solids.pop("gingiva"), should_be_sphere=False))
            closed["teeth"] += [str(t.fdi) in solids and is_closed_solid(solids[str(t.fdi)]) for t in jaw.teeth]
            jaw_depths = measure_overlap_depths(list(solids.values()))
            depths += jaw_depths
            if max(jaw_depths, default=0) > 0.1:
                print(f"  {name} {jaw_name}: overlap of {max(jaw_depths):.2f} mm")
            for fdi, solid in solids.items():
                crown = Mesh(jaw.scan.vertices, jaw.scan.faces[jaw.face_labels == int(fdi)])
                is_moved = KDTree(solid.centres).query(crown.centres)[0] > 0.02
                if is_moved.any():
                    is_moved[is_moved] = compute_surface_distances(crown.centres[is_moved], solid) > 0.02
                moved_areas, crown_area = moved_areas + crown.areas[is_moved].sum(), crown_area + crown.areas.sum()
    for kind, flags in closed.items():
        print(f"  closed {kind}: {sum(flags)} of {len(flags)}")
    print_errors("overlap of neighbours that intersect", depths)
    print(f"  labelled crown area over 0.02 mm from its solid: {moved_areas / crown_area:.3%}")


def measure_cohort(arguments: argparse.Namespace) -> None:
    cases = {name: analyse_segmentations(*pair) for name, pair in load_iosseg_pairs(arguments.iosseg).items()}
    differences = defaultdict(list)
    for case in cases.values():
        teeth = {tooth.fdi: tooth for tooth in case.teeth}
        for fdi in (fdi for fdi in teeth if fdi // 10 in (1, 3) and fdi % 10 < 8 and fdi + 10 in teeth):
            for key in (
                "mesiodistal_width_mm",
                "buccolingual_width_mm",
                "crown_height_mm",
                "tip_degrees",
                "torque_degrees",
            ):
                differences[key].append(getattr(teeth[fdi], key) - getattr(teeth[fdi + 10], key))
    for key, values in differences.items():
        print_errors(f"left minus right, {key}", values, "")
    for key in ("bolton_anterior_percent", "bolton_overall_percent"):
        ratios = [value for case in cases.values() if isinstance(value := case.measurements[key], float)]
        print(f"  {key}: mean {np.mean(ratios):.1f}, standard deviation {np.std(ratios):.1f} (n = {len(ratios)})")
    print(f"  not in occlusion, of {len(cases)}: {[name for name, case in cases.items() if not case.is_in_occlusion]}")


def measure_speed(arguments: argparse.Namespace) -> None:
    """This runs first, since the peak memory is that of the process."""
    entries = [entry for entry in iosseg.plan(arguments.iosseg).items if entry.split == "train"][:2]
    with tempfile.TemporaryDirectory() as directory:
        paths = {}
        for scan in (entry.load() for entry in entries):
            mesh = Mesh(
                scan.mesh.vertices * np.float32([1, -1, -1] if scan.jaw == "upper" else [1, 1, 1]), scan.mesh.faces
            )
            mesh = subdivide_jaw(subdivide_jaw(make_segmentation(mesh, np.zeros(len(mesh.faces), int)), 1), 1).scan
            paths[scan.jaw] = Path(directory) / f"{scan.jaw}.stl"
            paths[scan.jaw].write_bytes(encode_stl(mesh, ""))
        case = dentaljax.analyse(**paths)  # compiles the network
        results = [jaw.segmentation for jaw in case.jaws.values()]
        steps = {
            f"analyse, from two files of {len(mesh.faces):,} faces": lambda: dentaljax.analyse(**paths),
            "analyse, from segmentations": lambda: dentaljax.analyse(results[0], results[1]),
            "JSON and report": lambda: save_case(case, Path(directory), Path("case"), {"upper": "u", "lower": "l"}),
            "solids of one jaw": lambda: build_solids(results[0]),
        }
        for title, step in steps.items():
            start_cpu, start = time.process_time(), time.perf_counter()
            step()
            print(f"  {title}: {time.perf_counter() - start:.1f} s, {time.process_time() - start_cpu:.1f} CPU s")
    print(f"  peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


SECTIONS = {
    "speed": measure_speed,
    "landmarks": measure_landmarks,
    "synthetic": measure_synthetic,
    "movements": measure_movements,
    "repeatability": measure_repeatability,
    "cohort": measure_cohort,
    "solids": measure_solids,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=Path, required=True)
    parser.add_argument("--iosseg", type=Path, required=True)
    parser.add_argument("--only", default=",".join(SECTIONS))
    parsed = parser.parse_args()
    for section in parsed.only.split(","):
        print(section, flush=True)
        SECTIONS[section](parsed)
