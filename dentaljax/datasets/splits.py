"""Selects the scans that a run trains, validates and tests on."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import accumulate
from pathlib import Path

import tfds_builders
from dentaljax.config import Data, Stage
from dentaljax.datasets.patient_matching import compute_patient_keys
from dentaljax.errors import require
from dentaljax.geometry.near_duplicates import Shape, SignatureIndex
from dentaljax.io.patients import normalise_patient_id
from dentaljax.scans.record import Record
from dentaljax.teeth import BRACES_CLASSES, are_tooth_classes
from tfds_builders import Dataset, Entry
from tfds_builders.iosseg_corrections import PRIMARY_POSITIONS
from tfds_builders.plan import SPLITS

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordReference:
    dataset: Dataset
    split: str
    row_index: int

    @property
    def entry(self) -> Entry:
        return self.dataset.index[self.split][self.row_index]

    @property
    def record(self) -> Record:
        return self.dataset.splits[self.split][self.row_index]

    @property
    def shape(self) -> Shape:
        return self.dataset.get_shape(self.split, self.row_index)

    @property
    def primary_positions(self) -> tuple[int, ...]:
        """The quadrant positions of primary teeth that are labelled with their successors' numbers."""
        return PRIMARY_POSITIONS.get(self.entry.scan_id.upper(), ()) if self.dataset.builder_name == "iosseg" else ()


type References = list[RecordReference]


@dataclass(frozen=True)
class Splits:
    dataset: Dataset  # the labelled dataset, if there is one
    train: References
    validation: References
    test: References
    unlabelled: References
    synthetic: References  # labelled, and used only for training

    def get_stage_scans(self, stage: Stage) -> References:
        if stage == "evaluate":
            return self.test
        return self.train + self.synthetic + ([] if stage == "finetune" else self.unlabelled)

    def get_variant_count(self, data: Data) -> int:
        """Return `data.variants`, or 0 if no training scan has tooth labels to derive variants from."""
        return data.variants if self.train and are_tooth_classes(self.dataset.classes) else 0

    def compute_stage_digest(self, stage: Stage) -> str:
        """Return a hash of the training and validation data of `stage`."""
        entries = [scan.entry for scan in self.get_stage_scans(stage) + self.validation]
        return compute_digest(
            entry.geometry_hash + (entry.labels_hash if stage == "finetune" else "") for entry in entries
        )

    def __str__(self) -> str:
        counts = {split: len(getattr(self, split)) for split in (*SPLITS, "synthetic")}
        return f"{self.dataset.name}: " + ", ".join(f"{count} {split}" for split, count in counts.items() if count)


def compute_digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("\n".join(texts).encode()).hexdigest()[:16]


def get_dataset_name(data: Data) -> str:
    return data.name or (tfds_builders.detect_dataset_name(Path(data.dir)) if data.dir else "synthetic")


def resolve_data_config(data: Data) -> Data:
    """Return `data`, with `name="braces"` and no source replaced by synthetic braces on synthetic jaws."""
    is_generated = data.name == "braces" and not (data.dir or data.built)
    return replace(data, name="synthetic", add_braces=True) if is_generated else data


def prepare_dataset(data: Data, data_dir: Path | None = None, labelled: bool | None = None) -> Dataset:
    """Return the dataset that `data` specifies, and build it first if it is missing or stale."""
    data = resolve_data_config(data)
    require(not (data.built and data.dir), "set either data.dir or data.built, not both")
    directory = data.built or tfds_builders.build_dataset(
        get_dataset_name(data),
        Path(data.dir) if data.dir else None,
        data_dir,
        split=data.split,
        labelled=labelled,
        patients=data.synthetic_patients,
        corrected=data.corrected_labels,
    )
    dataset = tfds_builders.open_dataset(Path(directory))
    require(
        data.name in ("", dataset.builder_name),
        f"data.built={data.built} contains {dataset.name}; expected data.name={data.name}",
    )
    if data.add_braces and tuple(dataset.classes) != BRACES_CLASSES:
        return tfds_builders.open_dataset(tfds_builders.build_bonded_dataset(dataset, data_dir, data.braces_scans))
    return dataset


def open_splits(data: Data) -> Splits:
    datasets = []
    if data.name or data.dir or data.built or not data.unlabelled_dir:
        datasets.append(prepare_dataset(data))
    require(datasets or not data.add_braces, "data.add_braces needs jaws with labelled teeth")
    if data.unlabelled_dir:
        datasets.append(prepare_dataset(Data("scan_folder", data.unlabelled_dir), labelled=False))

    train, validation, test, unlabelled = (_list_references(datasets, split) for split in SPLITS)
    if data.extra_dir:
        extra = _open_extra_scans(data.extra_dir, datasets[0].classes)
        train += _filter_additional_scans(extra, train, held_out=validation + test)
    train, listed = _partition_by_patient(train, set(data.validation_patients))
    validation += listed
    if train and not validation:
        train, validation = _hold_out_validation(train, data.validation)
    if duplicates := _find_duplicates(train, held_out=validation + test):
        examples = ", ".join(train[index].entry.scan_id for index in sorted(duplicates)[:3])
        logger.warning(
            "left out %d training scans that duplicate validation or test scans (%s)", len(duplicates), examples
        )
        train = [scan for index, scan in enumerate(train) if index not in duplicates]
    unlabelled = _filter_additional_scans(unlabelled, train, held_out=validation + test)
    if not train and not validation:
        unlabelled, validation = _hold_out_validation(unlabelled, data.validation)
        unlabelled = _filter_additional_scans(unlabelled, [], held_out=validation)
    train, label_free = select_labelled_fraction(train, data.label_fraction)
    synthetic = _open_synthetic_scans(data.extra_synthetic)
    if not are_tooth_classes(datasets[0].classes):
        label_free, synthetic = label_free + synthetic, []
    return Splits(datasets[0], train, validation if data.validation else [], test, unlabelled + label_free, synthetic)


def select_labelled_fraction(scans: References, fraction: float) -> tuple[References, References]:
    """Return whole patients with about `fraction` of `scans`, and the rest. Smaller fractions give subsets."""
    scan_counts = Counter(scan.entry.patient_id for scan in scans)
    patients = sorted(scan_counts, key=lambda patient: compute_digest(["labels", patient]))
    errors = [abs(total - fraction * len(scans)) for total in accumulate(scan_counts[name] for name in patients)]
    return _partition_by_patient(scans, set(patients[errors.index(min(errors)) + 1 :] if scans else ()))


def _list_references(datasets: Iterable[Dataset], split: str) -> References:
    return [
        RecordReference(dataset, split, row_index)
        for dataset in datasets
        for row_index in range(len(dataset.index.get(split, ())))
    ]


def _open_extra_scans(directory: str, classes: list[str]) -> References:
    """Return every labelled scan in `directory`, whatever its split."""
    extra = prepare_dataset(Data("scan_folder", directory), labelled=True)
    require(extra.classes == classes, f"data.extra_dir has the classes {extra.classes}; expected {classes}")
    return [scan for split in extra.index if split != "unlabelled" for scan in _list_references([extra], split)]


def _open_synthetic_scans(patient_count: int) -> References:
    if not patient_count:
        return []
    return _list_references([prepare_dataset(Data(synthetic_patients=(patient_count, 0, 0)))], "train")


def _hold_out_validation(scans: References, fraction: float) -> tuple[References, References]:
    """Return the training and validation scans. Patients are selected by hash, so that the seed has no effect."""
    patients = sorted({scan.entry.patient_id for scan in scans}, key=lambda patient: compute_digest([patient]))
    return _partition_by_patient(scans, set(patients[: min(round(fraction * len(patients)), len(patients) - 1)]))


def _partition_by_patient(scans: References, patient_ids: set[str]) -> tuple[References, References]:
    """Return the `scans` of other patients, and those of `patient_ids`."""
    return (
        [scan for scan in scans if scan.entry.patient_id not in patient_ids],
        [scan for scan in scans if scan.entry.patient_id in patient_ids],
    )


def _find_duplicates(scans: References, held_out: References) -> set[int]:
    """Return the indices of the `scans` that are duplicates or near-duplicates of a scan in `held_out`."""
    if not scans or not held_out:
        return set()
    hashes = {scan.entry.geometry_hash for scan in held_out}
    signatures = SignatureIndex(scan.shape.signature for scan in scans)
    exact_indices = {index for index, scan in enumerate(scans) if scan.entry.geometry_hash in hashes}
    return exact_indices.union(*(signatures.find_duplicates(scan.shape) for scan in held_out))


def _exclude_patients_of_other_datasets(scans: References, excluded: References) -> References:
    """Return the `scans` whose patient matches no patient of an `excluded` scan from another dataset."""
    datasets = {scan.dataset.directory: scan.dataset for scan in scans + excluded}
    if not scans or len(datasets) < 2:
        return scans
    keys = {directory: compute_patient_keys(dataset) for directory, dataset in datasets.items()}
    excluded_keys: dict[Path, set[str]] = {directory: set() for directory in datasets}
    for scan in excluded:
        for directory in datasets.keys() - {scan.dataset.directory}:
            excluded_keys[directory] |= keys[scan.dataset.directory][scan.entry.patient_id]
    return [
        scan
        for scan in scans
        if keys[scan.dataset.directory][scan.entry.patient_id].isdisjoint(excluded_keys[scan.dataset.directory])
    ]


def _filter_additional_scans(scans: References, train: References, held_out: References) -> References:
    """Return the `scans` that are not in `train` and belong to no patient of `held_out`."""
    # A held-out scan under another name identifies that patient's other scans too.
    excluded = held_out + [scans[index] for index in _find_duplicates(scans, held_out)]
    patient_ids = {normalise_patient_id(scan.entry.patient_id) for scan in excluded}
    allowed = [scan for scan in scans if normalise_patient_id(scan.entry.patient_id) not in patient_ids]
    excluded += [scan for scan in scans if normalise_patient_id(scan.entry.patient_id) in patient_ids]
    allowed = _exclude_patients_of_other_datasets(allowed, excluded)
    if len(allowed) < len(scans):
        logger.info("left out %d unlabelled scans of validation or test patients", len(scans) - len(allowed))
    train_hashes = {scan.entry.geometry_hash for scan in train}
    return [scan for scan in allowed if scan.entry.geometry_hash not in train_hashes]
