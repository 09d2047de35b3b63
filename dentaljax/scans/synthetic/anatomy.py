"""Mean crown forms of the permanent and primary dentitions: lengths in millimetres, angles in degrees."""

from typing import NamedTuple

from dentaljax.teeth import Jaw


class Outline(NamedTuple):
    """The positions of a crown's axial walls at `OUTLINE_LEVELS`, as fractions of its half-width or half-depth."""

    proximal: tuple[float, ...]
    facial: tuple[float, ...]
    lingual: tuple[float, ...]  # negative where the wall has crossed the long axis
    squareness: float  # the superellipse exponent of the cross-section: 2 is an ellipse
    fossa: float = 0.0  # depth of the lingual fossa


class Cusp(NamedTuple):
    mesial: float  # as a fraction of half the crown's width
    facial: float  # as a fraction of half the crown's depth
    drop: float  # below the crown's highest point


class CrownForm(NamedTuple):
    width: float  # mesiodistal
    depth: float  # buccolingual
    height: float  # from the cervix, including the subgingival part
    torque: float  # facial inclination of the long axis
    outline: Outline
    taper: float  # lingual convergence of the proximal walls
    cusps: tuple[Cusp, ...] = ()  # empty for anterior teeth
    incisal_slope: float = 0.0  # of an anterior tooth, on either side of its tip
    skew: float = 0.0  # shears a rectangular cross-section to a rhomboid


OUTLINE_LEVELS = (-0.4, 0.0, 0.2, 0.45, 0.75, 1.0)  # 0 is the cervix and 1 the tip

_INCISOR = Outline(
    proximal=(0.55, 0.7, 0.8, 0.93, 1.0, 0.97),
    facial=(0.7, 0.88, 1.0, 0.94, 0.68, 0.36),
    lingual=(0.7, 0.92, 1.0, 0.8, 0.38, 0.08),
    squareness=2.6,
    fossa=0.85,
)
_CANINE = Outline(
    proximal=(0.6, 0.73, 0.84, 0.97, 1.0, 0.85),
    facial=(0.72, 0.88, 1.0, 0.95, 0.68, 0.3),
    lingual=(0.72, 0.92, 1.0, 0.7, 0.36, 0.05),
    squareness=2.2,
    fossa=0.3,
)
_PREMOLAR = Outline(
    proximal=(0.6, 0.72, 0.84, 0.97, 1.0, 0.78),
    facial=(0.74, 0.88, 1.0, 0.98, 0.86, 0.66),
    lingual=(0.74, 0.86, 0.95, 1.0, 0.92, 0.7),
    squareness=2.4,
)
_MOLAR = Outline(
    proximal=(0.72, 0.8, 0.9, 0.98, 1.0, 0.85),
    facial=(0.8, 0.9, 1.0, 0.99, 0.89, 0.72),
    lingual=(0.8, 0.88, 0.96, 1.0, 0.93, 0.76),
    squareness=2.8,
)


def _make_cusps(*rows: tuple[float, float, float]) -> tuple[Cusp, ...]:
    return tuple(Cusp(*row) for row in rows)


_UPPER_4 = _make_cusps((-0.05, 0.58, 0.0), (0.12, -0.56, 0.8))
_UPPER_5 = _make_cusps((0.05, 0.56, 0.0), (0.1, -0.55, 0.2))
_UPPER_6 = _make_cusps((0.5, 0.58, 0.2), (-0.42, 0.54, 0.2), (0.3, -0.5, 0.0), (-0.55, -0.55, 0.3))
_UPPER_7 = _make_cusps((0.48, 0.58, 0.1), (-0.42, 0.52, 0.4), (0.22, -0.52, 0.0), (-0.6, -0.48, 0.7))
_UPPER_8 = _make_cusps((0.45, 0.52, 0.1), (-0.45, 0.42, 0.5), (0.0, -0.5, 0.0))
_LOWER_4 = _make_cusps((0.0, 0.32, 0.0), (0.05, -0.62, 2.0))
_LOWER_5 = _make_cusps((0.0, 0.45, 0.0), (0.35, -0.58, 0.7), (-0.45, -0.55, 1.1))
_LOWER_6 = _make_cusps(
    (0.55, 0.5, 0.2), (-0.12, 0.58, 0.3), (-0.68, 0.34, 0.6), (0.48, -0.58, 0.0), (-0.42, -0.58, 0.1)
)
_LOWER_7 = _make_cusps((0.45, 0.5, 0.2), (-0.45, 0.5, 0.3), (0.45, -0.56, 0.0), (-0.45, -0.56, 0.1))

# From the central incisor to the third molar.
PERMANENT_FORMS: dict[Jaw, tuple[CrownForm, ...]] = {
    "upper": (
        CrownForm(8.5, 7.0, 10.5, 25, _INCISOR, taper=0.2),
        CrownForm(6.5, 6.0, 9.0, 24, _INCISOR, taper=0.2, incisal_slope=0.1),
        CrownForm(7.5, 8.0, 10.0, 15, _CANINE, taper=0.16, incisal_slope=0.68),
        CrownForm(7.0, 9.0, 8.5, 5, _PREMOLAR, taper=0.12, cusps=_UPPER_4),
        CrownForm(7.0, 9.0, 8.0, 4, _PREMOLAR, taper=0.04, cusps=_UPPER_5),
        CrownForm(10.0, 11.0, 7.5, 4, _MOLAR, taper=0.0, cusps=_UPPER_6, skew=0.12),
        CrownForm(9.0, 11.0, 7.0, 9, _MOLAR, taper=0.08, cusps=_UPPER_7, skew=0.16),
        CrownForm(8.5, 10.0, 6.5, 13, _MOLAR, taper=0.18, cusps=_UPPER_8, skew=0.1),
    ),
    "lower": (
        CrownForm(5.0, 6.0, 9.0, 20, _INCISOR, taper=0.18),
        CrownForm(5.5, 6.5, 9.5, 18, _INCISOR, taper=0.18),
        CrownForm(7.0, 7.5, 11.0, 10, _CANINE, taper=0.16, incisal_slope=0.55),
        CrownForm(7.0, 7.5, 8.5, 0, _PREMOLAR, taper=0.18, cusps=_LOWER_4),
        CrownForm(7.0, 8.0, 8.0, -7, _PREMOLAR, taper=0.02, cusps=_LOWER_5),
        CrownForm(11.0, 10.5, 7.5, -11, _MOLAR, taper=0.06, cusps=_LOWER_6),
        CrownForm(10.5, 10.0, 7.0, -15, _MOLAR, taper=0.03, cusps=_LOWER_7),
        CrownForm(10.0, 9.5, 7.0, -19, _MOLAR, taper=0.05, cusps=_LOWER_7),
    ),
}

_UPPER_PRIMARY_4 = _make_cusps((0.25, 0.55, 0.0), (-0.5, 0.5, 0.5), (0.1, -0.52, 0.1))
_LOWER_PRIMARY_4 = _make_cusps((0.42, 0.3, 0.0), (-0.45, 0.42, 0.6), (0.35, -0.45, 0.1), (-0.5, -0.55, 0.8))

# From the central incisor to the second molar, which resembles a small first permanent molar.
PRIMARY_FORMS: dict[Jaw, tuple[CrownForm, ...]] = {
    "upper": (
        CrownForm(6.5, 5.0, 6.4, 12, _INCISOR, taper=0.18),
        CrownForm(5.2, 4.6, 6.0, 12, _INCISOR, taper=0.18, incisal_slope=0.1),
        CrownForm(6.9, 6.4, 6.9, 8, _CANINE, taper=0.16, incisal_slope=0.5),
        CrownForm(7.2, 8.5, 5.7, 2, _MOLAR, taper=0.18, cusps=_UPPER_PRIMARY_4, skew=0.15),
        CrownForm(8.8, 9.9, 6.0, 2, _MOLAR, taper=0.03, cusps=_UPPER_6, skew=0.14),
    ),
    "lower": (
        CrownForm(4.1, 4.0, 5.6, 8, _INCISOR, taper=0.16),
        CrownForm(4.6, 4.3, 5.9, 8, _INCISOR, taper=0.16),
        CrownForm(5.7, 5.4, 6.8, 5, _CANINE, taper=0.16, incisal_slope=0.45),
        CrownForm(7.9, 7.0, 6.2, -5, _MOLAR, taper=0.06, cusps=_LOWER_PRIMARY_4, skew=0.1),
        CrownForm(9.9, 8.8, 6.0, -8, _MOLAR, taper=0.05, cusps=_LOWER_6),
    ),
}
