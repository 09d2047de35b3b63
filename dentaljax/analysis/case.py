"""The analysis of a case: one jaw, or the two jaws of a patient."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

import numpy as np
from jaxtyping import Float

from dentaljax.analysis.jaw import JawAnalysis, analyse_jaw
from dentaljax.analysis.measurements import Value, measure_case
from dentaljax.analysis.occlusion import Occlusion
from dentaljax.analysis.overrides import LandmarkOverrides
from dentaljax.analysis.surface import list_jaws
from dentaljax.analysis.tooth import ToothAnalysis
from dentaljax.errors import require
from dentaljax.segmentation.result import Segmentation
from dentaljax.teeth import Jaw


@dataclass(frozen=True, eq=False)
class CaseAnalysis:
    """Positions are in the scans' coordinates and units, and lengths in millimetres."""

    jaws: dict[Jaw, JawAnalysis]
    measurements: dict[str, Value | None]
    unavailable: dict[str, str]  # the reason for each measurement that is None
    occlusion: Occlusion | None = field(repr=False)  # None for one jaw

    @property
    def teeth(self) -> tuple[ToothAnalysis, ...]:
        return tuple(tooth for jaw in self.jaws.values() for tooth in jaw.teeth.values())

    @property
    def review(self) -> tuple[str, ...]:
        return tuple(f"{name} jaw: {reason}" for name, jaw in self.jaws.items() for reason in jaw.review)

    @property
    def warnings(self) -> tuple[str, ...]:
        """Unusual values, which may be the patient's anatomy and so do not change `status`."""
        warnings = [warning for jaw in self.jaws.values() for warning in jaw.warnings]
        if self.occlusion and self.occlusion.warning:
            warnings.append(f"check the bite registration: {self.occlusion.warning}")
        return tuple(warnings)

    @property
    def status(self) -> Literal["ok", "review"]:
        return "review" if self.review else "ok"

    @property
    def is_in_occlusion(self) -> bool:
        return self.occlusion is not None and not self.occlusion.rejection_reason

    def compute_contact_map(self, jaw: Jaw) -> Float[np.ndarray, " faces"] | None:
        """Return the distance in millimetres from each face of the scan of `jaw` to the opposing teeth.

        It is negative for a penetration, and infinite on gingiva and beyond 2 mm. Return None without an occlusion.
        """
        return self.occlusion.compute_contact_map(jaw) if self.occlusion and self.is_in_occlusion else None


def analyse_segmentations(
    upper: Segmentation | None, lower: Segmentation | None, landmark_overrides: LandmarkOverrides | None = None
) -> CaseAnalysis:
    """A segmentation of both jaws also supplies the jaw whose argument is None."""
    require(upper or lower, "upper and lower are both None: expected at least one jaw")
    sources: dict[Jaw, Segmentation] = {}
    arguments: dict[Jaw, tuple[Segmentation | None, ...]] = {"upper": (upper, lower), "lower": (lower, upper)}
    for jaw, (segmentation, other) in arguments.items():
        if segmentation:
            found = " and ".join(list_jaws(segmentation)) or "no"
            require(jaw in found, f"{jaw} must be a scan of the {jaw} jaw, but it has {found} teeth")
        if source := segmentation or (other if other and jaw in list_jaws(other) else None):
            sources[jaw] = source
    with ThreadPoolExecutor(len(sources)) as executor:
        analyses = executor.map(partial(analyse_jaw, overrides=landmark_overrides or {}), sources.values(), sources)
        jaws = dict(zip(sources, analyses, strict=True))
    occlusion = Occlusion(jaws["upper"], jaws["lower"]) if len(jaws) == 2 else None
    return CaseAnalysis(jaws, *measure_case(jaws, occlusion), occlusion)


def assign_jaws(segmentations: Iterable[Segmentation]) -> tuple[Segmentation | None, Segmentation | None]:
    """Return the upper and the lower jaw. A scan of one jaw takes precedence over a scan of both."""
    segmentations = list(segmentations)
    assigned = []
    for jaw in ("upper", "lower"):
        candidates = [result for result in segmentations if list_jaws(result) == [jaw]]
        candidates = candidates or [result for result in segmentations if jaw in list_jaws(result)]
        require(len(candidates) < 2, f"expected one scan of the {jaw} jaw, but found {len(candidates)}")
        assigned.append(candidates[0] if candidates else None)
    require(any(assigned), "no teeth found")
    return assigned[0], assigned[1]
