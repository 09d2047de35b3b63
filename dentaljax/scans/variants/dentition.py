"""Extracts and moves teeth. The gingiva deforms with them, so the surface stays connected."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from dentaljax.geometry.distance_fields import sample_noise, smoothstep
from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.variants.labelled_mesh import LabelledMesh
from dentaljax.teeth import GINGIVA

MIDLINE = 8.5  # between the classes of the central incisors
DEFORMATION_RADIUS_MM = 5  # of the gingiva that deforms with a tooth


def extract_teeth(jaw: LabelledMesh, teeth: list[int], rng: np.random.Generator, healed: bool = True) -> LabelledMesh:
    """Replace `teeth` with a gingival surface over their sockets.

    If `healed`, that surface is low, and adjacent teeth get proximal walls down to it. Otherwise it spans the contacts.
    """
    extracted = np.isin(jaw.classes, teeth)
    others = (jaw.classes > GINGIVA) & ~extracted
    interior = jaw.get_vertex_mask(extracted) & ~jaw.get_vertex_mask(~extracted)
    contacts = jaw.get_vertex_mask(extracted) & jaw.get_vertex_mask(others)
    socket = Mesh(jaw.mesh.vertices, jaw.mesh.faces[extracted])
    vertices, gingiva_heights = _solve_laplace(socket, interior), _solve_laplace(socket, interior | contacts)[:, 2]

    to_contact = KDTree(vertices[contacts, :2]).query(vertices[interior, :2], distance_upper_bound=3)[0]
    if healed:
        lowering_weights = smoothstep(to_contact, 0, rng.uniform(0.6, 1.4))
        to_boundary = KDTree(vertices[jaw.get_vertex_mask(extracted) & ~interior]).query(vertices[interior])[0]
        ridge = smoothstep(to_boundary, 0, 3.5) * (
            rng.uniform(-1, 1.2) + 0.25 * sample_noise(rng, 6, *vertices[interior].T)
        )
        vertices[interior, 2] += lowering_weights * (gingiva_heights[interior] + ridge - vertices[interior, 2])

    classes = np.where(extracted, GINGIVA, jaw.classes)
    if contacts.any():
        raised = (vertices[:, 2] - gingiva_heights) * contacts
        raised[interior] = (vertices[interior, 2] - gingiva_heights[interior]) * (to_contact < (1.2 if healed else 3))
        walls = extracted & (raised[jaw.mesh.faces].mean(1) > (0.6 if healed else 1.2))
        centres = Mesh(vertices, jaw.mesh.faces).centres
        classes[walls] = jaw.classes[others][KDTree(centres[others]).query(centres[walls])[1]]
    return LabelledMesh(jaw.replace_vertices(vertices).mesh, classes)


def submerge_tooth(jaw: LabelledMesh, tooth: int, fraction: float) -> LabelledMesh:
    """Lower `tooth` by `fraction` of its height, to simulate partial eruption."""
    on_tooth = jaw.classes == tooth
    interior = jaw.get_vertex_mask(on_tooth) & ~jaw.get_vertex_mask(~on_tooth)
    margin = jaw.get_vertex_mask(on_tooth) & jaw.get_vertex_mask(jaw.classes == GINGIVA)
    if not (interior.any() and margin.any()):
        return jaw
    vertices = jaw.mesh.vertices.copy()
    weights = (cdist(vertices[interior, :2], vertices[margin, :2]) + 0.1) ** -3
    heights = vertices[interior, 2] - weights @ vertices[margin, 2] / weights.sum(1)
    depth = fraction * max(heights.max(), 0)
    vertices[interior, 2] -= depth
    covered = interior.copy()
    covered[interior] = heights < depth
    vertices = _solve_laplace(Mesh(vertices, jaw.mesh.faces[on_tooth]), covered)
    erupted = (interior & ~covered)[jaw.mesh.faces].sum(1) >= 2
    return LabelledMesh(jaw.replace_vertices(vertices).mesh, np.where(on_tooth & ~erupted, GINGIVA, jaw.classes))


def _solve_laplace(patch: Mesh, free: Bool[np.ndarray, " vertices"]) -> Float[np.ndarray, "vertices 3"]:
    """Return the vertices of `patch`, with each `free` vertex at the mean of its neighbours (Laplace's equation)."""
    start, end = patch.faces.ravel(), np.roll(patch.faces, 1, axis=1).ravel()
    adjacency = sparse.csr_array((np.ones(len(start)), (start, end)), (len(free), len(free)))
    adjacency = (adjacency + adjacency.T)[free]
    regularisation = 1e-6  # constrains a connected component with no fixed vertex
    system = sparse.diags_array(adjacency.sum(1) + regularisation) - adjacency[:, free]
    vertices = patch.vertices.astype(float)
    if free.any():
        vertices[free] = spsolve(
            system.tocsc(), adjacency[:, ~free] @ vertices[~free] + regularisation * vertices[free]
        )
    return vertices


def close_gap(jaw: LabelledMesh, missing_tooth: int, fraction: float) -> LabelledMesh:
    """Translate the teeth distal to the class `missing_tooth` mesially, by `fraction` of the gap's width."""
    distal = (
        (jaw.classes > missing_tooth)
        if missing_tooth > MIDLINE
        else (jaw.classes > GINGIVA) & (jaw.classes < missing_tooth)
    )
    mesial = (jaw.classes > GINGIVA) & ~distal
    if not (distal.any() and mesial.any()):
        return jaw
    to_distal, to_mesial = jaw.compute_distances(distal), jaw.compute_distances(mesial)
    distal_tooth, mesial_tooth = (
        min(np.unique(jaw.classes[side]), key=lambda tooth: abs(tooth - missing_tooth)) for side in (distal, mesial)
    )
    direction = (jaw.compute_centroid(mesial_tooth) - jaw.compute_centroid(distal_tooth)) * (1, 1, 0.3)
    translation = (
        fraction * to_mesial[jaw.get_vertex_mask(distal)].min() * direction / (np.linalg.norm(direction) + 1e-9)
    )
    # A blend that is linear in the two distances cannot fold the surface.
    return jaw.replace_vertices(jaw.mesh.vertices + np.outer(to_mesial / (to_mesial + to_distal + 1e-9), translation))


def displace_tooth(jaw: LabelledMesh, tooth: int, rng: np.random.Generator) -> LabelledMesh:
    """Randomly rotate, translate and scale `tooth`, to simulate crowding or late eruption."""
    on_tooth = jaw.classes == tooth
    crown = jaw.get_vertices(on_tooth)
    centre, vertices = crown.mean(0), jaw.mesh.vertices
    facial = (centre - jaw.get_vertices(jaw.classes > GINGIVA).mean(0)) * (1, 0.5, 0)
    shift = rng.normal(0, 1.1) * facial / (np.linalg.norm(facial) + 1e-9) + (0, 0, rng.normal(-0.3, 0.6))
    rotation = Rotation.from_rotvec(rng.normal(0, (0.1, 0.1, 0.22))).as_matrix()
    target_vertices = (vertices - centre) @ rotation.T * rng.uniform(0.85, 1.08) + centre + shift
    return deform_tooth(jaw, tooth, target_vertices)


def deform_tooth(jaw: LabelledMesh, tooth: int, target_vertices: Float[np.ndarray, "vertices 3"]) -> LabelledMesh:
    """Move `tooth` to `target_vertices`, with a weight that falls to 0 at other teeth and `DEFORMATION_RADIUS_MM`."""
    on_tooth, vertices = jaw.classes == tooth, jaw.mesh.vertices
    to_tooth = jaw.compute_distances(on_tooth, DEFORMATION_RADIUS_MM)
    to_others = jaw.compute_distances((jaw.classes > GINGIVA) & ~on_tooth, DEFORMATION_RADIUS_MM)
    weights = smoothstep(to_tooth, DEFORMATION_RADIUS_MM, 0) * (to_others + 0.3) / (to_others + to_tooth + 0.6)
    return jaw.replace_vertices(vertices + weights[:, None] * (target_vertices - vertices))


def extract_and_close_gap(jaw: LabelledMesh, tooth: int, closure: float, rng: np.random.Generator) -> LabelledMesh:
    """Extract `tooth` and close the fraction `closure` of its gap."""
    extracted = extract_teeth(jaw, [tooth], rng, healed=closure < 0.9)
    # The gap is measured between the neighbours without the proximal walls that `extract_teeth` adds.
    without_walls = LabelledMesh(extracted.mesh, np.where(jaw.classes == tooth, GINGIVA, jaw.classes))
    return LabelledMesh(close_gap(without_walls, tooth, closure).mesh, extracted.classes)
