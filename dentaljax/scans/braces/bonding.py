"""Fuses braces and jaw into one labelled surface."""

import numpy as np
from jaxtyping import Bool, Int

from dentaljax.geometry.distance_fields import smooth_min
from dentaljax.geometry.isosurface import extract_isosurface, trim_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.braces.appliance import Appliance
from dentaljax.scans.braces.bracket import Bracket
from dentaljax.scans.braces.finish import add_scanner_effects
from dentaljax.scans.braces.samples import SurfaceSamples
from dentaljax.scans.braces.sites import find_bonding_sites
from dentaljax.scans.braces.volume import (
    TRUNCATION_DISTANCE_MM,
    VOXEL_SIZE_MM,
    GridValues,
    VoxelGrid,
    compute_jaw_distance_field,
)
from dentaljax.scans.braces.wire import WireSpan, build_archwire
from dentaljax.teeth import GINGIVA

_SAMPLE_SPACING_MM = 0.75 * VOXEL_SIZE_MM
_MIN_COVERAGE = 0.2
_FILLET_RADIUS_MM = 0.3
_MIN_BRACES_HEIGHT_MM = 0.12  # above the enamel, for a face to be in the braces mask


def add_braces(
    mesh: Mesh, classes: Int[np.ndarray, " faces"], rng: np.random.Generator
) -> tuple[Mesh, Int[np.ndarray, " new_faces"], Bool[np.ndarray, " new_faces"]]:
    """Add random braces to a labelled jaw in the standard frame. Return the new mesh, its classes and the braces mask.

    A bracket has the class of its tooth, and the archwire that of the nearest tooth. The whole jaw is remeshed finely,
    and only its largest connected component is retained. If no tooth can hold a bracket, the mask is all false.
    """
    samples = SurfaceSamples.from_mesh(mesh, classes, _SAMPLE_SPACING_MM)
    appliance = Appliance.sample(rng)
    brackets, spans = _build_appliance(rng, samples, appliance)

    grid = VoxelGrid.from_points(
        samples.points, *(bracket.bounds for bracket in brackets), *(span.bounds for span in spans)
    )
    jaw, coverage = compute_jaw_distance_field(samples, grid)
    spans = [span.add_webbing(grid, jaw, appliance.max_web_gap) for span in spans]
    fused, braces_field = _fuse_distance_fields(grid, jaw, [*brackets, *spans])

    surface = extract_isosurface(fused)
    points = surface.vertices * VOXEL_SIZE_MM + grid.origin
    on_jaw = grid.interpolate(coverage, points) > _MIN_COVERAGE
    on_braces = grid.interpolate(braces_field, points) < _FILLET_RADIUS_MM
    braced = trim_mesh(Mesh(points, surface.faces), on_jaw | on_braces)

    centres = braced.centres
    mask = grid.interpolate(braces_field, centres) < _FILLET_RADIUS_MM
    mask[mask] = grid.interpolate(jaw, centres[mask]) > _MIN_BRACES_HEIGHT_MM
    return add_scanner_effects(rng, braced), _label_faces(braced, mask, samples, brackets), mask


def _build_appliance(
    rng: np.random.Generator, samples: SurfaceSamples, appliance: Appliance
) -> tuple[list[Bracket], list[WireSpan]]:
    sites = find_bonding_sites(rng, samples)
    sites = [site for site in sites if site.position <= appliance.last_position] or sites
    brackets = [Bracket(site, appliance) for site in sites]
    bonded = [bracket for bracket in brackets if rng.random() >= appliance.skip_probability] or brackets
    if not (appliance.wire and bonded):
        return bonded, []
    # The archwire passes through the slot position of an unbonded tooth, so it does not intersect that tooth.
    spanned = brackets[brackets.index(bonded[0]) : brackets.index(bonded[-1]) + 1]
    return bonded, build_archwire(rng, spanned, appliance.wire)


def _fuse_distance_fields(
    grid: VoxelGrid, jaw: GridValues, solids: list[Bracket | WireSpan]
) -> tuple[GridValues, GridValues]:
    """Return the signed distance fields of jaw and braces together, and of the braces alone."""
    fused, braces_field = jaw.copy(), np.full_like(jaw, TRUNCATION_DISTANCE_MM + _FILLET_RADIUS_MM)
    for solid in solids:
        block, points = grid.get_block(solid.bounds)
        braces_field[block] = np.minimum(braces_field[block], solid.compute_distance(points))
        fused[block] = smooth_min(jaw[block], braces_field[block], _FILLET_RADIUS_MM)
    return fused, braces_field


def _label_faces(
    braced: Mesh, mask: Bool[np.ndarray, " faces"], samples: SurfaceSamples, brackets: list[Bracket]
) -> Int[np.ndarray, " faces"]:
    classes = np.empty(len(mask), samples.classes.dtype)
    classes[~mask] = samples.find_nearest_classes(Mesh(braced.vertices, braced.faces[~mask]))
    if mask.any():
        braces = Mesh(braced.vertices, braced.faces[mask])
        nearest_teeth = samples[samples.classes > GINGIVA].find_nearest_classes(braces)
        centres = braces.centres
        distances = np.array([bracket.compute_distance(centres) for bracket in brackets])
        bonded_teeth = np.array([bracket.site.tooth for bracket in brackets])[distances.argmin(0)]
        classes[mask] = np.where(distances.min(0) < _FILLET_RADIUS_MM, bonded_teeth, nearest_teeth)
    return classes
