"""A self-contained HTML page with a 3D view of a segmentation."""

import base64
import re
from pathlib import Path

import numpy as np

from dentaljax.geometry.welding import weld_mesh
from dentaljax.io.names import escape_control_characters
from dentaljax.io.output_files import CHECKSUM_PLACEHOLDER
from dentaljax.rendering.colours import FDI_COLOURS
from dentaljax.rendering.templates import render_template
from dentaljax.segmentation.result import Segmentation

WEB_DIRECTORY = Path(__file__).with_name("web")  # ES modules that the editor also uses
IMPORT_STATEMENT = re.compile(r'^import \{.*\} from "\./(.+)";\n', re.MULTILINE)


def render_viewer_page(result: Segmentation, title: str) -> str:
    welded, face_indices = weld_mesh(result.scan)
    arrays = {
        "vertices": welded.vertices.astype("<f4"),
        "faces": welded.faces.astype("<u4"),
        "labels": result.face_labels[face_indices].astype("i1"),
        "palette": FDI_COLOURS,
    }
    return render_template(
        Path(__file__).with_name("viewer.html.jinja"),
        checksum=CHECKSUM_PLACEHOLDER,
        title=title,
        result=result,
        review_reasons=[escape_control_characters(reason) for reason in result.review],
        mm_per_unit=np.linalg.norm(result.pose[:3, 0]),
        colours=[colour.tobytes().hex() for colour in FDI_COLOURS],
        arrays={name: encode_array(values) for name, values in arrays.items()},
        script=_bundle_module("static_page.js", set()),
    )


def encode_array(values: np.ndarray) -> str:
    return base64.b64encode(values.tobytes()).decode()


def _bundle_module(name: str, included_names: set[str]) -> str:
    """Return the module `name` with its imports inlined, as a page on disk cannot import. They share one scope."""
    if name in included_names:
        return ""
    included_names.add(name)
    source = re.sub(r"(?m)^export ", "", (WEB_DIRECTORY / name).read_text("utf-8"))
    return IMPORT_STATEMENT.sub(lambda match: _bundle_module(match[1], included_names), source)
