"""A figure of attention maps, one panel per checkpoint, as in the paper's figure 13."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from dentaljax.reports.figures import encode_png, plot_mesh
from dentaljax.scans.record import Record
from dentaljax.system.files import write_files_atomically

QUERY_MARKER_COLOUR = (1.0, 0.1, 0.8)
QUERY_MARKER_RADIUS_MM = 1.3


def save_attention(
    base_path: Path,
    record: Record,
    face_index: int,
    attention_maps: Sequence[Float[np.ndarray, " faces"]],
    titles: Sequence[str],
) -> Path:
    """Write the figure and an .npz file of `attention_maps` on the scan's original faces. Return the figure's path."""
    centres = record.mesh.centres
    is_marker = np.linalg.norm(centres - centres[face_index], axis=1) <= QUERY_MARKER_RADIUS_MM
    figure = Figure((3.9 * len(titles), 5.2), layout="constrained")
    panels = figure.subplots(1, len(titles), squeeze=False)[0]
    for axes, values, title in zip(panels, attention_maps, titles, strict=True):
        # The scale starts at 0 so that near-uniform attention has a near-uniform colour. Self-attention may be clipped.
        scale = ScalarMappable(Normalize(0, max(2.0, np.percentile(values, 99))), "turbo")
        colours = np.where(is_marker[:, None], QUERY_MARKER_COLOUR, scale.to_rgba(values)[:, :3])
        plot_mesh(axes, record.mesh, colours, title, size=500)
        figure.colorbar(scale, ax=axes, location="bottom", shrink=0.7, pad=0.01, label="attention (1 is uniform)")

    buffer, image_path = io.BytesIO(), base_path.with_name(f"{base_path.name}.attention.png")
    np.savez_compressed(buffer, attention=[values[record.original_to_face] for values in attention_maps])
    write_files_atomically({image_path: encode_png(figure), image_path.with_suffix(".npz"): buffer.getvalue()})
    return image_path
