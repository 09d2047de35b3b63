"""Fits the coefficients with which `segmentation.crown_axes` finds a crown's mesiodistal direction.

python benchmarks/fit_crown_axes.py --iosseg 3D-IOSSeg

The target for a real tooth is the line through its two neighbours' centroids, which is right on average. The target
for a synthetic tooth is exact, and includes large rotations. No landmark is used.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.synthetic.jaw import generate_crowns, generate_jaw
from dentaljax.segmentation import crown_axes
from dentaljax.teeth import FDI_BY_UNIVERSAL, Jaw
from tfds_builders import iosseg

SYNTHETIC_SEEDS = range(100, 120)  # analysis_accuracy.py and the tests use lower seeds
RIDGE_PENALTY = 1e-4
OUTLIER_SCALE = 0.4  # of the residual, which is about twice the angular error in radians

type Example = tuple[int, Mesh, np.ndarray]  # FDI number, crown, mesiodistal direction


def iterate_real_examples(directory: Path) -> Iterator[Example]:
    for entry in iosseg.plan(directory, corrected=True).items:
        if entry.split != "train":
            continue
        scan = entry.load()
        mesh, labels = scan.mesh.apply_transform(iosseg.POSE), scan.fdi
        numbers = [fdi for fdi in FDI_BY_UNIVERSAL[1:] if np.count_nonzero(labels == fdi) > 100]
        crowns = [Mesh(mesh.vertices, mesh.faces[labels == fdi]) for fdi in numbers]
        centroids = [np.average(crown.centres, 0, crown.areas) for crown in crowns]
        for index, (fdi, crown) in enumerate(zip(numbers, crowns, strict=True)):
            yield fdi, crown, centroids[min(index + 1, len(crowns) - 1)] - centroids[max(index - 1, 0)]


def iterate_synthetic_examples() -> Iterator[Example]:
    jaws: tuple[Jaw, ...] = ("upper", "lower")
    for seed in SYNTHETIC_SEEDS:
        for jaw in jaws:
            mesh, labels = generate_jaw(seed, jaw)
            for tooth in generate_crowns(seed, jaw):
                yield tooth.fdi, Mesh(mesh.vertices, mesh.faces[labels == tooth.fdi]), tooth.axes[0]


def fit_coefficients(examples: list[Example]) -> dict[str, list[list[float]]]:
    """Return, per tooth type, the robust least-squares combination of features whose phase is 0 in the target frame."""
    rows = defaultdict(list)
    for fdi, crown, direction in examples:
        samples = crown_axes.CrownSamples.from_mesh(crown)
        axes = crown_axes.build_axes(crown_axes.estimate_long_axis(samples, fdi, np.array([0, 0, 1.0])), direction)
        rows[crown_axes.get_coefficient_key(fdi)].append(crown_axes.compute_yaw_features(samples, axes, fdi))
    coefficients = {}
    for key in sorted(rows):
        features, weights = np.array(rows[key]), np.ones(len(rows[key]))
        for _ in range(10):
            weighted = features.conj().T * weights / weights.sum()
            solution = np.linalg.solve(weighted @ features + RIDGE_PENALTY * np.eye(len(weighted)), weighted.sum(1))
            weights = 1 / (1 + np.abs((features @ solution - 1) / OUTLIER_SCALE) ** 2)
        errors = np.degrees(np.abs(np.angle(features @ solution))) / 2
        print(f"{key}: {len(errors)} teeth, residual median {np.median(errors):.1f}°, maximum {errors.max():.0f}°")
        coefficients[key] = np.column_stack([solution.real, solution.imag]).round(4).tolist()
    return coefficients


def write_coefficients(coefficients: dict[str, list[list[float]]]) -> None:
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(pairs)}" for key, pairs in coefficients.items())
    crown_axes.COEFFICIENTS_PATH.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--iosseg", type=Path, required=True)
    real_examples = iterate_real_examples(parser.parse_args().iosseg)
    write_coefficients(fit_coefficients([*real_examples, *iterate_synthetic_examples()]))
