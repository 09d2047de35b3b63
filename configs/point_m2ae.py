"""Point-M2AE: python run.py --config=configs/point_m2ae.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.point_m2ae import PointM2AE
from dentaljax.presets import PATCH_SIZES, make_config

MODELS = {
    "paper": PointM2AE(),
    "small": PointM2AE(**dict(PATCH_SIZES["small"], width=192, depth=2), head_widths=(64, 48, 64, 64, 48)),
    "demo": PointM2AE(**dict(PATCH_SIZES["demo"], width=144, depth=1), head_widths=(48, 32, 64, 48, 32)),
    "tiny": PointM2AE(
        **dict(PATCH_SIZES["tiny"], width=16, patches=32), coarse_sizes=(4, 4), head_widths=(8, 8, 8, 8, 8)
    ),
}
CHANGES = {"small": {"finetune.steps": 2200}}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
