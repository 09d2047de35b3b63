"""Fuses teeth and gingiva into one labelled surface."""

import numpy as np
from jaxtyping import Float, Int
from scipy.ndimage import map_coordinates

from dentaljax.geometry.distance_fields import smooth_min, smoothstep
from dentaljax.geometry.isosurface import extract_isosurface, trim_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.synthetic.crown import Tooth
from dentaljax.scans.synthetic.dentition import Patient, sample_teeth
from dentaljax.scans.synthetic.gingiva import AlveolarRidge, Gingiva, PlanarMap, sample_gingiva
from dentaljax.scans.synthetic.scanner import add_scanner_noise, sample_scan_boundary
from dentaljax.teeth import GINGIVA, Jaw

_VOXEL_SIZE_MM = 0.56
_FILLET_RADIUS_MM = 0.2  # a scanner does not resolve narrower crevices


def generate_jaw(seed: int, jaw: Jaw, age: float | None = None) -> tuple[Mesh, Int[np.ndarray, " faces"]]:
    """Return the mesh of one jaw of patient `seed`, and the FDI number of each face (0 for gingiva).

    The mesh is in millimetres and the standard frame: crowns to +z, incisors to -y. The patient is an adult, unless
    `age` gives a child's age in years. Primary teeth are numbered 51-85.
    """
    rng, teeth = _sample_dentition(seed, jaw, age)
    crowns = [tooth for tooth in teeth if tooth.is_present]

    bounds = np.array([tooth.bounds for tooth in teeth])
    origin = bounds.min((0, 1)) - (7, 5, 14 if jaw == "upper" else 9)
    max_corner = bounds.max((0, 1)) + np.array([7, 8, 1])
    x, y, z = (np.arange(*limits, _VOXEL_SIZE_MM).astype(np.float32) for limits in zip(origin, max_corner, strict=True))
    xy_grid = np.meshgrid(x, y, indexing="ij")
    ridge = AlveolarRidge.from_teeth(teeth, *xy_grid)
    gingiva = sample_gingiva(rng, teeth, jaw, ridge, *xy_grid)

    field = np.stack([gingiva.compute_distance(level) for level in z.tolist()], axis=-1)
    for tooth in crowns:
        i, j, k = (slice(*limits) for limits in np.ceil((tooth.bounds - origin) / _VOXEL_SIZE_MM).astype(int).T)
        field[i, j, k] = smooth_min(
            field[i, j, k], tooth.compute_distance(*np.ix_(x[i], y[j], z[k])), _FILLET_RADIUS_MM
        )

    def interpolate_map(points: Float[np.ndarray, "points 3"], values: PlanarMap) -> Float[np.ndarray, " points"]:
        return map_coordinates(values, ((points - origin) / _VOXEL_SIZE_MM).T[:2], order=1, mode="nearest")

    surface = extract_isosurface(field)
    points = (surface.vertices * _VOXEL_SIZE_MM + origin).astype(np.float32)
    is_scanned = points[:, 2] > interpolate_map(points, sample_scan_boundary(rng, jaw, ridge, *xy_grid))
    mesh = trim_mesh(Mesh(points, rng.permutation(surface.faces)), is_scanned)

    points = mesh.vertices
    gingiva = Gingiva(*(interpolate_map(points, values) for values in vars(gingiva).values()))
    labels = _label_faces(mesh, crowns, gingiva.compute_distance(points[:, 2]))
    return add_scanner_noise(rng, mesh, softness=smoothstep(gingiva.crest - points[:, 2], 1, 5)), labels


def generate_crowns(seed: int, jaw: Jaw, age: float | None = None) -> list[Tooth]:
    """Return the exact shapes and axes of the teeth that `generate_jaw` meshes for the same arguments.

    That mesh is centred afterwards, so their positions differ from it by one translation.
    """
    return [tooth for tooth in _sample_dentition(seed, jaw, age)[1] if tooth.is_present]


def _sample_dentition(seed: int, jaw: Jaw, age: float | None) -> tuple[np.random.Generator, list[Tooth]]:
    patient = Patient.sample(np.random.default_rng([seed, 0]))
    if age is not None:
        patient = patient.apply_age(np.random.default_rng([seed, 3]), age)
    rng = np.random.default_rng([seed, {"upper": 1, "lower": 2}[jaw]])
    return rng, sample_teeth(rng, patient, jaw)


def _label_faces(
    mesh: Mesh, crowns: list[Tooth], gingiva_distances: Float[np.ndarray, " vertices"]
) -> Int[np.ndarray, " faces"]:
    """Return the label of the surface nearest to each face: the gingiva or one of `crowns`."""
    labels, min_distances = np.full(len(mesh.faces), GINGIVA, np.int8), gingiva_distances[mesh.faces].mean(1)
    x, y, z = np.ascontiguousarray(mesh.centres.T)
    for tooth in crowns:
        low, high = tooth.bounds
        candidates = np.flatnonzero((x > low[0]) & (x < high[0]) & (y > low[1]) & (y < high[1]) & (z > low[2]))
        distance = tooth.compute_distance(x[candidates], y[candidates], z[candidates])
        labels[candidates[distance < min_distances[candidates]]] = tooth.fdi
        min_distances[candidates] = np.minimum(min_distances[candidates], distance)
    return labels
