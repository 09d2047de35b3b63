"""Samples how one jaw is scanned: braces, extent, base and mesh density."""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from dentaljax.errors import UserError
from dentaljax.scans.braces import add_braces
from dentaljax.scans.variants import crowns
from dentaljax.scans.variants.attributes import label_attributes
from dentaljax.scans.variants.base import add_base, add_clamps, embed_in_block
from dentaljax.scans.variants.cropping import add_holes, crop_below_plane, trim_gingiva
from dentaljax.scans.variants.labelled_mesh import LabelledMesh, Variant, VariantSource
from dentaljax.scans.variants.remesh import resize_labelled_mesh, smooth_surface, subdivide_faces
from dentaljax.teeth import GINGIVA

BRACES_PROBABILITY = 0.08

Crop = Callable[[LabelledMesh], LabelledMesh]


def sample_scan(
    source: VariantSource, face_count: int, rng: np.random.Generator, crop: Crop, with_supernumerary: bool = False
) -> Variant:
    """Sample the braces, extent, base and mesh density of one jaw."""
    jaw, braces_mesh, braces_mask = crop(source.labelled), None, None
    if not jaw.teeth:
        raise UserError("the cropped variant has 0 teeth; expected at least 1")
    if rng.random() < BRACES_PROBABILITY:
        braces_mesh, classes, braces_mask = add_braces(*jaw, rng)
        jaw = LabelledMesh(braces_mesh, classes)
        jaw = resize_labelled_mesh(jaw, 2 * face_count) if len(classes) > 2 * face_count else jaw
    elif rng.random() < 0.1:  # plaster and modelled gingiva have less detail
        on_teeth = jaw.get_vertex_mask(jaw.classes != GINGIVA)
        is_cast = rng.random() < 0.5
        jaw = smooth_surface(jaw, is_cast | ~on_teeth, int(rng.integers(1, 3) if is_cast else rng.integers(3, 12)))
    if with_supernumerary and braces_mesh is None:
        jaw = crowns.add_supernumerary(jaw, rng)
    jaw = sample_density(_sample_extent(jaw, rng), face_count, rng)
    if braces_mesh is None or braces_mask is None:
        return label_attributes(jaw, source)
    distances, nearest = KDTree(braces_mesh.centres, balanced_tree=False).query(
        jaw.mesh.centres, distance_upper_bound=1
    )
    return label_attributes(jaw, source, np.append(braces_mask, False)[nearest] & np.isfinite(distances))


def _sample_extent(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Randomly trim the gingiva of `jaw`, and add a base, clamps and holes."""
    if (trim := rng.random()) < 0.38:
        jaw = trim_gingiva(jaw, rng.uniform(0.8, 7)) if trim < 0.29 else crop_below_plane(jaw, rng)
    if (base := rng.random()) < 0.23:
        jaw = (add_base if base < 0.17 else embed_in_block)(jaw, rng.uniform(2, 20), rng)
    if rng.random() < (0.3 if base < 0.23 else 0.015):
        jaw = add_clamps(jaw, rng)
    return add_holes(jaw, rng) if rng.random() < 0.1 else jaw


def sample_density(jaw: LabelledMesh, face_count: int, rng: np.random.Generator) -> LabelledMesh:
    """Resample `jaw` to `face_count` faces, simulating a scan of higher, lower or unchanged density."""
    reference, density = jaw, rng.random()
    if density < 0.33:
        rounding = rng.uniform(0, 1)
        while 0 < len(jaw.classes) < 1.15 * face_count:
            jaw = subdivide_faces(jaw, rounding)
        jaw = reference = jaw.replace_vertices(
            jaw.mesh.vertices + rng.normal(0, rng.uniform(0, 0.012), jaw.mesh.vertices.shape)
        )
    elif density > 0.83:
        jaw = resize_labelled_mesh(jaw, int(min(len(jaw.classes), face_count) * rng.uniform(0.4, 0.9)))
    return resize_labelled_mesh(jaw, face_count, reference)
