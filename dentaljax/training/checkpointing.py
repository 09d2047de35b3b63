"""Selection of the training states that are saved as `latest` and `best`."""

from pathlib import Path

from dentaljax.checkpoints.store import Checkpoint, CheckpointMetadata
from dentaljax.checkpoints.writer import CheckpointWriter
from dentaljax.training.step import TrainState


class CheckpointManager:
    """Saves the latest checkpoint of a stage, and the one with the highest validation score."""

    def __init__(self, stage_directory: Path) -> None:
        self.latest_writer = CheckpointWriter(stage_directory, "latest")
        self.best_writer = CheckpointWriter(stage_directory, "best")
        best = Checkpoint.find_newest(stage_directory, "best")
        self.best_score = best.info.validation_score if best else None

    def save_state(self, info: CheckpointMetadata, state: TrainState) -> None:
        self.wait_for_saves()  # raises if the previous save failed
        self.latest_writer.save_step(info, variables=state.variables, optimiser=state.optimiser)
        self.update_best_checkpoint(info, state)

    def update_best_checkpoint(self, info: CheckpointMetadata, state: TrainState) -> None:
        if info.validation_score is not None and (self.best_score is None or info.validation_score > self.best_score):
            self.best_writer.save_step(info, variables=state.variables)
            self.best_score = info.validation_score

    def wait_for_saves(self) -> None:
        try:
            self.best_writer.wait_for_save()
        finally:
            self.latest_writer.wait_for_save()

    close = wait_for_saves
