"""The label colours of every image, page and mesh file."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int, UInt8

from dentaljax.teeth import FDI_BY_CLASS, IGNORE_LABEL, PRIMARY_FDI_OFFSET, PRIMARY_TEETH

_GINGIVA_COLOUR = "f4cbc8"
_IGNORE_COLOUR = "a0a0a0"
# From the central incisor to the third molar. A tooth type has one hue, and the side determines its lightness.
_DARK_COLOURS = ("3f7fdb", "f58a2e", "3fa95a", "9a62cf", "e6bd1e", "1fb0b8", "e0485a", "85683a")
_LIGHT_COLOURS = ("9fd0fa", "ffbf78", "9be08f", "cdb0f2", "faec82", "8ae6dc", "f784b8", "bcb072")
_TOOTH_COLOURS = (*_DARK_COLOURS[::-1], *_LIGHT_COLOURS)
_CLASS_COLOURS = np.array(
    [list(bytes.fromhex(colour)) for colour in (_GINGIVA_COLOUR, *_TOOTH_COLOURS, _IGNORE_COLOUR)], np.uint8
)

# One row per byte value, so that IGNORE_LABEL selects the last row both as -1 and as 255.
FDI_COLOURS = np.tile(_CLASS_COLOURS[IGNORE_LABEL], (256, 1))
FDI_COLOURS[np.array(list(FDI_BY_CLASS.values()))] = _CLASS_COLOURS[:-1]
FDI_COLOURS[list(PRIMARY_TEETH)] = FDI_COLOURS[np.array(PRIMARY_TEETH) - PRIMARY_FDI_OFFSET]


def get_class_colours(classes: Int[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape 3"]:
    """Return RGB values in [0, 1]. Class indices above 16 cycle through the tooth colours."""
    return (_CLASS_COLOURS / 255)[np.where(classes > 0, (classes - 1) % len(_TOOTH_COLOURS) + 1, classes)]


def build_palette(custom_classes: Sequence[str]) -> UInt8[np.ndarray, "labels 3"]:
    """Return RGB colours indexed by class, or by FDI number if `custom_classes` is empty."""
    if not custom_classes:
        return FDI_COLOURS
    labels = np.arange(len(FDI_COLOURS))
    colours = get_class_colours(np.where(labels < len(custom_classes), labels, IGNORE_LABEL))
    return np.rint(255 * colours).astype(np.uint8)
