"""Images of a case in clinical orientation, with the pixel positions of their annotations."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from dentaljax.analysis.case import CaseAnalysis
from dentaljax.analysis.jaw import JawAnalysis
from dentaljax.analysis.tooth import ToothAnalysis
from dentaljax.geometry.decimation import find_nearest_faces, resample_mesh
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.welding import weld_mesh
from dentaljax.rendering.rasteriser import project_to_pixels, render_mesh
from dentaljax.scans.pose import Points, Pose, transform_points
from dentaljax.teeth import GINGIVA, Jaw

IMAGE_SIZE_PIXELS = 560
MAX_FACE_COUNT = 40_000
MAX_DEPTH_MM = 16.0  # below the occlusal plane, which omits a cast's base
SEPARATED_JAW_GAP_MM = 8.0
TOOTH_COLOUR, GINGIVA_COLOUR = (0.98, 0.96, 0.9), (0.93, 0.72, 0.72)
CONTACT_STOPS = (
    (-0.5, "#7b1fa2"),
    (0.0, "#d32f2f"),
    (0.4, "#f9a825"),
    (0.8, "#43a047"),
    (1.4, "#4a90d9"),
    (2, "#faf5e6"),
)
# The rows are the image's right, up and towards the viewer, in the standard frame of the jaw or of the upper jaw.
OCCLUSAL_CAMERAS = {"upper": np.diag([-1, -1, 1]), "lower": np.eye(3)}
BUCCAL_CAMERAS = {
    "Right": np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]),
    "Frontal": np.array([[-1, 0, 0], [0, 0, -1], [0, -1, 0]]),
    "Left": np.array([[0, 1, 0], [0, 0, -1], [-1, 0, 0]]),
}


@dataclass(frozen=True)
class View:
    title: str
    image: str  # a data URI
    box: tuple[float, float, float, float]  # the SVG view box that holds the mesh
    sides: tuple[str, str]  # the markers at the left and right edges
    landmarks: list[tuple[str, float, float]]
    numbers: list[tuple[int, float, float]]
    curve: list[list[float]]


@dataclass(frozen=True)
class _Model:
    """One jaw in its standard frame, reduced for rendering."""

    mesh: Mesh
    source_faces: Int[np.ndarray, " faces"]
    colours: Float[np.ndarray, "faces 3"]


def get_contact_colours(distances: Float[np.ndarray, " faces"]) -> Float[np.ndarray, "faces 3"]:
    """Return RGB values in [0, 1] for `distances` in millimetres."""
    colours = np.array([list(bytes.fromhex(colour[1:])) for _, colour in CONTACT_STOPS]) / 255
    return np.column_stack([np.interp(distances, [stop for stop, _ in CONTACT_STOPS], values) for values in colours.T])


def render_views(case: CaseAnalysis) -> dict[str, list[View]]:
    """Return the "occlusal", "buccal" and "contact" views. There are no contact views without an occlusion."""
    models = {name: _reduce_jaw(jaw) for name, jaw in case.jaws.items()}
    views: dict[str, list[View]] = {"occlusal": [], "buccal": [], "contact": []}
    for name, jaw in case.jaws.items():
        model, camera = models[name], OCCLUSAL_CAMERAS[name]
        teeth = [tooth.apply_transform(jaw.pose) for tooth in jaw.teeth.values()]
        curve = transform_points(jaw.arch_curve, jaw.pose)
        title = name.capitalize()
        views["occlusal"].append(_render_view(f"{title}, occlusal", model.mesh, model.colours, camera, teeth, curve))
        if (distances := case.compute_contact_map(name)) is not None:
            distances = distances[model.source_faces]
            colours = np.where(np.isfinite(distances)[:, None], get_contact_colours(distances), model.colours)
            views["contact"].append(_render_view(f"{title}, contacts", model.mesh, colours, camera, []))

    poses = {name: _get_pose_in_upper_frame(case, name) for name in case.jaws}
    meshes = [model.mesh.apply_transform(poses[name]) for name, model in models.items()]
    offsets = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes)])
    vertices = np.concatenate([mesh.vertices for mesh in meshes])
    mesh = Mesh(vertices, np.concatenate([mesh.faces + offset for mesh, offset in zip(meshes, offsets, strict=False)]))
    colours = np.concatenate([model.colours for model in models.values()])
    teeth = [t.apply_transform(poses[name] @ jaw.pose) for name, jaw in case.jaws.items() for t in jaw.teeth.values()]
    for title, camera in BUCCAL_CAMERAS.items():
        is_near = mesh.centres[:, 0] * camera[2, 0] > -4  # a lateral view omits the far side
        if any(tooth.frame[0, 3] * camera[2, 0] > -4 for tooth in teeth):
            facing = [tooth for tooth in teeth if tooth.frame[:3, 1] @ camera[2] > 0.55]
            views["buccal"].append(
                _render_view(title, Mesh(vertices, mesh.faces[is_near]), colours[is_near], camera, facing)
            )
    return views


def _reduce_jaw(jaw: JawAnalysis) -> _Model:
    scan, labels = jaw.segmentation.scan.apply_transform(jaw.pose), jaw.segmentation.face_labels
    heights, is_tooth = scan.centres[:, 2], np.isin(labels, list(jaw.teeth))
    indices = np.flatnonzero(is_tooth | ((labels <= GINGIVA) & (heights > -MAX_DEPTH_MM) & (heights < 2)))
    mesh, welded_indices = weld_mesh(Mesh(scan.vertices, scan.faces[indices]))
    indices = indices[welded_indices]
    if len(mesh.faces) > 1.5 * MAX_FACE_COUNT:
        reduced = resample_mesh(mesh, MAX_FACE_COUNT)
        mesh, indices = reduced, indices[find_nearest_faces(mesh, reduced)]
    return _Model(mesh, indices, np.where(is_tooth[indices, None], TOOTH_COLOUR, GINGIVA_COLOUR))


def _get_pose_in_upper_frame(case: CaseAnalysis, jaw: Jaw) -> Pose:
    """Return the transform from the standard frame of `jaw`. Jaws that are not in occlusion are drawn apart."""
    if jaw == "upper" or case.is_in_occlusion:
        return case.jaws["upper"].pose @ np.linalg.inv(case.jaws[jaw].pose)
    pose = np.diag([-1.0, 1, -1, 1])
    pose[2, 3] = SEPARATED_JAW_GAP_MM
    return pose


def _render_view(
    title: str,
    mesh: Mesh,
    colours: Float[np.ndarray, "faces 3"],
    camera: np.ndarray,
    teeth: list[ToothAnalysis],
    curve: Points | None = None,
) -> View:
    mesh = Mesh((mesh.vertices @ camera.T).astype(np.float32), mesh.faces)
    vertices = mesh.vertices[np.unique(mesh.faces)]

    def project_points(points: Points) -> np.ndarray:
        return (project_to_pixels(points @ camera.T, vertices, IMAGE_SIZE_PIXELS)[..., :2] + 0.5).round(1)

    def is_visible(point: np.ndarray) -> bool:
        offsets = vertices - (camera @ point).astype(np.float32)
        return not ((np.abs(offsets[:, 0]) < 0.35) & (np.abs(offsets[:, 1]) < 0.35) & (offsets[:, 2] > 2)).any()

    named_points = [
        (name, point)
        for tooth in teeth
        for name, points in tooth.landmarks.to_dict().items()
        for point in points.reshape(-1, 3)
        if (curve is not None or name not in ("inner", "mesial", "distal")) and is_visible(point)
    ]
    pixels = project_points(np.reshape([point for _, point in named_points], (-1, 3))).tolist()
    labelled_teeth = [] if curve is None else teeth
    label_points = [tooth.landmarks.facial + 3.5 * tooth.frame[:3, 1] for tooth in labelled_teeth]
    label_pixels = project_points(np.reshape(label_points, (-1, 3))).tolist()
    buffer = io.BytesIO()
    Image.fromarray(render_mesh(mesh, colours, size=IMAGE_SIZE_PIXELS)).save(buffer, "jpeg", quality=88, subsampling=0)
    top, bottom = np.quantile(project_points(vertices @ camera)[:, 1], (0, 1)).tolist()
    return View(
        title=title,
        image="data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode(),
        box=(-20, top - 40, IMAGE_SIZE_PIXELS + 40, bottom - top + 80),
        sides={"Right": ("R", ""), "Left": ("", "L")}.get(title, ("R", "L")),
        landmarks=[(name, x, y) for (name, _), (x, y) in zip(named_points, pixels, strict=True)],
        numbers=[(tooth.fdi, x, y) for tooth, (x, y) in zip(labelled_teeth, label_pixels, strict=True)],
        curve=[] if curve is None else project_points(curve[::4]).tolist(),
    )
