"""Model-labelled corrections to 3D-IOSSeg's tooth numbers, from crown areas and renderings. Not dentist-verified.

Some published labels number consecutively across a missing premolar, and so give a first molar position 5. Others do
so across a missing incisor, or give a canine the position of the missing premolar distal to it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int


class Shift(NamedTuple):
    """Adds `offset` to the published positions from `first_position` on, in one FDI quadrant."""

    quadrant: int
    first_position: int
    offset: int


CORRECTIONS: dict[str, tuple[Shift, ...]] = {
    "004_L": (Shift(4, 5, 1),),
    "004_U": (Shift(1, 5, 1), Shift(2, 5, 1)),
    "009_L": (Shift(3, 5, 1), Shift(4, 5, 1)),
    "009_U": (Shift(1, 5, 1), Shift(2, 5, 1)),
    "051_U": (Shift(2, 5, 1),),
    "069_L": (Shift(3, 5, 1), Shift(4, 5, 1)),
    # Missing incisors: the canine is published as 2. Quadrant 4 of 068 also lacks a premolar.
    "068_L": (Shift(3, 2, 1), Shift(4, 2, 1), Shift(4, 4, 1)),
    "091_L": (Shift(4, 2, 1),),
    # The canines are published as 4.
    "038_L": (Shift(3, 4, -1), Shift(3, 5, 1)),
    "078_U": (Shift(1, 4, -1), Shift(1, 5, 1), Shift(2, 4, -1), Shift(2, 5, 1)),
    # Mixed dentition: the primary molars are published as 5 and 6, and the first permanent molar as 7.
    "096_L": (Shift(3, 5, -1), Shift(4, 5, -1)),
    "096_U": (Shift(1, 5, -1), Shift(2, 5, -1)),
}
# Training jaws with primary teeth, which are published under their successors' numbers: the positions, on both sides.
PRIMARY_POSITIONS: dict[str, tuple[int, ...]] = {"072_L": (3, 4, 5), "072_U": (3, 4, 5)}


def correct_labels(published: Int[np.ndarray, " faces"], shifts: tuple[Shift, ...]) -> Int[np.ndarray, " faces"]:
    corrected = published.copy()
    for quadrant, first_position, offset in shifts:
        corrected[(published // 10 == quadrant) & (published % 10 >= first_position)] += offset
    return corrected
