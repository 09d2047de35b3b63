"""The random parameters of one jaw's orthodontic appliance and of its scanning artefacts."""

from dataclasses import dataclass

import numpy as np

_MM_PER_INCH = 25.4
# Height and depth in inches: three round wires, then three rectangular ones.
_WIRE_SECTIONS_INCHES = ((0.014, 0.014), (0.016, 0.016), (0.018, 0.018), (0.016, 0.022), (0.017, 0.025), (0.019, 0.025))


@dataclass(frozen=True)
class Appliance:
    """Lengths are in millimetres."""

    scale: float  # from low-profile metal brackets to ceramic ones
    depth: float  # from the enamel to the facial surface of a bracket
    is_self_ligating: bool  # a clip closes the slot
    ligature_radius: float  # 0 for none
    wire: tuple[float, float] | None  # the archwire's height and depth; None for no archwire
    hook_positions: tuple[int, ...]  # counted from 1 at the midline
    last_position: int
    skip_probability: float
    fillet_radius: float  # of the fillets with which the scanner fills concave edges
    max_web_gap: float  # the scanner bridges narrower gaps between archwire and teeth

    @classmethod
    def sample(cls, rng: np.random.Generator) -> "Appliance":
        is_self_ligating, has_wire = rng.random() < 0.25, rng.random() < 0.8
        has_ligatures = has_wire and not is_self_ligating and rng.random() < 0.85
        height, depth = _WIRE_SECTIONS_INCHES[rng.integers(len(_WIRE_SECTIONS_INCHES))]
        return cls(
            scale=rng.uniform(0.88, 1.15),
            depth=rng.uniform(1.7, 2.3) + 0.2 * is_self_ligating,
            is_self_ligating=is_self_ligating,
            ligature_radius=rng.uniform(0.25, 0.42) if has_ligatures else 0,
            wire=(height * _MM_PER_INCH, depth * _MM_PER_INCH) if has_wire else None,
            hook_positions=((), (3,), (3, 6, 7), (3, 4, 5, 6, 7))[rng.integers(4)],
            last_position=6 if rng.random() < 0.4 else 7,
            skip_probability=0 if rng.random() < 0.6 else rng.uniform(0.05, 0.2),
            fillet_radius=rng.uniform(0.25, 0.6),
            max_web_gap=0 if rng.random() < 0.3 else rng.uniform(1.5, 4),
        )
