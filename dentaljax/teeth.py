"""Tooth numbers: FDI, and the 17 classes that networks predict.

Classes are ordered along the arch in the occlusal view, so one network segments both jaws:
1..16 are FDI 18..11, 21..28 in the upper jaw and 38..31, 41..48 in the lower. Classes c and 17 - c are the same type.
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Int

from dentaljax.errors import UserError

Jaw = Literal["upper", "lower"]

GINGIVA = 0
IGNORE_LABEL = -1  # class and FDI number of an unlabelled face, which losses and metrics exclude

FDI_BY_CLASS: dict[Jaw, tuple[int, ...]] = {
    "upper": (GINGIVA, *range(18, 10, -1), *range(21, 29)),
    "lower": (GINGIVA, *range(38, 30, -1), *range(41, 49)),
}
TOOTH_TYPES = (
    "central incisor",
    "lateral incisor",
    "canine",
    "first premolar",
    "second premolar",
    "first molar",
    "second molar",
    "third molar",
)
CLASS_NAMES = (
    "gum",
    *(
        f"{upper}/{lower} {TOOTH_TYPES[upper % 10 - 1]}"
        for upper, lower in zip(FDI_BY_CLASS["upper"][1:], FDI_BY_CLASS["lower"][1:], strict=True)
    ),
)
MIRRORED_CLASS = (GINGIVA, *range(16, 0, -1))
FDI_BY_UNIVERSAL = (*FDI_BY_CLASS["upper"], *FDI_BY_CLASS["lower"][1:])  # Universal numbers run 1..32
PRIMARY_TEETH = tuple(10 * quadrant + tooth for quadrant in range(5, 9) for tooth in range(1, 6))  # have no class
PRIMARY_FDI_OFFSET = 40  # from a permanent tooth to its predecessor: 14 replaces 54
# Binary per-face labels beside the class, in channel order. A primary tooth has the class of its successor.
FACE_ATTRIBUTES = ("upper", "primary", "braces", "supernumerary")
BRACES_CLASSES = ("no braces", "braces")
SYNTHETIC_BRACES_PREFIX = "synthetic_braces_on_"  # precedes the name of the dataset that supplies the jaws


def are_tooth_classes(classes: Sequence[str]) -> bool:
    """Return whether `classes` are the tooth classes. Custom classes have no FDI numbers, jaw or mirror mapping."""
    return tuple(classes) == CLASS_NAMES


def convert_fdi_to_classes(fdi: Int[np.ndarray, " faces"], jaw: Jaw) -> Int[np.ndarray, " faces"]:
    """Return the class indices of `fdi`. Reject any value but `GINGIVA`, `IGNORE_LABEL` or a permanent `jaw` tooth."""
    unknown = np.setdiff1d(fdi, (IGNORE_LABEL, *FDI_BY_CLASS[jaw]))
    if unknown.size:
        raise UserError(f"labels {unknown[:8].tolist()} are not FDI numbers of permanent {jaw} teeth")
    table = np.full(50, IGNORE_LABEL, np.int8)  # the last entry is indexed by IGNORE_LABEL
    table[list(FDI_BY_CLASS[jaw])] = np.arange(len(CLASS_NAMES))
    return table[fdi]


def convert_classes_to_fdi(classes: Int[np.ndarray, " faces"], jaw: Jaw) -> Int[np.ndarray, " faces"]:
    return np.array((*FDI_BY_CLASS[jaw], IGNORE_LABEL), np.int8)[classes]


def infer_jaw(fdi: Int[np.ndarray, " faces"]) -> Jaw | Literal[""]:
    """Return the jaw of the majority of the tooth labels in `fdi`, or "" if there are none."""
    upper, lower = (np.isin(fdi, FDI_BY_CLASS[jaw][1:]).sum() for jaw in ("upper", "lower"))
    return "upper" if upper > lower else "lower" if lower else ""


def split_primary_labels(fdi: Int[np.ndarray, " faces"], jaw: Jaw) -> tuple[Int[np.ndarray, " faces"], tuple[int, ...]]:
    """Return each face's class, with primary teeth in their successors' classes, and the classes that are primary."""
    is_primary = np.isin(fdi, PRIMARY_TEETH)
    classes = convert_fdi_to_classes(np.where(is_primary, fdi - PRIMARY_FDI_OFFSET, fdi), jaw)
    return classes, tuple(np.unique(classes[is_primary]).tolist())
