"""Point-BERT, with its dVAE: python run.py --config=configs/point_bert.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.point_bert import PointBERT
from dentaljax.presets import PATCH_SIZES, make_config

MODELS = {
    "paper": PointBERT(),
    "small": PointBERT(
        **PATCH_SIZES["small"],
        vocabulary=256,
        code_width=64,
        graph_width=16,
        fold_widths=(128, 32),
        feature_width=64,
        queue_length=64,
        momentum=0.99,
        head_widths=(96, 64, 64),
    ),
    "demo": PointBERT(
        **PATCH_SIZES["demo"],
        vocabulary=128,
        code_width=48,
        graph_width=12,
        fold_widths=(96, 32),
        feature_width=48,
        queue_length=32,
        momentum=0.97,
        head_widths=(64, 48, 48),
    ),
    "tiny": PointBERT(
        **PATCH_SIZES["tiny"],
        vocabulary=16,
        code_width=8,
        graph_width=2,
        fold_widths=(8, 8),
        feature_width=8,
        queue_length=10,
        momentum=0.9,
        head_widths=(8, 8, 8),
    ),
}
CHANGES: dict[Preset, dict[str, float]] = {
    "paper": {"pretrain.batch": 18, "pretrain.warmup": 0.01},
    "small": {"pretrain.steps": 300, "finetune.steps": 1700},
}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
