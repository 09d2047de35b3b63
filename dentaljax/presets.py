"""The training recipes and patch sizes of each preset. A config file adds its network's sizes."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from dentaljax.config import Augmentation, Config, Data, Model, Preset, Recipe, override_settings

DURATIONS: dict[Preset, str] = {
    "paper": "hours on a GPU and weeks on a CPU",
    "small": "about half an hour on 2 CPU cores",
    "demo": "a few minutes on 2 CPU cores",
    "tiny": "seconds",
    "shipped": "about 80 minutes on one CPU core",
    "extended": "a GPU, or days on a CPU",
    "refine": "about five minutes on 2 CPU cores",
}

# Short runs have too few steps for the paper's range of poses, and every scan is aligned beforehand.
MILD_AUGMENTATION = Augmentation(rotation=0.1, scale=0.08, shift=0.08, mirror=True)


def _make_short_recipe(steps: int, learning_rate: float, validations: int) -> Recipe:
    return Recipe(
        steps=steps,
        batch=4,
        learning_rate=learning_rate,
        beta2=0.98,
        clip=1.0,
        validations=validations,
        augment=MILD_AUGMENTATION,
    )


def _make_small_recipe(steps: int, learning_rate: float, validations: int) -> Recipe:
    """Return a recipe with Muon, which converges fastest, and warping, which limits overfitting on 100 jaws."""
    warped = replace(MILD_AUGMENTATION, warp=0.12)
    return replace(_make_short_recipe(steps, learning_rate, validations), batch=8, optimiser="muon", augment=warped)


RECIPES: dict[Preset, dict[str, Any]] = {
    "paper": {
        "dvae": Recipe(epochs=300, batch=22, learning_rate=5e-4, weight_decay=5e-4, augment=Augmentation(0, 0, 0)),
        "pretrain": Recipe(epochs=300, batch=26, learning_rate=1e-3, validations=30),
        "finetune": Recipe(epochs=300, batch=16, learning_rate=2e-4, clip=10, validations=60),
    },
    "small": {
        "dvae": _make_small_recipe(300, 4e-3, 3),
        "pretrain": _make_small_recipe(500, 4e-3, 4),
        "finetune": _make_small_recipe(2800, 7e-3, 10),
    },
    "demo": {
        "data": Data(synthetic_patients=(40, 3, 8)),
        "dvae": _make_short_recipe(200, 2e-3, 2),
        "pretrain": _make_short_recipe(200, 2e-3, 2),
        "finetune": _make_short_recipe(600, 3e-3, 4),
    },
    "tiny": {
        "data": Data(synthetic_patients=(2, 1, 1)),
        "dvae": _make_short_recipe(4, 2e-3, 2),
        "pretrain": _make_short_recipe(4, 2e-3, 2),
        "finetune": _make_short_recipe(4, 2e-3, 2),
    },
}


def make_config(model: Model, preset: Preset, changes: Mapping[str, Any] | None = None) -> Config:
    """Return the config of `model` with the recipes of `preset`. `changes` maps dotted setting names to values."""
    return override_settings(Config(model, preset, **RECIPES[preset]), changes or {})


_SHORT_RUN_SETTINGS = {
    "normalisation": "global",
    "heads": 3,
    "patch_size": 32,
    "patch_widths": (32, 32, 64),
    "dropout": 0.0,
}

# Sizes shared by the four patch-based methods in the presets below `paper`.
PATCH_SIZES: dict[Preset, dict[str, Any]] = {
    "small": dict(
        _SHORT_RUN_SETTINGS,
        normalisation="crowns",
        faces=4096,
        patches=256,
        patch_size=64,
        mask_ratio=0.6,
        width=96,
        depth=4,
        head_faces=1536,
    ),
    "demo": dict(_SHORT_RUN_SETTINGS, faces=4096, patches=128, width=72, depth=3, head_faces=1024, drop_path=0.0),
    "tiny": dict(_SHORT_RUN_SETTINGS, faces=256, patches=16, patch_size=8, width=12, depth=1, heads=2, dropout=0.1),
}
