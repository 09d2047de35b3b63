"""The figures of a run's report, as data URIs."""

import base64
import io
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from dentaljax.geometry.mesh import Mesh
from dentaljax.rendering.colours import get_class_colours
from dentaljax.rendering.rasteriser import render_mesh
from dentaljax.reports.metric_descriptions import CURVE_DESCRIPTIONS
from dentaljax.teeth import IGNORE_LABEL

BLUE, ORANGE, GREEN = "#2b6cb0", "#dd6b20", "#2f855a"
CORRECT_COLOUR, ERROR_COLOUR = (0.9, 0.9, 0.88), (0.85, 0.1, 0.1)
CAMERA_TILT_RADIANS = 0.35
MAX_CURVE_POINT_COUNT = 200


def encode_data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def encode_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def downsample_curve(rows: Float[np.ndarray, "steps 2"]) -> Float[np.ndarray, "points 2"]:
    """Return at most `MAX_CURVE_POINT_COUNT` points, each the mean of consecutive `rows`."""
    return np.array([window.mean(0) for window in np.array_split(rows, min(len(rows), MAX_CURVE_POINT_COUNT))])


def plot_mesh(
    axes: Axes,
    mesh: Mesh,
    colours: Float[np.ndarray, "faces 3"],
    title: str,
    size: int,
    tilt: float = CAMERA_TILT_RADIANS,
) -> None:
    axes.imshow(render_mesh(mesh, colours, size=size, tilt=tilt))
    axes.set_title(title, fontsize=9, parse_math=False)
    axes.set(xticks=[], yticks=[], frame_on=False)


def plot_training_curves(log: list[dict[str, Any]]) -> str:
    """Return the data URI of a figure with one panel for each metric in `log`."""
    names = [name for name in CURVE_DESCRIPTIONS if any(name in row for row in log)]
    figure = Figure((2.9 * len(names), 2.5), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for split, style in (
            ("train", {"color": BLUE}),
            ("validation", {"color": ORANGE, "marker": "o", "markersize": 3}),
            ("test", {"color": GREEN, "marker": "o", "markersize": 3}),
            ("probe", {"color": GREEN, "marker": "o", "markersize": 3}),
        ):
            rows = np.array([(row["step"], row[name]) for row in log if row["split"] == split and name in row])
            if len(rows):
                axes.plot(*downsample_curve(rows).T, label=split, linewidth=1.2, **style)  # type: ignore[arg-type]
        axes.set(title=name, xlabel="step", yscale="log" if name == "loss" else "linear")
        axes.spines[["top", "right"]].set_visible(False)
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
    figure.axes[0].legend(lines.values(), lines, frameon=False)
    return encode_data_uri(encode_png(figure))


def plot_reconstruction(
    points: Float[np.ndarray, "faces 3"],
    visible_points: Float[np.ndarray, "... 3"],
    reconstructed_points: Float[np.ndarray, "... 3"],
) -> str:
    """Return the data URI of occlusal views of the three point clouds. NaN points are omitted."""
    figure = Figure((11.6, 3.7), layout="constrained")
    panels = figure.subplots(1, 3, sharex=True, sharey=True)
    for axes, title, cloud, colour_map in zip(
        panels,
        ("scan", "visible", "reconstructed"),
        (points, visible_points, reconstructed_points),
        ("Blues_r", "Blues_r", "Oranges_r"),
        strict=True,
    ):
        cloud = cloud.reshape(-1, 3)
        x, y, height = cloud[cloud[:, 2].argsort()].T
        if title != "scan":
            axes.scatter(*points[:, :2].T, s=1, color="#e8eaed", linewidths=0)
        low, high = points[:, 2].min(), points[:, 2].max()
        axes.scatter(
            x,
            y,
            s=max(2, 12_000 / len(points)),
            c=-height,
            cmap=colour_map,
            vmin=-high,
            vmax=high - 2 * low,
            linewidths=0,
        )
        axes.set(title=title, aspect="equal")
        axes.axis("off")
    return encode_data_uri(encode_png(figure))


def render_label_comparison(
    mesh: Mesh, truth: Int[np.ndarray, " faces"], predicted: Int[np.ndarray, " faces"]
) -> dict[str, str]:
    is_error = (truth != predicted) & (truth != IGNORE_LABEL)
    face_colours = {
        "truth": get_class_colours(truth),
        "prediction": get_class_colours(predicted),
        "errors": np.where(is_error[:, None], ERROR_COLOUR, CORRECT_COLOUR),
    }
    images = {}
    for name, colours in face_colours.items():
        buffer = io.BytesIO()
        Image.fromarray(render_mesh(mesh, colours, tilt=CAMERA_TILT_RADIANS)).save(buffer, "png")
        images[name] = encode_data_uri(buffer.getvalue())
    return images
