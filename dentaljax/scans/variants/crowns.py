"""Crown shape variants: preparations, and partly erupted, supernumerary and primary teeth."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from dentaljax.geometry.distance_fields import sample_noise, smoothstep
from dentaljax.geometry.topology import concatenate_meshes
from dentaljax.scans.variants.dentition import MIDLINE, deform_tooth, extract_and_close_gap, extract_teeth
from dentaljax.scans.variants.labelled_mesh import SUPERNUMERARY, LabelledMesh
from dentaljax.scans.variants.remesh import resize_labelled_mesh, smooth_surface, subdivide_faces
from dentaljax.scans.variants.setup import close_crown
from dentaljax.teeth import GINGIVA, MIRRORED_CLASS

MIN_EMBOSSED_FACE_COUNT = 24
COMPLETE_ARCH = frozenset(range(2, 16))  # the classes from one second molar to the other


def prepare_stump(jaw: LabelledMesh, tooth: int, rng: np.random.Generator) -> LabelledMesh:
    """Replace the crown of `tooth` with a tapered stump of the same class, in the surface or as a separate die."""
    on_tooth = jaw.classes == tooth
    margin = jaw.mesh.vertices[jaw.get_vertex_mask(on_tooth) & jaw.get_vertex_mask(jaw.classes == GINGIVA)]
    if len(margin) < MIN_EMBOSSED_FACE_COUNT:
        return jaw
    socket, centre = extract_teeth(jaw, [tooth], rng), margin.mean(0)
    height = jaw.get_vertices(on_tooth)[:, 2].max() - centre[2]
    if rng.random() < 0.5:
        die = subdivide_faces(close_crown(jaw, tooth, rng.uniform(2, 9)))
        offsets = (
            smooth_surface(die, np.ones(len(die.mesh.vertices), bool), int(rng.integers(8, 40))).mesh.vertices - centre
        )
        reduction = rng.uniform(0.1, 0.2) * smoothstep(offsets[:, 2], 0, 0.8) + 0.2 * smoothstep(
            offsets[:, 2], 0, height
        )
        offsets *= 1 - reduction[:, None] * (1, 1, rng.uniform(0.3, 0.8))
        die = resize_labelled_mesh(die.replace_vertices(offsets + centre), int(on_tooth.sum()))
        return LabelledMesh(concatenate_meshes(socket.mesh, die.mesh), np.concatenate([socket.classes, die.classes]))

    unit_grid = np.mgrid[-1:1:40j, -1:1:40j].reshape(2, -1).T
    radii = np.linalg.norm(unit_grid, rng.uniform(2, 3.5), axis=1)
    variances, axes = np.linalg.eigh(np.cov(margin[:, :2].T))
    footprint = (unit_grid * np.sqrt(2 * np.maximum(variances, 1)) * rng.uniform(0.72, 0.9)) @ axes.T
    socket_level = np.percentile(socket.get_vertices(on_tooth)[:, 2], 75)
    exposure = max(centre[2] + height - rng.uniform(1.2, 2.2) - socket_level, 2)
    profile = exposure * smoothstep(radii, 0.95, rng.uniform(0.4, 0.65)) + 0.2 * sample_noise(rng, 7, *footprint.T)
    donor = np.column_stack([footprint, profile])[radii < 1]
    stump = _emboss_crown(socket, donor, centre, exposure + 0.3, tooth, movable=jaw.get_vertex_mask(on_tooth))
    return jaw if stump is socket else stump


def add_third_molars(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Add a partly erupted copy of each terminal second molar, where the scan has gingiva distal to it."""
    teeth, result = set(jaw.teeth), subdivide_faces(jaw, rounding=0.5)
    for third, second, first in ((1, 2, 3), (16, 15, 14)):
        if third not in teeth and {second, first} <= teeth and rng.random() < 0.8:
            centre = jaw.compute_centroid(second)
            position = centre + rng.uniform(0.78, 0.92) * (centre - jaw.compute_centroid(first)) + rng.normal(0, 0.7, 3)
            donor = _sample_occlusal_points(jaw, second, rng.uniform(0.8, 1), rng.normal(0, (0.2, 0.1, 0.4)))
            result = _emboss_crown(result, donor, position, rng.uniform(0.8, 3.5), third)
    return result


def add_supernumerary(jaw: LabelledMesh, rng: np.random.Generator) -> LabelledMesh:
    """Add a small copy of an incisor, canine or premolar beside the arch, with the class `SUPERNUMERARY`."""
    donors = [tooth for tooth in jaw.teeth if abs(tooth - MIDLINE) < 5]
    if not donors:
        return jaw
    centre = jaw.compute_centroid(int(rng.choice(donors)))
    lingual = (jaw.get_vertices(jaw.classes > GINGIVA).mean(0) - centre) * (1, 1, 0)
    position = centre + rng.uniform(6, 8.5) * lingual / (np.linalg.norm(lingual) + 1e-9) + rng.normal(0, 1, 3)
    donor = _sample_occlusal_points(jaw, int(rng.choice(donors)), rng.uniform(0.65, 1), rng.normal(0, (0.1, 0.1, 1.5)))
    return _emboss_crown(subdivide_faces(jaw, rounding=0.5), donor, position, rng.uniform(3, 6.5), SUPERNUMERARY)


def convert_to_mixed_dentition(
    jaw: LabelledMesh, is_upper: bool, rng: np.random.Generator
) -> tuple[LabelledMesh, tuple[int, ...]]:
    """Return a mixed dentition derived from a `jaw` with a `COMPLETE_ARCH`, and the classes of its primary teeth.

    A primary second molar resembles a small first permanent molar. So the second premolar is extracted, both molars
    move mesially by one class, and the crowns are scaled to the proportions of primary teeth.
    """
    if third_molars := sorted(set(jaw.teeth) - COMPLETE_ARCH):
        jaw = extract_teeth(jaw, third_molars, rng)
    for second_premolar in (4, 13):
        jaw = extract_and_close_gap(jaw, second_premolar, 0.97, rng)
    new_classes = np.array([GINGIVA, GINGIVA, 3, 4, GINGIVA, *range(5, 13), GINGIVA, 13, 14, GINGIVA, -1], np.int8)
    jaw = LabelledMesh(jaw.mesh, new_classes[jaw.classes])
    # Mesiodistal, buccolingual and vertical scales, by class.
    scales = {3: (1.07, 1.05, 0.95), 4: (0.88, 0.86, 0.72), 5: (1.08, 0.92, 0.62) if is_upper else (1.22, 0.84, 0.66)}
    if rng.random() < 0.85:
        scales[6] = (0.86, 0.76, 0.6)
    for tooth, scale in scales.items():
        for target, mesial in ((tooth, tooth + 1), (MIRRORED_CLASS[tooth], MIRRORED_CLASS[tooth + 1])):
            jaw = _scale_crown(jaw, target, mesial, rng.normal(scale, 0.025))
    primary_classes = tuple(
        side_class for tooth in scales if tooth > 3 for side_class in (tooth, MIRRORED_CLASS[tooth])
    )
    return jaw, primary_classes


def _scale_crown(jaw: LabelledMesh, tooth: int, mesial_tooth: int, scales: Float[np.ndarray, " 3"]) -> LabelledMesh:
    """Scale `tooth` about its cervical centre, on axes of which the first points to `mesial_tooth`."""
    crown = jaw.get_vertices(jaw.classes == tooth)
    origin = np.append(crown[:, :2].mean(0), np.percentile(crown[:, 2], 10))
    x, y, _ = jaw.compute_centroid(mesial_tooth) - origin
    axes = Rotation.from_euler("z", np.arctan2(y, x)).as_matrix()
    return deform_tooth(jaw, tooth, (jaw.mesh.vertices - origin) @ axes * scales @ axes.T + origin)


def _sample_occlusal_points(
    jaw: LabelledMesh, tooth: int, scale: float, rotation_vector: Float[np.ndarray, " 3"]
) -> Float[np.ndarray, "points 3"]:
    """Return the centred, scaled and rotated face centres of `tooth` that face upwards."""
    crown = subdivide_faces(jaw.select_faces(jaw.classes == tooth)).mesh
    rotation = Rotation.from_rotvec(rotation_vector).as_matrix()
    points = scale * (crown.centres - crown.centres.mean(0)) @ rotation.T
    return points[crown.area_vectors @ rotation[2] > 0.05 * crown.areas]


def _emboss_crown(
    jaw: LabelledMesh,
    donor: Float[np.ndarray, "points 3"],
    position: Float[np.ndarray, " 3"],
    exposure: float,
    label: int,
    movable: Bool[np.ndarray, " vertices"] | None = None,
) -> LabelledMesh:
    """Raise the gingiva at `position` to the height field `donor`, whose tip ends `exposure` mm above it.

    By default the `movable` vertices are those that face upwards, which excludes undercuts.
    """
    movable = jaw.mesh.vertex_normals[:, 2] > 0.05 if movable is None else movable
    if len(donor) < MIN_EMBOSSED_FACE_COUNT:
        return jaw
    vertices = jaw.mesh.vertices.copy()
    distances, nearest = KDTree(donor[:, :2] + position[:2]).query(vertices[:, :2], distance_upper_bound=0.4)
    covered = np.flatnonzero(np.isfinite(distances) & movable & ~jaw.get_vertex_mask(jaw.classes != GINGIVA))
    # A crown that is mostly off the scan or inside another tooth would leave only slivers.
    to_gingiva = KDTree(vertices[covered, :2]).query(donor[:, :2] + position[:2], distance_upper_bound=0.8)[0]
    if np.isfinite(to_gingiva).mean() < 0.65:
        return jaw
    heights = donor[nearest[covered], 2] - donor[:, 2].max() + np.percentile(vertices[covered, 2], 75) + exposure
    raised = np.zeros(len(vertices), bool)
    raised[covered] = heights > vertices[covered, 2]
    on_crown = raised[jaw.mesh.faces].any(1)
    if on_crown.sum() < MIN_EMBOSSED_FACE_COUNT:
        return jaw
    vertices[covered, 2] = np.maximum(vertices[covered, 2], heights)
    return smooth_surface(
        LabelledMesh(jaw.replace_vertices(vertices).mesh, np.where(on_crown, label, jaw.classes)), raised, 1
    )
