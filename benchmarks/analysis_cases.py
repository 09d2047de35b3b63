"""Cases with known values, and independent checks of solids, for analysis_accuracy.py and the tests."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import trimesh
from manifold3d import Manifold, Mesh64
from scipy.optimize import least_squares
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.synthetic.crown import Tooth
from dentaljax.scans.synthetic.jaw import generate_crowns, generate_jaw
from dentaljax.segmentation.result import Segmentation

HALF_TURN = np.diag([-1.0, 1, -1, 1])  # turns an upper jaw in the standard frame over onto a lower jaw


@dataclass(frozen=True)
class SyntheticCase:
    """In the lower jaw's coordinates: +x is the patient's left, +y posterior and +z superior."""

    upper: Segmentation
    lower: Segmentation
    crowns: dict[int, Tooth]  # each in its own jaw's standard frame
    overjet: float
    overbite: float


def make_segmentation(mesh: Mesh, labels: np.ndarray, scale: float = 1.0) -> Segmentation:
    """Return `labels` as verified, with no pose. `scale` converts the units of `mesh` to millimetres."""
    return Segmentation(mesh, "", labels, (), np.diag([scale, scale, scale, 1]), accepted=True)


def transform_segmentation(result: Segmentation, transform: np.ndarray) -> Segmentation:
    scale = 1 / np.linalg.norm(transform[:3, 0])
    return make_segmentation(result.scan.apply_transform(transform), result.face_labels, float(scale))


def make_translation(offset: np.ndarray | tuple[float, float, float]) -> np.ndarray:
    return trimesh.transformations.translation_matrix(offset)


def sample_pose(rng: np.random.Generator) -> np.ndarray:
    pose = make_translation(rng.normal(0, 40, 3))
    pose[:3, :3] = Rotation.random(rng=rng).as_matrix()
    return pose


def rotate_tooth(result: Segmentation, fdi: int, frame: np.ndarray, degrees: float) -> Segmentation:
    """Return `result` with tooth `fdi` detached, and rotated about the long axis of its `frame`."""
    scan, is_tooth = result.scan, result.face_labels == fdi
    rotation = trimesh.transformations.rotation_matrix(np.radians(degrees), frame[:3, 2], frame[:3, 3])
    vertices = np.concatenate([scan.vertices, scan.apply_transform(rotation).vertices])
    return make_segmentation(Mesh(vertices, scan.faces + len(scan.vertices) * is_tooth[:, None]), result.face_labels)


def make_synthetic_case(seed: int, overjet: float = 3.0, overbite: float = 1.0) -> SyntheticCase:
    """Return two generated jaws, placed by the exact midpoints of their central incisors' edges."""
    crowns = {tooth.fdi: tooth for tooth in generate_crowns(seed, "upper") + generate_crowns(seed, "lower")}
    upper, lower = (make_segmentation(*generate_jaw(seed, jaw)) for jaw in ("upper", "lower"))
    upper_edge, lower_edge = (
        np.mean([find_exact_incisal_point(crowns[fdi]) for fdi in pair], axis=0) + fit_translation(jaw, crowns)
        for jaw, pair in ((upper, (11, 21)), (lower, (31, 41)))
    )
    offset = lower_edge - (0, overjet, overbite) - HALF_TURN[:3, :3] @ upper_edge
    upper = transform_segmentation(upper, make_translation(offset) @ HALF_TURN)
    return SyntheticCase(upper, lower, crowns, overjet, overbite)


def fit_translation(jaw: Segmentation, crowns: dict[int, Tooth]) -> np.ndarray:
    """Return the translation from the distance functions in `crowns` to the mesh of `jaw`, which is centred."""
    surfaces = [(crown, jaw.scan.centres[jaw.face_labels == fdi][::10]) for fdi, crown in crowns.items()]
    surfaces = [(crown, points) for crown, points in surfaces if len(points)]
    initial = np.mean([points.mean(0) - crown.cervix - 5 * crown.axes[2] for crown, points in surfaces], axis=0)

    def compute_residuals(offset: np.ndarray) -> np.ndarray:
        return np.concatenate([crown.compute_distance(*(points - offset).T) for crown, points in surfaces])

    return least_squares(compute_residuals, initial, diff_step=0.005).x


def find_exact_incisal_point(tooth: Tooth) -> np.ndarray:
    """Return the highest point of the distance function's interior in the tooth's central plane."""
    facial, height = np.meshgrid(np.arange(-2, 2, 0.02), tooth.form.height + np.arange(-2.5, 0.5, 0.01))
    points = tooth.cervix + facial[..., None] * tooth.axes[1] + height[..., None] * tooth.axes[2]
    is_inside = tooth.compute_distance(*np.moveaxis(points, -1, 0)) < 0
    return points[is_inside & (height == height[is_inside].max())].mean(0)


def is_closed_solid(mesh: Mesh, should_be_sphere: bool = True) -> bool:
    """Return whether `mesh`, merged as an STL reader would, is watertight and wound outwards."""
    merged = trimesh.Trimesh(**trimesh.triangles.to_kwargs(mesh.corners))
    return bool(merged.is_volume and (not should_be_sphere or (merged.euler_number == 2 and merged.body_count == 1)))


def compute_surface_distances(points: np.ndarray, mesh: Mesh, candidate_count: int = 24) -> np.ndarray:
    """Return an upper bound of each point's distance to `mesh`, from the faces with the nearest centroids."""
    _, indices = KDTree(mesh.centres).query(points, candidate_count)
    repeated = points.repeat(candidate_count, axis=0).astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):  # zero-area faces
        nearest = trimesh.triangles.closest_point(mesh.corners[indices.ravel()].astype(float), repeated)
    return np.nanmin(np.linalg.norm(nearest - repeated, axis=1).reshape(-1, candidate_count), axis=1)


def measure_overlap_depths(teeth: list[Mesh]) -> list[float]:
    """Return, for each pair of `teeth` that intersect, the greatest depth of one's surface inside the other."""
    solids = [(mesh, Manifold(Mesh64(mesh.vertices.astype(float), mesh.faces.astype(np.uint64)))) for mesh in teeth]
    depths = []
    for (first, first_solid), (second, second_solid) in combinations(solids, 2):
        common = (first_solid ^ second_solid).to_mesh64()
        if len(common.tri_verts):
            overlap = Mesh(np.array(common.vert_properties), np.array(common.tri_verts, int))
            points = np.concatenate([overlap.vertices, overlap.centres])
            depths.append(max(_measure_greatest_distance(points, mesh) for mesh in (first, second)))
    return depths


def _measure_greatest_distance(points: np.ndarray, mesh: Mesh) -> float:
    """A wall's long faces have distant centroids, so the larger bounds are refined with more candidates."""
    distances = compute_surface_distances(points, mesh)
    if (is_far := distances > 0.05).any():
        distances[is_far] = compute_surface_distances(points[is_far], mesh, 200)
    return float(distances.max())
