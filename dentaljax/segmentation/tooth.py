"""A tooth, and its measurement from face labels."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.scans.pose import Pose
from dentaljax.segmentation.arch import compute_arch_positions
from dentaljax.segmentation.crown_axes import CrownSamples, estimate_crown_axes, measure_mesiodistal_width
from dentaljax.teeth import FDI_BY_UNIVERSAL, GINGIVA, IGNORE_LABEL, PRIMARY_FDI_OFFSET, PRIMARY_TEETH, TOOTH_TYPES, Jaw

PRIMARY_TOOTH_TYPES = (*TOOTH_TYPES[:3], "first molar", "second molar")
PRIMARY_LETTERS = dict(zip(PRIMARY_TEETH, "EDCBAFGHIJONMLKPQRST", strict=True))
TEETH_PER_JAW = 16


@dataclass(frozen=True)
class Tooth:
    """Positions and lengths are in the scan's coordinates and units."""

    fdi: int
    confidence: float  # of the FDI number, from 0 to 1
    centre: tuple[float, float, float]
    width: float  # mesiodistal
    faces: int

    @property
    def universal(self) -> int | str:
        """The Universal number, or the letter of a primary tooth."""
        return PRIMARY_LETTERS.get(self.fdi) or FDI_BY_UNIVERSAL.index(self.fdi)

    @property
    def jaw(self) -> Jaw:
        return "upper" if get_arch_index(self.fdi) <= TEETH_PER_JAW else "lower"

    @property
    def name(self) -> str:
        quadrant, position = divmod(self.fdi, 10)
        side = ("upper right", "upper left", "lower left", "lower right")[(quadrant - 1) % 4]
        if self.fdi in PRIMARY_TEETH:
            return f"{side} primary {PRIMARY_TOOTH_TYPES[position - 1]}"
        return f"{side} {TOOTH_TYPES[position - 1]}"

    def apply_scale(self, factor: float) -> "Tooth":
        x, y, z = self.centre
        return replace(self, centre=(factor * x, factor * y, factor * z), width=factor * self.width)


def get_arch_index(fdi: int) -> int:
    """Return the Universal number of a permanent tooth, or of a primary tooth's successor."""
    return FDI_BY_UNIVERSAL.index(fdi - PRIMARY_FDI_OFFSET if fdi in PRIMARY_TEETH else fdi)


def measure_labelled_teeth(
    scan: Mesh, fdi: Int[np.ndarray, " faces"], pose: Pose, confidences: Mapping[int, float]
) -> tuple[Tooth, ...]:
    """Return the teeth in `fdi`, in arch order. A number that `confidences` lacks has confidence 1."""
    numbers = set(np.unique(fdi).tolist()) - {GINGIVA, IGNORE_LABEL}
    invalid_numbers = sorted(numbers.difference(FDI_BY_UNIVERSAL, PRIMARY_TEETH))
    require(not invalid_numbers, f"face_labels must be FDI numbers, 0 or -1, not {invalid_numbers[:8]}")
    sorted_numbers = sorted(sorted(map(int, numbers)), key=get_arch_index)
    meshes = {number: Mesh(scan.vertices, scan.faces[fdi == number]) for number in sorted_numbers}
    centres = {number: np.average(mesh.centres, 0, mesh.areas.astype(float) + 1e-20) for number, mesh in meshes.items()}
    scale = float(np.linalg.norm(pose[:3, 0]))  # to millimetres
    teeth = []
    for number, mesh in meshes.items():
        samples = CrownSamples.from_mesh(mesh, scale)
        width = measure_mesiodistal_width(samples, estimate_crown_axes(samples, number, pose[:3, :3] / scale), number)
        x, y, z = centres[number].tolist()
        teeth.append(Tooth(number, confidences.get(number, 1.0), (x, y, z), width / scale, len(mesh.faces)))
    return tuple(teeth)


def replace_widths_with_arch_extents(
    teeth: tuple[Tooth, ...], scan: Mesh, fdi: Int[np.ndarray, " faces"], pose: Pose
) -> tuple[Tooth, ...]:
    """Return `teeth` with each `width` measured along the arch, which also holds for two crowns labelled as one."""
    centres = {divmod(get_arch_index(tooth.fdi) - 1, TEETH_PER_JAW): np.array(tooth.centre) for tooth in teeth}
    rotation = pose[:3, :3] / np.linalg.norm(pose[:3, 0])
    extents = []
    for tooth in teeth:
        jaw_index, position = divmod(get_arch_index(tooth.fdi) - 1, TEETH_PER_JAW)
        previous_centre, next_centre = (
            centres.get((jaw_index, position + step), centres[jaw_index, position]) for step in (-1, 1)
        )
        direction = _compute_arch_direction(position + 1, rotation @ (next_centre - previous_centre)) @ rotation
        corners = Mesh(scan.vertices, scan.faces[fdi == tooth.fdi]).corners.reshape(-1, 3)
        extents.append(replace(tooth, width=float(np.ptp(corners @ direction))))
    return tuple(extents)


def _compute_arch_direction(class_index: int, neighbour_offset: Float[np.ndarray, "3"]) -> Float[np.ndarray, "3"]:
    """Return the unit vector between a tooth's neighbours in the occlusal plane, or a typical arch's tangent."""
    direction = neighbour_offset * (1, 1, 0)
    if not direction.any():
        direction = np.subtract(*compute_arch_positions(class_index + np.array([0.1, -0.1])))
    return direction / np.linalg.norm(direction)
