"""PointNeXt: python run.py --config=configs/pointnext.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.baselines.pointnext import PointNeXt
from dentaljax.presets import make_config

MODELS = {
    "paper": PointNeXt(),
    "small": PointNeXt(faces=4096, normalisation="global", neighbours=16, radii=(0.2, 0.4, 0.8, 1.6), dropout=0),
    "demo": PointNeXt(
        faces=2048, normalisation="global", width=24, neighbours=16, radii=(0.25, 0.5, 1.0, 2.0), dropout=0
    ),
    "tiny": PointNeXt(faces=768, width=4, neighbours=4, radii=(0.5, 1.0, 2.0, 4.0)),
}
CHANGES = {"small": {"finetune.steps": 2200}}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
