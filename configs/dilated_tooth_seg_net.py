"""DilatedToothSegNet: python run.py --config=configs/dilated_tooth_seg_net.py[:paper|:small|:demo|:tiny]"""

from dentaljax.config import Config, Preset
from dentaljax.models.baselines.dilated_tooth_seg_net import DilatedToothSegNet
from dentaljax.presets import make_config

MODELS = {
    "paper": DilatedToothSegNet(),
    "small": DilatedToothSegNet(
        faces=2048, normalisation="global", width=12, neighbours=12, edge_widths=(24, 40), dilations=(40, 120, 240)
    ),
    "demo": DilatedToothSegNet(
        faces=1024,
        normalisation="global",
        width=8,
        neighbours=10,
        edge_widths=(16, 32),
        dilations=(24, 60, 120),
        dropout=0,
    ),
    "tiny": DilatedToothSegNet(faces=256, width=2, neighbours=4, edge_widths=(4, 4), dilations=(8, 16, 32)),
}
CHANGES = {
    "demo": {"finetune.steps": 300},
    "small": {"finetune.steps": 1100, "finetune.augment.warp": 0},
    "paper": {"finetune.batch": 2},
}


def get_config(preset: Preset) -> Config:
    return make_config(MODELS[preset], preset, CHANGES.get(preset))
