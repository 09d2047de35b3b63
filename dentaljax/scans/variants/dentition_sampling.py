"""Samples the age and the dentition of a variant."""

import numpy as np
from jaxtyping import Float

from dentaljax.scans.synthetic import generate_jaw
from dentaljax.scans.variants import crowns
from dentaljax.scans.variants.dentition import displace_tooth, extract_and_close_gap, extract_teeth, submerge_tooth
from dentaljax.scans.variants.labelled_mesh import LabelledMesh, VariantSource
from dentaljax.scans.variants.remesh import resize_labelled_mesh
from dentaljax.teeth import GINGIVA, MIRRORED_CLASS, split_primary_labels

# From central incisor to third molar: relative frequencies of a missing tooth with a closed or an open gap.
CLOSED_GAP_WEIGHTS = np.array([0.08, 0.16, 0.04, 0.5, 0.2, 0.04, 0, 0])
OPEN_GAP_WEIGHTS = np.array([0.07, 0.1, 0.08, 0.15, 0.17, 0.2, 0.15, 0.08])
SYNTHETIC_SOURCE_FACE_COUNT = 18_000


def sample_age(source: VariantSource, rng: np.random.Generator) -> VariantSource:
    """Return `source` or, with probability up to 0.085, a synthetic jaw or a mixed dentition.

    Some synthetic jaws are adult, so that synthetic geometry does not imply primary teeth.
    """
    choice = rng.random()
    if not source.jaw or source.primary_classes:
        return source
    if choice < 0.05:
        mesh, fdi = generate_jaw(
            int(rng.integers(2**32, 2**40)), source.jaw, rng.uniform(3.5, 12) if choice < 0.038 else None
        )
        classes, primary_classes = split_primary_labels(fdi, source.jaw)
        return VariantSource(
            resize_labelled_mesh(LabelledMesh(mesh, classes), SYNTHETIC_SOURCE_FACE_COUNT),
            source.jaw,
            primary_classes,
            is_braces_free=True,
        )
    if choice < 0.085 and crowns.COMPLETE_ARCH.issubset(source.labelled.teeth):
        jaw, primary_classes = crowns.convert_to_mixed_dentition(source.labelled, source.jaw == "upper", rng)
        return source._replace(labelled=_decimate_sockets(jaw, source.labelled), primary_classes=primary_classes)
    return source


def sample_dentition(source: VariantSource, rng: np.random.Generator) -> LabelledMesh:
    """Randomly displace, extract, submerge and prepare teeth of `source`, and add third molars."""
    jaw = source.labelled
    for tooth in rng.choice(jaw.teeth, rng.choice((0, 0, 1, 2, 4))).tolist():
        jaw = displace_tooth(jaw, tooth, rng)
    if rng.random() < 0.2 and not source.primary_classes:
        (first,) = _sample_teeth(jaw, CLOSED_GAP_WEIGHTS, 1, rng)
        is_bilateral = rng.random() < 0.55 and first not in (8, 9)
        for tooth in {first, MIRRORED_CLASS[first] if is_bilateral else first} & set(jaw.teeth):
            is_closed = rng.random() < 0.75 and tooth not in (3, 14)
            jaw = extract_and_close_gap(jaw, tooth, rng.uniform(0.93, 1) if is_closed else rng.uniform(0.3, 0.8), rng)
    if rng.random() < 0.22:
        teeth = _sample_teeth(jaw, OPEN_GAP_WEIGHTS, min(rng.choice((1, 1, 2, 2, 3, 5, 8)), len(jaw.teeth) - 3), rng)
        jaw = jaw.select_faces(~np.isin(jaw.classes, teeth)) if rng.random() < 0.25 else extract_teeth(jaw, teeth, rng)
    if rng.random() < (0.35 if source.primary_classes else 0.15):
        tooth = int(rng.choice(jaw.teeth if rng.random() < 0.35 else (jaw.teeth[0], jaw.teeth[-1])))
        jaw = submerge_tooth(jaw, tooth, rng.uniform(0.15, 0.75))
    jaw = _decimate_sockets(jaw, source.labelled)
    if rng.random() < 0.08:
        first = int(rng.integers(len(jaw.teeth)))
        for tooth in jaw.teeth[first : first + rng.choice((1, 1, 2, 4))]:
            jaw = crowns.prepare_stump(jaw, tooth, rng)
    return crowns.add_third_molars(jaw, rng) if rng.random() < 0.06 and not source.primary_classes else jaw


def _decimate_sockets(jaw: LabelledMesh, original: LabelledMesh) -> LabelledMesh:
    """Decimate `jaw` in proportion to its extracted faces: a flattened crown is denser than a scanned gap."""
    flattened = (jaw.classes == GINGIVA).sum() - (original.classes == GINGIVA).sum()
    return resize_labelled_mesh(jaw, int(len(jaw.classes) - 0.8 * flattened)) if flattened > 0 else jaw


def _sample_teeth(
    jaw: LabelledMesh, position_weights: Float[np.ndarray, " types"], count: int, rng: np.random.Generator
) -> list[int]:
    weights = np.r_[0, position_weights[::-1], position_weights][jaw.teeth] + 1e-9
    return rng.choice(jaw.teeth, count, replace=False, p=weights / weights.sum()).tolist()
