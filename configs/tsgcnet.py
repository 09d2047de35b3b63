"""TSGCNet: python run.py --config=configs/tsgcnet.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.baselines.tsgcnet import TSGCNet
from dentaljax.presets import make_config

MODELS = {
    "paper": TSGCNet(),
    "small": TSGCNet(faces=2048, normalisation="global", width=12, neighbours=12),
    "demo": TSGCNet(faces=1024, normalisation="global", width=8, neighbours=10),
    "tiny": TSGCNet(faces=256, width=2, neighbours=4),
}
CHANGES = {"small": {"finetune.steps": 1100, "finetune.augment.warp": 0}, "paper": {"finetune.batch": 2}}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
