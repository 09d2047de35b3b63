"""Argument types and helpers that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING

from dentaljax.errors import require
from dentaljax.system.paths import parse_local_path

if TYPE_CHECKING:
    from dentaljax.inference.jax_predictor import JaxPredictor

CONFIG_HELP = "a name or file, then :paper, :small, :demo or :tiny; --config.a.b=VALUE changes a setting"


def parse_path(text: str) -> Path:
    return parse_local_path(text)


def check_output_directory(path: Path) -> None:
    require(path.is_dir() or not path.exists(), f"{path} is a file, and --out names a directory")


def parse_output_formats(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def load_segmenter(workdir: Path | None) -> "JaxPredictor":
    from dentaljax.inference.jax_predictor import load

    model = load(workdir)
    require(model.info.stage == "finetune", f"{workdir} holds no segmenter: fine-tune it first")
    return model
