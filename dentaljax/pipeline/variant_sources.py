"""Selects the training jaws from which a run's variants are sampled."""

from functools import lru_cache
from typing import cast

from dentaljax.config import Data
from dentaljax.datasets.splits import RecordReference, compute_digest
from dentaljax.models.method import Example, Method
from dentaljax.scans.variants import LabelledMesh, VariantSource
from dentaljax.teeth import Jaw
from dentaljax.training.examples import SourcePair, derive_variants, has_attribute_outputs

PRIMARY_OVERSAMPLING = 5  # variants of a jaw with primary teeth, for each variant of another jaw


def derive_training_variants(items: list[RecordReference], count: int, data: Data, method: Method) -> list[Example]:
    """Return `count` variants of the labelled `items`, selected round-robin."""
    oversampled = [index for index, item in enumerate(items) if _get_primary_classes(item)]
    schedule = [*range(len(items)), *oversampled * (PRIMARY_OVERSAMPLING - 1) * has_attribute_outputs(method)]

    @lru_cache(maxsize=256)
    def load_source(index: int) -> VariantSource:
        record = items[index].record
        labelled = LabelledMesh(record.mesh, record.labels)
        return VariantSource(labelled, cast(Jaw, record.jaw), _get_primary_classes(items[index]), data.braces_free)

    def load_sources(seed: int) -> SourcePair:
        index = schedule[seed % len(schedule)]
        source, patient_id = load_source(index), items[index].entry.patient_id
        same_patient = (load_source(other) for other, item in enumerate(items) if item.entry.patient_id == patient_id)
        return source, next((other for other in same_patient if {source.jaw, other.jaw} == {"upper", "lower"}), None)

    descriptions = [f"{item.entry!r} {item.dataset.source_key} {_get_primary_classes(item)}" for item in items]
    return derive_variants(
        load_sources, count, compute_digest([*descriptions, f"{schedule} {data.braces_free}"]), method
    )


def _get_primary_classes(item: RecordReference) -> tuple[int, ...]:
    positions = item.primary_positions
    return tuple(tooth for position in positions for tooth in (9 - position, 8 + position))
