"""DGCNN: python run.py --config=configs/dgcnn.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.baselines.dgcnn import DGCNN
from dentaljax.presets import make_config

MODELS = {
    "paper": DGCNN(),
    "small": DGCNN(faces=2048, normalisation="global", width=32, neighbours=16),
    "demo": DGCNN(faces=1024, normalisation="global", width=24, neighbours=12, dropout=0),
    "tiny": DGCNN(faces=256, width=4, neighbours=4),
}
CHANGES = {"small": {"finetune.steps": 1400}, "paper": {"finetune.batch": 2}}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
