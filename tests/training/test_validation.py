"""Batched validation gives the scores of one scan at a time."""

from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np
import pytest

from dentaljax.evaluation.metrics import compute_confusion_matrix, compute_summary_metrics
from dentaljax.layers.basic import BatchNorm, Linear
from dentaljax.models.method import Segmenter, apply_single_example
from dentaljax.training import validation


class NoisySegmenter(Segmenter):
    """Its logits depend on the batch statistics and on the seed."""

    @nn.compact
    def logits(self, batch, mode):
        logits = BatchNorm(track_running_statistics=False)(Linear(self.classes)(batch["points"]), mode)
        return logits + jax.random.normal(mode.derive_shared_key("noise"), logits.shape)


@pytest.mark.parametrize("uses_host_memory", [True, False], ids=["sequential", "vectorised"])
@pytest.mark.parametrize("max_batch_size", [1, 2, 8])
def test_scores_are_independent_of_batch_size_and_fetched_once(max_batch_size, uses_host_memory, monkeypatch):
    rng, objective = np.random.default_rng(0), NoisySegmenter(3)
    examples = [
        {"points": rng.normal(5 * index, 1, (40, 3)).astype(np.float32), "labels": rng.integers(-1, 3, 40, np.int8)}
        for index in range(5)
    ]
    variables = objective.initialise_variables(jax.random.key(0), jax.tree.map(lambda array: array[None], examples[0]))
    outputs = [apply_single_example(objective, variables, example, seed) for seed, example in enumerate(examples)]
    matrices = [
        compute_confusion_matrix(example["labels"], np.argmax(output.outputs["logits"][0], -1), 3)
        for example, output in zip(examples, outputs, strict=True)
    ]
    expected = compute_summary_metrics(np.stack(matrices)) | {"loss": np.mean([output.loss for output in outputs])}

    transfers, device_get = [], jax.device_get
    monkeypatch.setattr(jax, "device_get", lambda tree: transfers.append(tree) or device_get(tree))
    monkeypatch.setattr(validation, "get_backend", lambda: SimpleNamespace(uses_host_memory=uses_host_memory))
    actual = validation.make_validator(objective, examples, max_batch_size)(variables)
    assert actual == pytest.approx({name: expected[name] for name in ("loss", "accuracy", "miou", "miou_paper")}, 1e-5)
    assert len(transfers) == 1
