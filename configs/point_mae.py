"""Point-MAE: python run.py --config=configs/point_mae.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.point_mae import PointMAE
from dentaljax.presets import PATCH_SIZES, make_config

MODELS = {
    "paper": PointMAE(),
    "small": PointMAE(**PATCH_SIZES["small"], decoder_depth=2, head_widths=(128, 96, 64, 64)),
    "demo": PointMAE(**PATCH_SIZES["demo"], decoder_depth=1, head_widths=(64, 64, 64, 32)),
    "tiny": PointMAE(**PATCH_SIZES["tiny"], decoder_depth=1, head_widths=(8, 8, 8, 8)),
}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset)
