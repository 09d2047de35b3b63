"""Draws the pictures of docs/analysis.md from a synthetic case.

python benchmarks/analysis_figures.py
"""

from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import numpy as np
from analysis_cases import make_synthetic_case
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from dentaljax.analysis.case import CaseAnalysis, analyse_segmentations
from dentaljax.analysis.dentition import Dentition
from dentaljax.analysis.jaw import fit_arch_curve
from dentaljax.analysis.solids import build_solids
from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.topology import concatenate_meshes
from dentaljax.rendering.colours import FDI_COLOURS
from dentaljax.rendering.rasteriser import project_to_pixels, render_mesh
from dentaljax.reports.case_page import LANDMARK_COLOURS
from dentaljax.reports.case_views import BUCCAL_CAMERAS, GINGIVA_COLOUR, TOOTH_COLOUR, get_contact_colours

DOCS = Path(__file__).parents[1] / "docs"
IMAGE_SIZE_PIXELS = 600
RED, BLUE, GREEN = "#c62828", "#1565c0", "#2e7d32"


class Panel:
    """A rendered mesh, on which 3D points can be drawn."""

    def __init__(self, axes: Axes, title: str, mesh: Mesh, colours: np.ndarray, camera: np.ndarray) -> None:
        self.axes, self.camera, self.corners = axes, camera, mesh.corners.reshape(-1, 3) @ camera.T
        axes.imshow(render_mesh(Mesh(mesh.vertices @ camera.T, mesh.faces), colours, size=IMAGE_SIZE_PIXELS))
        axes.set_title(title, fontsize=11)
        axes.set_axis_off()

    def draw_points(self, points: Iterable[np.ndarray], label: str, colour: str, style: str = "o-") -> None:
        x, y, _ = project_to_pixels(np.array(list(points)) @ self.camera.T, self.corners, IMAGE_SIZE_PIXELS).T
        self.axes.plot(x, y, style, color=colour, label=label, markersize=4, scalex=False, scaley=False)
        if label:
            self.axes.legend(
                loc="upper center",
                bbox_to_anchor=(0.5, 0.02),
                ncols=3 if len(self.axes.lines) > 4 else 2,
                fontsize=8,
                frameon=False,
            )


def select_labels(mesh: Mesh, labels: np.ndarray, is_kept: np.ndarray) -> tuple[Mesh, np.ndarray]:
    return Mesh(mesh.vertices, mesh.faces[is_kept]), np.where(labels[is_kept, None] > 0, TOOTH_COLOUR, GINGIVA_COLOUR)


def create_figure() -> tuple[Figure, list[Axes]]:
    figure = Figure((12, 4.9), layout="constrained")
    return figure, list(figure.subplots(1, 3))


def save_figure(figure: Figure, name: str) -> None:
    figure.savefig(DOCS / name, dpi=100)
    Image.open(DOCS / name).convert("RGB").quantize(255, Image.Quantize.FASTOCTREE).save(DOCS / name, optimize=True)


def get_lower_jaw(case: CaseAnalysis) -> tuple[Mesh, np.ndarray]:
    jaw = case.jaws["lower"]
    return jaw.segmentation.scan.apply_transform(jaw.pose), jaw.segmentation.face_labels


def draw_tooth_figure(case: CaseAnalysis) -> None:
    lower, labels = get_lower_jaw(case)
    teeth = Dentition.from_jaws(case.jaws, "lower").teeth
    figure, axes = create_figure()
    molar, oblique = teeth[36], np.array([[0.87, -0.5, 0], [-0.35, -0.61, 0.71], [0.35, 0.61, 0.71]]) * [[-1], [1], [1]]
    panel = Panel(
        axes[0], "Landmarks of 36", *select_labels(lower, labels, labels == 36), oblique @ molar.frame[:3, :3].T
    )
    panel.draw_points(molar.gingival_margin, "gingival margin", "grey", "-")
    for name, points in molar.landmarks.to_dict().items():
        panel.draw_points(points.reshape(-1, 3), name, LANDMARK_COLOURS[name], "o")
    canine = teeth[33]
    side_view = canine.frame[:3, [1, 2, 0]].T
    panel = Panel(
        axes[1], "Axes and sizes of 33, from the side", *select_labels(lower, labels, labels == 33), side_view
    )
    _, facial_axis, long_axis, centre = canine.frame[:3].T
    outer = canine.landmarks.outer
    panel.draw_points([centre - 3 * long_axis, centre + 4 * long_axis], "long axis", "grey", "--")
    panel.draw_points([outer, outer + canine.crown_height_mm * long_axis], "crown height", RED)
    facial_end = outer + 1.2 * long_axis
    panel.draw_points([facial_end, facial_end - canine.buccolingual_width_mm * facial_axis], "buccolingual width", BLUE)
    solids = {
        name: mesh.apply_transform(case.jaws["lower"].pose)
        for name, mesh in build_solids(case.jaws["lower"].segmentation).items()
    }
    meshes = [
        Mesh(mesh.vertices - np.array([0, 0, 9 * (name == "gingiva")]), mesh.faces) for name, mesh in solids.items()
    ]
    colours = [
        np.tile(FDI_COLOURS[int(name) if name.isdigit() else 0] / 255, (len(solids[name].faces), 1)) for name in solids
    ]
    tilted = np.array([[1, 0, 0], [0, 0.5, 0.866], [0, -0.866, 0.5]])
    Panel(
        axes[2], "Solids, with the gingiva lowered", reduce(concatenate_meshes, meshes), np.concatenate(colours), tilted
    )
    save_figure(figure, "analysis_teeth.png")


def draw_arch_figure(case: CaseAnalysis) -> None:
    (lower, labels), dentition = get_lower_jaw(case), Dentition.from_jaws(case.jaws, "lower")
    teeth = dentition.teeth
    figure, axes = create_figure()
    jaw = select_labels(lower, labels, labels >= 0)
    panel = Panel(axes[0], "Arch widths", *jaw, np.eye(3))
    for name, position, colour in (("intercanine", 3, RED), ("interpremolar", 4, BLUE), ("intermolar", 6, GREEN)):
        panel.draw_points((teeth[quadrant + position].buccal_tips[0] for quadrant in (30, 40)), name, colour)
    panel = Panel(axes[1], "Arch length, depth and tooth widths", *jaw, np.eye(3))
    arch = [tooth for tooth in dentition.get_jaw_teeth("lower") if tooth.fdi % 10 < 6]
    panel.draw_points(fit_arch_curve(arch), "arch length", BLUE, "-")
    midpoints = [(teeth[fdi].landmarks.mesial + teeth[fdi + 10].landmarks.mesial) / 2 for fdi in (31, 36)]
    panel.draw_points(midpoints, "arch depth", GREEN)
    for index, tooth in enumerate(arch):
        panel.draw_points(
            (tooth.landmarks.mesial, tooth.landmarks.distal), "" if index else "space required", RED, ".-"
        )
    anterior = select_labels(lower, labels, np.isin(labels % 10, (1, 2, 3)))
    panel = Panel(axes[2], "Little's index", *anterior, np.eye(3))
    panel.draw_points((teeth[31].landmarks.mesial, teeth[41].landmarks.mesial), "five displacements", RED)
    for fdi in (31, 32, 41, 42):
        panel.draw_points((teeth[fdi].landmarks.distal, teeth[fdi + 1].landmarks.mesial), "", RED)
    save_figure(figure, "analysis_arch.png")


def draw_occlusion_figure(case: CaseAnalysis) -> None:
    (lower, labels), dentition = get_lower_jaw(case), Dentition.from_jaws(case.jaws, "lower")
    upper_result, lower_result = (jaw.segmentation for jaw in case.jaws.values())
    figure, axes = create_figure()
    teeth = Dentition.from_jaws(case.jaws, "upper").teeth
    both = concatenate_meshes(upper_result.scan, lower_result.scan).apply_transform(case.jaws["upper"].pose)
    both_labels = np.r_[upper_result.face_labels, labels]
    right_side = select_labels(both, both_labels, np.isin(both_labels // 10, (1, 4)))
    panel = Panel(axes[0], "From the right", *right_side, BUCCAL_CAMERAS["Right"])
    panel.draw_points((teeth[16].buccal_tips[0], teeth[46].buccal_tips[:2].mean(0)), "molar offset", RED)
    panel.draw_points((teeth[13].buccal_tips[0], teeth[43].landmarks.distal), "canine offset", BLUE)
    panel.draw_points(
        (teeth[41].buccal_tips[0], teeth[47].buccal_tips[-1]), "reference of the curve of Spee", GREEN, "--"
    )
    incisors = select_labels(both, both_labels, np.isin(both_labels, (11, 41)))
    panel = Panel(axes[1], "Central incisors", *incisors, BUCCAL_CAMERAS["Right"])
    upper_edge, lower_edge = teeth[11].buccal_tips[0], teeth[41].buccal_tips[0]
    corner = np.r_[lower_edge[:2], upper_edge[2]]
    panel.draw_points((upper_edge, corner), "overjet", RED)
    panel.draw_points((corner, lower_edge), "overbite", BLUE)
    distances = np.asarray(case.compute_contact_map("lower"))
    colours_with_contacts = np.where(
        np.isfinite(distances)[:, None], get_contact_colours(distances), select_labels(lower, labels, labels >= 0)[1]
    )
    panel = Panel(axes[2], "Contact map", lower, colours_with_contacts, np.eye(3))
    teeth = dentition.teeth
    panel.draw_points(
        (tooth.buccal_tips.mean(0) for tooth in dentition.get_jaw_teeth("lower")), "lower tips", "black", "-"
    )
    panel.draw_points(
        (tooth.buccal_tips.mean(0) for tooth in dentition.get_jaw_teeth("upper")), "upper tips", "black", "x"
    )
    for fdi, name, colour in ((11, "upper midline", BLUE), (31, "lower midline", GREEN)):
        panel.draw_points([(teeth[fdi].landmarks.mesial + teeth[fdi + 10].landmarks.mesial) / 2], name, colour, "o")
    save_figure(figure, "analysis_occlusion.png")


if __name__ == "__main__":
    known = make_synthetic_case(1, overjet=3.0, overbite=1.0)
    analysis = analyse_segmentations(known.upper, known.lower)
    for draw_figure in (draw_tooth_figure, draw_arch_figure, draw_occlusion_figure):
        draw_figure(analysis)
