"""Resolution of a user-supplied path to a checkpoint."""

from pathlib import Path

from dentaljax.checkpoints.export import SHIPPED_WEIGHTS_PATH, ExportedCheckpoint
from dentaljax.checkpoints.integrity import METADATA_PATH
from dentaljax.checkpoints.store import Checkpoint
from dentaljax.errors import UserError
from dentaljax.system.paths import parse_workdir


def resolve_checkpoint(workdir: str | Path) -> Checkpoint:
    """Return the best segmenter under `workdir`, or else the latest step of its last stage.

    `workdir` is a run, a directory in it (`RUN/pretrain`, `RUN/finetune/best`, `RUN/finetune/best/100`), a file of
    exported weights, or the word "shipped".
    """
    path = parse_workdir(workdir)
    if path == Path("shipped"):
        return ExportedCheckpoint.open_file(SHIPPED_WEIGHTS_PATH)
    if path.is_file():
        return ExportedCheckpoint.open_file(path)
    if (path / METADATA_PATH).exists():
        return Checkpoint.open_step(path)
    for stage_directory in (path / "finetune", path / "pretrain", path / "dvae", path):
        if checkpoint := _find_stage_weights(stage_directory):
            return checkpoint
    if path.name in ("best", "latest") and (
        checkpoint := Checkpoint.find_newest(path.parent, "best" if path.name == "best" else "latest")
    ):
        return checkpoint
    raise UserError(f"{path} holds no checkpoint")


def _find_stage_weights(stage_directory: Path) -> Checkpoint | None:
    """Return the best step of `finetune`, or the latest step of another stage, which initialises the next one."""
    best = None if stage_directory.name in ("pretrain", "dvae") else Checkpoint.find_newest(stage_directory, "best")
    return best if best and best.info.stage == "finetune" else Checkpoint.find_newest(stage_directory, "latest")
