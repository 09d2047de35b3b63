"""Samples the kind of a variant, and composes the operations of that kind."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy.spatial import QhullError
from scipy.spatial.transform import Rotation

from dentaljax.errors import UserError
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import reverse_winding
from dentaljax.scans.variants import crowns, occlusion
from dentaljax.scans.variants.attributes import label_attributes
from dentaljax.scans.variants.cropping import (
    MIN_ARCH_TOOTH_COUNT,
    crop_last_molars,
    crop_segment,
    crop_sphere,
)
from dentaljax.scans.variants.dentition import extract_teeth
from dentaljax.scans.variants.dentition_sampling import sample_age, sample_dentition
from dentaljax.scans.variants.labelled_mesh import LabelledMesh, Variant, VariantSource
from dentaljax.scans.variants.negative_samples import generate_negative_sample
from dentaljax.scans.variants.remesh import resize_labelled_mesh
from dentaljax.scans.variants.scan_sampling import Crop, sample_density, sample_scan
from dentaljax.scans.variants.setup import close_crown, make_setup
from dentaljax.teeth import GINGIVA

KIND_PROBABILITIES = {"arch": 0.495, "segment": 0.29, "pair": 0.1, "setup": 0.07, "crown": 0.015, "toothless": 0.03}
MAX_ATTEMPT_COUNT = 3


def sample_variant(
    source: VariantSource,
    face_count: int,
    rng: np.random.Generator,
    antagonist: VariantSource | None = None,
    with_attributes: bool = False,
) -> Variant:
    """Return a random variant of `source` in the standard frame, with exactly `face_count` faces.

    `with_attributes` is for a network that predicts `FACE_ATTRIBUTES`. It adds the cases that classes alone cannot
    describe: both jaws in one mesh, and primary and supernumerary teeth.
    """
    for _ in range(MAX_ATTEMPT_COUNT):
        kind = rng.choice(list(KIND_PROBABILITIES), p=list(KIND_PROBABILITIES.values()))
        # A random combination can leave a mesh that is empty, degenerate or impossible to decimate.
        with suppress(UserError, ValueError, IndexError, QhullError):
            sampled = sample_variant_of_kind(kind, source, face_count, rng, antagonist, with_attributes)
            if np.isfinite(sampled.mesh.corners).all():
                return sampled
    return label_attributes(resize_labelled_mesh(source.labelled, face_count), source)


def sample_variant_of_kind(
    kind: str,
    source: VariantSource,
    face_count: int,
    rng: np.random.Generator,
    antagonist: VariantSource | None,
    with_attributes: bool,
) -> Variant:
    """Return a variant of `kind`, a key of `KIND_PROBABILITIES`. A kind that `source` cannot give becomes "arch"."""
    if kind == "toothless" or not source.labelled.teeth:
        return label_attributes(
            resize_labelled_mesh(_sample_toothless_mesh(source.labelled, rng), face_count), source._replace(jaw="")
        )
    if len(source.labelled.teeth) < MIN_ARCH_TOOTH_COUNT:
        return sample_scan(source, face_count, rng, lambda jaw: jaw)
    if kind == "pair" and with_attributes and antagonist and _can_occlude(source, antagonist):
        return _sample_pair(source, antagonist, face_count, rng)
    if kind == "crown":
        crown = close_crown(source.labelled, int(rng.choice(source.labelled.teeth)), rng.uniform(-3, 3))
        return _rotate_randomly(label_attributes(sample_density(crown, face_count, rng), source), rng)

    source = sample_age(source, rng) if with_attributes else source
    source = source._replace(labelled=sample_dentition(source, rng))
    if kind == "setup" and len(source.labelled.teeth) >= MIN_ARCH_TOOTH_COUNT:
        return label_attributes(sample_density(make_setup(source.labelled, rng), face_count, rng), source)
    crop = partial(crop_segment if kind == "segment" else crop_last_molars, rng=rng)
    sampled = sample_scan(source, face_count, rng, crop, with_attributes and rng.random() < 0.04)
    if kind == "segment" and with_attributes and rng.random() < 0.6:  # the initial yaw of a segment is arbitrary
        return _apply_rotation(sampled, Rotation.from_euler("z", rng.uniform(0, 2 * np.pi)))
    return sampled


def _can_occlude(source: VariantSource, antagonist: VariantSource) -> bool:
    return len(occlusion.find_opposing_teeth(source.labelled, antagonist.labelled)) >= MIN_ARCH_TOOTH_COUNT


def _sample_pair(
    source: VariantSource, antagonist: VariantSource, face_count: int, rng: np.random.Generator
) -> Variant:
    """Sample both jaws, or opposing segments with a preparation: in occlusion, open, or side by side."""
    pose = occlusion.compute_occlusion_pose(source.labelled, antagonist.labelled, rng)
    crops: list[Crop] = [lambda jaw: jaw] * 2
    if rng.random() < 0.35:
        tooth, radius = int(rng.choice(source.labelled.teeth)), rng.uniform(14, 28)
        centre = source.labelled.compute_centroid(tooth)
        antagonist_centre = (centre - pose[:3, 3]) @ pose[:3, :3]
        crops = [
            partial(crop_sphere, centre=crop_centre, radius=radius * rng.uniform(0.8, 1.1))
            for crop_centre in (centre, antagonist_centre)
        ]
        if rng.random() < 0.7:
            source = source._replace(labelled=crowns.prepare_stump(source.labelled, tooth, rng))
    elif rng.random() < 0.4:
        source = source._replace(labelled=sample_dentition(source, rng))

    arrangement = rng.random()
    if arrangement > 0.94:
        pose = np.eye(4)
        pose[0, 3] = rng.choice((-1, 1)) * rng.uniform(75, 95)
    elif arrangement > 0.75:
        pose = occlusion.sample_opening_pose(rng, source.labelled.mesh.vertices.mean(0)) @ pose
    first_count = 2 * int(face_count * rng.uniform(0.19, 0.31))
    first, second = (
        sample_scan(source, first_count, rng, crops[0]),
        sample_scan(antagonist, face_count - first_count, rng, crops[1]),
    )
    transformed = Mesh(second.mesh.apply_transform(pose).vertices.astype(np.float32), second.mesh.faces)
    pair = occlusion.join_jaws(first, second._replace(mesh=transformed), rng.uniform(0.3, 1.1) * (arrangement < 0.4))
    return _rotate_randomly(pair, rng)


def _rotate_randomly(sampled: Variant, rng: np.random.Generator) -> Variant:
    """Rotate `sampled` uniformly with probability 0.5: the initial pose is unreliable unless the mesh is one arch."""
    return _apply_rotation(sampled, Rotation.random(rng=rng)) if rng.random() < 0.5 else sampled


def _apply_rotation(sampled: Variant, rotation: Rotation) -> Variant:
    return sampled._replace(
        mesh=Mesh(sampled.mesh.vertices @ rotation.as_matrix().T.astype(np.float32), sampled.mesh.faces)
    )


def _sample_toothless_mesh(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Sample a mesh without teeth: an edentulous jaw, a jaw with reversed winding, or a non-dental shape."""
    kind, is_gingiva = rng.random(), jaw.classes == GINGIVA
    if kind < 0.3 and jaw.teeth and is_gingiva.any():
        mesh = (jaw.select_faces(is_gingiva) if kind < 0.1 else extract_teeth(jaw, jaw.teeth, rng)).mesh
    elif kind < 0.7:
        jaw = crop_segment(jaw, rng) if jaw.teeth and kind < 0.5 else jaw
        mesh = reverse_winding(jaw.mesh.apply_transform(np.diag([-1, 1, -1, 1]).astype(np.float32)))
    else:
        mesh = generate_negative_sample(rng)
    return LabelledMesh(mesh, np.zeros(len(mesh.faces), np.int8))
