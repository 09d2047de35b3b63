"""Scoring of weights on the validation scans."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from dentaljax.backend.dispatch import get_backend
from dentaljax.evaluation.metrics import compute_confusion_matrix, compute_summary_metrics
from dentaljax.models.method import Example, Objective, Segmenter, Variables, apply_single_example

MAX_BATCH_SIZE = 8

Scorer = Callable[[Variables], dict[str, float]]
BatchScores = tuple[dict[str, Float[Array, " scans"]], Int[Array, "scans faces"] | None]


def make_validator(objective: Objective, examples: Sequence[Example], max_batch_size: int = MAX_BATCH_SIZE) -> Scorer:
    """Return a scorer on the non-empty `examples`, whose result does not depend on `max_batch_size`."""
    scan_count = len(examples)
    batch_count = math.ceil(scan_count / min(max_batch_size, MAX_BATCH_SIZE))
    # The last batch is padded with the first scans, so that only one shape is compiled.
    batch_indices = np.resize(np.arange(scan_count), (batch_count, math.ceil(scan_count / batch_count)))

    def validate(variables: Variables) -> dict[str, float]:
        is_vectorised = not get_backend().uses_host_memory  # on a CPU, more scans at once only overflow the caches
        results = []
        for indices in batch_indices:
            batch = {name: np.stack([examples[index][name] for index in indices.tolist()]) for name in examples[0]}
            # Each scan's index seeds its mask, so that scores at different steps are comparable.
            results.append(_score_batch(objective, variables, batch, indices, is_vectorised))
        metrics, predictions = jax.tree.map(
            lambda *arrays: np.concatenate(arrays)[:scan_count], *jax.device_get(results)
        )
        means = {name: float(np.mean(metrics[name])) for name in sorted(metrics, key=lambda name: name != "loss")}
        if isinstance(objective, Segmenter):
            matrices = [
                compute_confusion_matrix(example["labels"], predicted, objective.classes)
                for example, predicted in zip(examples, predictions, strict=True)
            ]
            scores = compute_summary_metrics(np.stack(matrices))
            means |= {name: scores[name] for name in ("accuracy", "miou", "miou_paper")}
        return means

    return validate


@partial(jax.jit, static_argnames=("objective", "is_vectorised"))
def _score_batch(
    objective: Objective, variables: Variables, batch: Example, seeds: Int[np.ndarray, " scans"], is_vectorised: bool
) -> BatchScores:
    """Return each scan's metrics, and its predicted classes if `objective` is a segmenter.

    The network is mapped over batches of one scan, because some batch norms use their input's statistics in inference.
    """

    def score_scan(inputs: tuple[Example, Any]) -> BatchScores:
        output = apply_single_example(objective, variables, *inputs)
        predicted = output.outputs["logits"][0].argmax(-1) if isinstance(objective, Segmenter) else None
        return {"loss": output.loss} | output.measurements, predicted

    return (jax.vmap(score_scan) if is_vectorised else partial(jax.lax.map, score_scan))((batch, seeds))


def get_validation_score(metrics: dict[str, float]) -> float:
    """Return the value that the `best` checkpoint maximises."""
    return metrics.get("miou_paper", -metrics["loss"])
