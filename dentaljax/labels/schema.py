"""Label schemas (`labelling.json`): tooth numbering, cell array name, colour palette and custom classes."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped, UInt8

from dentaljax.errors import UserError, require
from dentaljax.io.names import escape_control_characters
from dentaljax.io.scan import MAX_BYTES, Scan
from dentaljax.labels.conversion import Palette, convert_colours_to_fdi, convert_vertex_to_face_labels
from dentaljax.system.files import SURROGATE_ESCAPES, read_text
from dentaljax.teeth import FDI_BY_CLASS, FDI_BY_UNIVERSAL, GINGIVA, IGNORE_LABEL, PRIMARY_TEETH

Numbering = Mapping[int, int]  # stored label to FDI number

NUMBERINGS: dict[str, Numbering] = {
    "fdi": {number: number for number in (*FDI_BY_UNIVERSAL, *PRIMARY_TEETH)},
    "universal": dict(enumerate(FDI_BY_UNIVERSAL)),
}
TOOTH_ARRAY_NAMES = (*NUMBERINGS, "label", "labels")
CLASS_ARRAY_NAMES = ("label", "labels", "mask")
CUSTOM_NUMBERING = "classes"  # the `numbering` of a label file whose labels index a list of custom classes
MAX_CLASS_COUNT = 127  # labels are stored in a byte
MAX_UNKNOWN_COLOUR_FRACTION = 0.5  # of vertices; above it, the colours are a texture
NUMBERING_HINT = 'state the numbering in the label file or labelling.json, as in {"numbering": "universal"}'


@dataclass(frozen=True)
class LabelSchema:
    numbering: Numbering | None = None
    array: str = ""
    palette: Palette | None = None
    classes: tuple[str, ...] = ()  # custom class names; labels are then indices into them, not FDI numbers

    def extract_embedded_labels(self, scan: Scan) -> Int[np.ndarray, " faces"] | None:
        """Return the face labels in `scan`'s cell arrays or colours, or None if it has none."""
        arrays = {name.lower(): values for name, values in scan.cell_arrays.items()}
        for name in [self.array.lower()] if self.array else CLASS_ARRAY_NAMES if self.classes else TOOTH_ARRAY_NAMES:
            if name in arrays:
                numbers = parse_integers(arrays[name], f"the cell array {name!r}")
                if self.classes:
                    return numbers
                return convert_to_fdi(
                    numbers, NUMBERINGS.get(name) or self.numbering or _infer_numbering(numbers, name)
                )
        if self.array and arrays:
            raise UserError(f"expected the cell array {self.array!r}; found {', '.join(scan.cell_arrays)}")
        if not self.palette or (colour_labels := _extract_colour_labels(scan, self.palette)) is None:
            return None
        universal = NUMBERINGS["universal"]
        is_universal = self.numbering == universal and max(self.palette.values()) <= max(universal)
        return convert_to_fdi(colour_labels, universal) if is_universal else colour_labels


def _extract_colour_labels(scan: Scan, palette: Palette) -> Int[np.ndarray, " faces"] | None:
    """Return the face labels that `palette` encodes, or None if the colours are absent or a scanned texture."""

    def decode_colours(
        colours: UInt8[np.ndarray, "rows 3"], indices: Int[np.ndarray, "..."]
    ) -> Int[np.ndarray, " rows"]:
        labels = convert_colours_to_fdi(colours, palette)
        unknown = set(map(tuple, colours[indices][labels[indices] == IGNORE_LABEL].tolist())).difference(palette)
        require(not unknown, f"the palette lacks the scan's colours {sorted(unknown)[:4]}")
        return labels

    if scan.face_colours is not None:
        return decode_colours(scan.face_colours, np.arange(len(scan.faces)))
    if scan.vertex_colours is None:
        return None
    if np.mean(convert_colours_to_fdi(scan.vertex_colours, palette) == IGNORE_LABEL) > MAX_UNKNOWN_COLOUR_FRACTION:
        return None
    return convert_vertex_to_face_labels(scan, decode_colours(scan.vertex_colours, scan.faces))


def read_label_schema(path: Path) -> LabelSchema:
    settings = read_json_object(path)
    if unknown := settings.keys() - {"numbering", "array", "palette", "classes"}:
        raise UserError(f"{path}: unknown key {min(unknown)!r}; expected numbering, array, palette or classes")
    try:
        numbering, palette = parse_numbering(settings.get("numbering")), _parse_palette(settings.get("palette", {}))
        return LabelSchema(numbering, str(settings.get("array", "")), palette, _parse_class_names(settings))
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _parse_class_names(settings: dict[str, Any]) -> tuple[str, ...]:
    if "classes" not in settings:
        return ()
    names = settings["classes"]
    require("numbering" not in settings, "`numbering` and `classes` are mutually exclusive")
    require(
        isinstance(names, list)
        and all(isinstance(name, str) and name.strip() for name in names)
        and 2 <= len(set(names)) == len(names) <= MAX_CLASS_COUNT,
        f'`classes` must be 2 to {MAX_CLASS_COUNT} different names, such as ["other", "attachment"], not {names!r:.60}',
    )
    require(not SURROGATE_ESCAPES.search("".join(names)), "a class name is not UTF-8: save the file as UTF-8")
    return tuple(map(escape_control_characters, names))


def read_json_object(path: Path) -> dict[str, Any]:
    is_too_large = path.exists() and path.stat().st_size > MAX_BYTES
    require(not is_too_large, f"{path}: the file size is over the limit of {MAX_BYTES / 1e9:.0f} GB")
    try:
        content = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}: the file is not valid JSON ({error})") from None
    if not isinstance(content, dict):
        raise UserError(f"{path}: expected a JSON object, not {content!r:.40}")
    return content


def parse_numbering(value: Any) -> Numbering | None:
    try:
        if isinstance(value, dict):
            return {GINGIVA: GINGIVA} | {
                int(key): _parse_label(fdi, f"numbering[{key!r}]") for key, fdi in value.items()
            }
        return None if value is None else NUMBERINGS[str(value).strip().lower()]
    except (KeyError, ValueError, TypeError):
        raise UserError(
            f'`numbering` must be "fdi", "universal" or a mapping such as {{"1": 21}}, not {value!r:.40}'
        ) from None


def parse_integers(values: Any, description: str) -> Int[np.ndarray, " labels"]:
    try:
        numbers: Shaped[np.ndarray, " labels"] = np.asarray(values, float)
        if numbers.ndim == 1 and (np.abs(numbers) < 2**31).all() and (numbers % 1 == 0).all():
            return numbers.astype(np.int64)
    except (ValueError, TypeError, OverflowError):
        pass
    raise UserError(f"{description} must be a list of integers")


def convert_to_fdi(numbers: Int[np.ndarray, " labels"], numbering: Numbering) -> Int[np.ndarray, " labels"]:
    present, inverse = np.unique(numbers, return_inverse=True)
    table = {IGNORE_LABEL: IGNORE_LABEL, **numbering}
    unknown = [number for number in present.tolist() if number not in table]
    if unknown:
        raise UserError(f"labels {unknown[:8]} are unknown tooth numbers: correct them, or {NUMBERING_HINT}")
    return np.array([table[number] for number in present.tolist()], np.int64)[inverse]


def infer_universal_jaw(teeth: set[int]) -> str:
    """Return the jaw whose Universal numbers include all of `teeth`, or "" if there is none."""
    jaws = {"upper": range(1, 17), "lower": range(17, 33)}
    return next((jaw for jaw, numbers in jaws.items() if teeth and teeth <= set(numbers)), "")


def _infer_numbering(numbers: Int[np.ndarray, " faces"], array: str) -> Numbering:
    """Return the FDI numbering. Reject `numbers` that could also be Universal numbers or class indices."""
    teeth = set(np.unique(numbers).tolist()) - {GINGIVA, IGNORE_LABEL, *PRIMARY_TEETH}
    is_fdi = any(teeth <= set(jaw) for jaw in FDI_BY_CLASS.values())
    if teeth and (infer_universal_jaw(teeth) or not is_fdi):
        raise UserError(f"labels {min(teeth)}-{max(teeth)} in the cell array {array!r} are ambiguous: {NUMBERING_HINT}")
    return NUMBERINGS["fdi"]


def _parse_palette(palette: Any) -> Palette:
    require(isinstance(palette, dict), 'the palette must be an object such as {"255,255,255": 0, "255,0,0": 11}')
    return {_parse_colour(key): _parse_label(label, f"palette[{key!r}]") for key, label in palette.items()}


def _parse_colour(text: str) -> tuple[int, int, int]:
    with suppress(ValueError):
        red, green, blue = channels = tuple(map(int, text.split(",")))
        if all(0 <= channel <= 255 for channel in channels):
            return red, green, blue
    raise UserError(f'palette key {text!r:.40} must be three integers from 0 to 255, such as "255,0,0"')


def _parse_label(value: Any, parameter: str) -> int:
    with suppress(ValueError, TypeError, OverflowError):
        if (
            not isinstance(value, bool)
            and float(value).is_integer()
            and IGNORE_LABEL <= float(value) <= MAX_CLASS_COUNT
        ):
            return int(float(value))
    raise UserError(f"{parameter} must be an integer from {IGNORE_LABEL} to {MAX_CLASS_COUNT}, not {value!r:.40}")
