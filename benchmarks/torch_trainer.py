"""The PyTorch baseline's training step. Its batch is already on the device, grouped into patches and not augmented."""

import itertools
import time

import jax
import numpy as np
import torch
from synthetic_inputs import make_example
from torch_point_mae import Autoencoder, Segmenter, gather_rows

from dentaljax.backend import runtime
from dentaljax.config import Config, Stage
from dentaljax.models.method import Example
from dentaljax.models.point_mae import PointMAE
from dentaljax.ops.masking import count_masked
from dentaljax.teeth import CLASS_NAMES


def make_network_arguments(batch: Example, stage: Stage, device: str) -> list[torch.Tensor]:
    """Return the arguments of the stage's network, except the mask."""
    points = torch.tensor(batch["points"], device=device)

    def load_indices(name: str) -> torch.Tensor:
        return torch.tensor(batch[name].astype(np.int64), device=device)

    centres = gather_rows(points, load_indices("centre_index"))
    patches = gather_rows(points, load_indices("patch_index")) - centres[:, :, None]
    return [
        centres,
        patches,
        *([points, load_indices("nearest_centres"), load_indices("labels")] if stage == "finetune" else []),
    ]


class Trainer:
    def __init__(self, config: Config, stage: Stage, autocast: bool, should_compile: bool) -> None:
        jax.config.update("jax_platforms", "cpu")  # it only makes the groupings here
        runtime.configure_runtime()  # PyTorch gains from the allocator's settings too
        torch.set_float32_matmul_precision("high" if torch.cuda.is_available() else "highest")
        method, self.recipe = config.model, getattr(config, stage)
        assert isinstance(method, PointMAE)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.autocast, self.batch_size = autocast, self.recipe.batch
        self.masked_count = count_masked(method.patches, method.mask_ratio) if stage == "pretrain" else 0

        scans = list(
            itertools.islice(itertools.cycle([make_example(method, 0), make_example(method, 1)]), self.batch_size)
        )
        batch = {name: np.stack([scan[name] for scan in scans]) for name in scans[0]}
        self.arguments = make_network_arguments(batch, stage, self.device)
        network = (
            Autoencoder(method.patch_size, self.masked_count) if self.masked_count else Segmenter(len(CLASS_NAMES))
        )
        self.weights = list(network.to(self.device).parameters())
        self.network = torch.compile(network) if should_compile else network
        self.optimiser = torch.optim.AdamW(self.weights, 1e-5, weight_decay=self.recipe.weight_decay, fused=True)
        self.setup_times = {}
        if should_compile:
            start = time.perf_counter()
            self.run_steps(1)
            self.setup_times["compile_seconds"] = time.perf_counter() - start
            self.release_memory()

    def run_steps(self, step_count: int) -> float:
        """Return the last loss."""
        for _ in range(step_count):
            inputs = self.arguments
            if self.masked_count:
                inputs = [*inputs, torch.rand(inputs[0].shape[:2], device=self.device).argsort(1) < self.masked_count]
            with torch.autocast(self.device, torch.bfloat16, enabled=self.autocast):
                loss = self.network(*inputs)[0]
            loss.backward()
            if self.recipe.clip:
                torch.nn.utils.clip_grad_norm_(self.weights, self.recipe.clip, foreach=True)
            self.optimiser.step()
            self.optimiser.zero_grad()
        return loss.item()

    def release_memory(self) -> None:
        torch.cuda.empty_cache()

    def close(self) -> None:
        self.release_memory()

    def measure_memory(self) -> tuple[int, int]:
        """Return the bytes of the weights, optimiser state and batch, and the step's peak scratch bytes."""
        persistent_bytes = 3 * sum(weight.nbytes for weight in self.weights) + sum(
            array.nbytes for array in self.arguments
        )
        if self.device == "cuda":
            return persistent_bytes, torch.cuda.max_memory_allocated() - persistent_bytes
        with torch.profiler.profile(profile_memory=True) as profile:
            self.run_steps(1)
        events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
        return persistent_bytes, max(
            itertools.accumulate(event.nbytes() for event in events if event.name() == "[memory]")
        )
