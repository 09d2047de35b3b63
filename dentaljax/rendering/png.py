"""A PNG image of a segmentation, annotated with FDI numbers."""

import io
import textwrap

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from dentaljax.geometry.mesh import Mesh
from dentaljax.geometry.welding import weld_mesh
from dentaljax.io.names import escape_control_characters
from dentaljax.rendering.colours import build_palette
from dentaljax.rendering.rasteriser import project_to_pixels, render_mesh
from dentaljax.segmentation.result import Segmentation

IMAGE_SIZE_PIXELS = 800
LINE_HEIGHT_PIXELS = 26
MARGIN_PIXELS = 20
MAX_LINE_LENGTH = 76
TEXT_COLOUR, WARNING_COLOUR = "#1a202c", "#b4460b"


def render_png(result: Segmentation) -> bytes:
    """Return the occlusal view of `result`, with the incisors at the bottom and a caption below."""
    welded, face_indices = weld_mesh(result.scan)  # for smooth shading
    mesh, lines = welded.apply_transform(result.pose), _format_caption(result)
    colours = build_palette(result.classes)[result.face_labels[face_indices]] / 255
    height = IMAGE_SIZE_PIXELS + LINE_HEIGHT_PIXELS * len(lines) + MARGIN_PIXELS
    image = Image.new("RGB", (IMAGE_SIZE_PIXELS, height), "white")
    image.paste(Image.fromarray(render_mesh(mesh, colours, size=IMAGE_SIZE_PIXELS)))

    canvas, number_font, text_font = ImageDraw.Draw(image), ImageFont.load_default(26), ImageFont.load_default(19)
    centres = Mesh(np.reshape([tooth.centre for tooth in result.teeth], (-1, 3)), mesh.faces[:0])
    positions = project_to_pixels(centres.apply_transform(result.pose).vertices, mesh.vertices, IMAGE_SIZE_PIXELS)
    for tooth, (x, y, _) in zip(result.teeth, positions, strict=True):
        canvas.text((x, y), str(tooth.fdi), TEXT_COLOUR, number_font, anchor="mm", stroke_width=3, stroke_fill="white")
    for line_index, line in enumerate(lines):
        position = MARGIN_PIXELS, IMAGE_SIZE_PIXELS + LINE_HEIGHT_PIXELS * line_index
        canvas.text(position, line, WARNING_COLOUR if line_index else TEXT_COLOUR, text_font)
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=3)
    return buffer.getvalue()


def _format_caption(result: Segmentation) -> list[str]:
    """Return a summary line, followed by the wrapped review reasons."""
    summary = f"{result.jaw} jaw, {len(result.teeth)} teeth, FDI numbers" if result.teeth else result.class_area_summary
    lines = [summary or result.status]
    for reason in result.review:
        lines += textwrap.wrap(f"review: {escape_control_characters(reason)}", MAX_LINE_LENGTH)
    return lines
