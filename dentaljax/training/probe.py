"""A linear probe of backbone features, whose quality the Chamfer loss does not measure."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from dentaljax.checkpoints.store import CheckpointMetadata
from dentaljax.evaluation.metrics import compute_confusion_matrix, compute_summary_metrics
from dentaljax.models.features import extract_feature_levels
from dentaljax.models.method import Example, Method, Variables
from dentaljax.teeth import IGNORE_LABEL
from dentaljax.training.validation import Scorer

MAX_SCANS_PER_SPLIT = 12  # for fitting, and again for scoring
MAX_ROWS_PER_SCAN = 2048  # a backbone without tokens has a row for every face
RIDGE_PENALTY = 1e-2  # for features of unit variance


def choose_probe_scans(patient_ids: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return the scan indices for fitting and for scoring, disjoint by patient. `patient_ids` has one per scan."""
    fit_patients = set(list(dict.fromkeys(patient_ids))[::2])
    return (
        [row for row, patient in enumerate(patient_ids) if patient in fit_patients][:MAX_SCANS_PER_SPLIT],
        [row for row, patient in enumerate(patient_ids) if patient not in fit_patients][:MAX_SCANS_PER_SPLIT],
    )


def make_probe(
    info: CheckpointMetadata, fit_examples: Sequence[Example], held_out_examples: Sequence[Example]
) -> Scorer:
    """Return a scorer of a ridge regression from the coarsest tokens to their majority classes, in percent."""
    class_count = len(info.classes)

    def collect_tokens(variables: Variables, examples: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        per_scan = jax.device_get(
            [_extract_coarsest_tokens(info.method, class_count, variables, example) for example in examples]
        )
        features, labels = map(np.concatenate, zip(*per_scan, strict=True))
        return features[labels != IGNORE_LABEL].astype(np.float64), labels[labels != IGNORE_LABEL]

    def score_probe(variables: Variables) -> dict[str, float]:
        (features, labels), (query_features, true_labels) = (
            collect_tokens(variables, fit_examples),
            collect_tokens(variables, held_out_examples),
        )
        if not len(labels):
            return {}
        predicted = classify_with_ridge_regression(features, labels, query_features, class_count)
        scores = compute_summary_metrics(compute_confusion_matrix(true_labels, predicted, class_count)[None])
        return {name: scores[name] for name in ("accuracy", "miou")}

    return score_probe


def classify_with_ridge_regression(
    features: Float[np.ndarray, "samples width"],
    labels: Int[np.ndarray, " samples"],
    query_features: Float[np.ndarray, "queries width"],
    class_count: int,
) -> Int[np.ndarray, " queries"]:
    """Return the class of each query. Classes have equal weight in the fit, so that gingiva does not dominate."""
    sample_weights = 1 / np.bincount(labels)[labels] / len(np.unique(labels))
    mean, standard_deviation = sample_weights @ features, features.std(0) + 1e-6
    standardised, targets = (features - mean) / standard_deviation, np.eye(class_count)[labels]
    weighted = standardised.T * sample_weights
    weights = np.linalg.solve(weighted @ standardised + RIDGE_PENALTY * np.eye(len(mean)), weighted @ targets)
    return ((query_features - mean) / standard_deviation @ weights + sample_weights @ targets).argmax(1)


@partial(jax.jit, static_argnames=("method", "class_count"))
def _extract_coarsest_tokens(
    method: Method, class_count: int, variables: Variables, example: Example
) -> tuple[Float[Array, "tokens width"], Int[Array, " tokens"]]:
    """Return token features and majority labels, with no rows if the features of `method` cannot be identified."""
    levels = extract_feature_levels(method, "pretrain", class_count, variables, example)
    if not levels:
        return jnp.zeros((0, 1)), jnp.zeros(0, int)
    member_faces, features = (array[:: -(-len(array) // MAX_ROWS_PER_SCAN)] for array in levels[-1])
    votes = jax.nn.one_hot(example["labels"][member_faces] - IGNORE_LABEL, class_count + 1).sum(1)
    return features, votes.argmax(1) + IGNORE_LABEL
