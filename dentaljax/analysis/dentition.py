"""Access to the teeth that a measurement needs, with the reason when one cannot be taken."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from dentaljax.analysis.jaw import JawAnalysis
from dentaljax.analysis.occlusion import Occlusion
from dentaljax.analysis.tooth import ToothAnalysis
from dentaljax.segmentation.crown_axes import is_upper_tooth
from dentaljax.teeth import PRIMARY_FDI_OFFSET, Jaw

QUADRANTS: dict[Jaw, tuple[int, int]] = {"upper": (10, 20), "lower": (40, 30)}  # right, left


class UnavailableError(Exception):
    """A measurement cannot be taken. The message is the reason."""


@dataclass(frozen=True, eq=False)
class Dentition:
    """Teeth in millimetres, in the standard frame of one jaw."""

    teeth: Mapping[int, ToothAnalysis]
    jaws: Mapping[Jaw, JawAnalysis]

    @classmethod
    def from_jaws(cls, jaws: Mapping[Jaw, JawAnalysis], frame_jaw: Jaw) -> "Dentition":
        """If `frame_jaw` is not in `jaws`, the teeth are those of the other jaw in its own frame."""
        pose = jaws.get(frame_jaw, next(iter(jaws.values()))).pose
        teeth = {fdi: tooth.apply_transform(pose) for jaw in jaws.values() for fdi, tooth in jaw.teeth.items()}
        return cls(teeth, jaws)

    def get_jaw_teeth(self, jaw: Jaw) -> list[ToothAnalysis]:
        """Return all teeth of `jaw`, in arch order."""
        return [self.teeth[fdi] for fdi in self.jaws[jaw].teeth]

    def get_teeth(self, numbers: Iterable[int]) -> list[ToothAnalysis]:
        """Return the permanent teeth `numbers`, or raise `UnavailableError`."""
        numbers = list(numbers)
        absent = sorted(fdi for fdi in numbers if fdi not in self.teeth)
        for jaw in ("upper" if is_upper_tooth(fdi) else "lower" for fdi in absent):
            if jaw not in self.jaws:
                raise UnavailableError(f"the case has no {jaw} jaw")
        primary = [fdi + PRIMARY_FDI_OFFSET for fdi in absent if fdi + PRIMARY_FDI_OFFSET in self.teeth]
        missing = [fdi for fdi in absent if fdi + PRIMARY_FDI_OFFSET not in self.teeth]
        causes = {"missing teeth": missing, "primary teeth": primary}
        if absent:
            raise UnavailableError("; ".join(f"{k}: {', '.join(map(str, v))}" for k, v in causes.items() if v))
        return [self.teeth[fdi] for fdi in numbers]


@dataclass(frozen=True, eq=False)
class Bite:
    """Both jaws in occlusion, in the upper jaw's frame: +x is the patient's right, +y posterior and +z inferior."""

    dentition: Dentition
    occlusion: Occlusion


def list_arch_numbers(jaw: Jaw, last_position: int) -> list[int]:
    """Return the FDI numbers from `last_position` on the right to `last_position` on the left."""
    right, left = QUADRANTS[jaw]
    return [*range(right + last_position, right, -1), *range(left + 1, left + last_position + 1)]
