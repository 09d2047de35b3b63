"""Derives the face attribute labels of a variant."""

import numpy as np
from jaxtyping import Bool

from dentaljax.scans.variants.labelled_mesh import SUPERNUMERARY, LabelledMesh, Variant, VariantSource
from dentaljax.teeth import FACE_ATTRIBUTES, GINGIVA, IGNORE_LABEL


def label_attributes(
    jaw: LabelledMesh, source: VariantSource, braces_mask: Bool[np.ndarray, " faces"] | None = None
) -> Variant:
    """Return `jaw` as a `Variant` with `FACE_ATTRIBUTES`, which are `IGNORE_LABEL` where unknown."""
    is_supernumerary = jaw.classes == SUPERNUMERARY
    classes = np.where(is_supernumerary, GINGIVA, jaw.classes).astype(np.int8)
    unknown_braces = 0 if source.is_braces_free else IGNORE_LABEL
    values = {
        "upper": {"upper": 1, "lower": 0}.get(source.jaw, IGNORE_LABEL),
        "primary": np.where(classes > GINGIVA, np.isin(classes, source.primary_classes), IGNORE_LABEL),
        "braces": unknown_braces if braces_mask is None else braces_mask,
        "supernumerary": np.where(classes == IGNORE_LABEL, IGNORE_LABEL, is_supernumerary),
    }
    attributes = np.column_stack(np.broadcast_arrays(*(values[name] for name in FACE_ATTRIBUTES))).astype(np.int8)
    return Variant(jaw.mesh, classes, attributes, source.jaw)
