"""The result type of `segment`."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

from dentaljax.errors import require
from dentaljax.geometry.mesh import Mesh
from dentaljax.labels.scan_identity import compute_tolerance
from dentaljax.segmentation.tooth import Tooth, measure_labelled_teeth
from dentaljax.teeth import IGNORE_LABEL, Jaw

COPY_OF_FACE_LABELS = np.empty(0, np.int8)  # the default of `predicted_labels`, recognised by identity


@dataclass(frozen=True, eq=False)
class Segmentation:
    """`face_labels` may be edited in place or replaced: `teeth`, `jaw` and `status` are derived from it."""

    scan: Mesh = field(repr=False)  # the input mesh, unmodified
    predicted_jaw: Jaw | Literal[""]
    face_labels: Int[np.ndarray, " faces"] = field(repr=False)  # FDI numbers; 0 is gingiva
    predicted_teeth: tuple[Tooth, ...]
    pose: Float[np.ndarray, "4 4"] = field(repr=False)  # from the file's coordinates and units to the standard frame
    units: str = "millimetres"
    review: tuple[str, ...] = ()  # the reasons to review the prediction
    classes: tuple[str, ...] = ()  # custom class names, which `face_labels` then index; empty for tooth classes
    accepted: bool = False
    # None if `face_labels` are known to be corrected and the prediction is no longer available.
    predicted_labels: Int[np.ndarray, " faces"] | None = field(default_factory=lambda: COPY_OF_FACE_LABELS, repr=False)
    _teeth_cache: dict[bytes, tuple[Tooth, ...]] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.predicted_labels is COPY_OF_FACE_LABELS:
            object.__setattr__(self, "predicted_labels", self.face_labels.copy())

    @property
    def is_corrected(self) -> bool:
        return self.predicted_labels is None or not np.array_equal(self.face_labels, self.predicted_labels)

    @property
    def is_verified(self) -> bool:
        """Whether the labels count as ground truth."""
        return self.accepted or self.is_corrected

    @property
    def teeth(self) -> tuple[Tooth, ...]:
        """The teeth in arch order. A tooth whose faces or number were corrected has confidence 1."""
        if self.classes or not self.is_verified:
            return self.predicted_teeth
        if (key := self.face_labels.tobytes()) not in self._teeth_cache:
            self._teeth_cache.clear()
            self._teeth_cache[key] = self._measure_teeth()
        return self._teeth_cache[key]

    @property
    def jaw(self) -> Jaw | Literal[""]:
        """The jaw with the most tooth faces, or "" if there are no teeth."""
        if not self.is_verified:
            return self.predicted_jaw
        face_counts = Counter[Jaw]()
        for tooth in self.teeth:
            face_counts[tooth.jaw] += tooth.faces
        return face_counts.most_common(1)[0][0] if face_counts else ""

    @property
    def class_area_summary(self) -> str:
        """The percentage of the surface area in each of `classes`, as text."""
        areas = np.bincount(self.face_labels.astype(int) - IGNORE_LABEL, self.scan.areas)
        fractions = zip(self.classes, areas[1:] / areas.sum(), strict=False)
        return ", ".join(f"{name} {fraction:.1%}" for name, fraction in fractions if fraction)

    @property
    def status(self) -> Literal["ok", "review", "no teeth found"]:
        if not (self.teeth or self.classes):
            return "no teeth found"
        return "review" if self.review and not self.is_verified else "ok"

    def check_labels(self) -> None:
        labels, face_count = self.face_labels, len(self.scan.faces)
        require(
            labels.shape == (face_count,) and labels.dtype.kind in "iu",
            f"face_labels must be {face_count:,} integers, one per face, not {labels.dtype} of shape {labels.shape}",
        )
        if class_count := len(self.classes):
            invalid_labels = np.setdiff1d(labels, range(IGNORE_LABEL, class_count))[:8].tolist()
            require(
                not invalid_labels,
                f"face_labels must be class indices from 0 to {class_count - 1}, or -1, not {invalid_labels}",
            )

    def _measure_teeth(self) -> tuple[Tooth, ...]:
        self.check_labels()
        predicted, tolerance = {tooth.fdi: tooth for tooth in self.predicted_teeth}, compute_tolerance(self.scan)
        teeth = []
        for tooth in measure_labelled_teeth(self.scan, self.face_labels, self.pose, {}):
            predicted_tooth = predicted.get(tooth.fdi, tooth)
            is_unchanged = predicted_tooth.faces == tooth.faces and np.allclose(
                predicted_tooth.centre, tooth.centre, 0, tolerance
            )
            teeth.append(replace(tooth, confidence=predicted_tooth.confidence) if is_unchanged else tooth)
        return tuple(teeth)
