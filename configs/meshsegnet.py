"""MeshSegNet: python run.py --config=configs/meshsegnet.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.baselines.meshsegnet import MeshSegNet
from dentaljax.presets import make_config

MODELS = {
    "paper": MeshSegNet(),
    "small": MeshSegNet(faces=2048, normalisation="global", width=24, dropout=0.1),
    "demo": MeshSegNet(faces=1024, normalisation="global", width=16, dropout=0),
    "tiny": MeshSegNet(faces=256, width=2),
}
CHANGES = {
    "demo": {"finetune.steps": 300},
    "small": {"finetune.steps": 1500, "finetune.augment.warp": 0},
    "paper": {"finetune.batch": 10},
}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
