"""Point-GPT: python run.py --config=configs/point_gpt.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.point_gpt import PointGPT
from dentaljax.presets import PATCH_SIZES, make_config

MODELS = {
    "paper": PointGPT(),
    "small": PointGPT(**PATCH_SIZES["small"], decoder_depth=2, head_widths=(128, 96, 64, 64), position_base=30),
    "demo": PointGPT(**PATCH_SIZES["demo"], decoder_depth=1, head_widths=(64, 64, 64, 32), position_base=30),
    "tiny": PointGPT(**PATCH_SIZES["tiny"], decoder_depth=1, head_widths=(8, 8, 8, 8)),
}
CHANGES = {"paper": {"finetune.batch": 32, "finetune.warmup": 0.1}}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
