"""Mesh-MAE: python run.py --config=configs/mesh_mae.py[:paper|:shipped|:extended|:refine|:small|:demo|:tiny]"""

from dataclasses import replace

from dentaljax.config import PRESETS as COMMON_PRESETS
from dentaljax.config import Augmentation, Config, Data, Preset, Recipe
from dentaljax.models.mesh_mae import MeshMAE
from dentaljax.presets import make_config

PRESETS = (*COMMON_PRESETS, "shipped", "extended", "refine")
CHECKPOINT_SIZED_PRESETS = ("small", "shipped", "extended", "refine")  # with `init_from`, these take its model settings

SIZES = {
    "extended": MeshMAE(widths=(32, 96, 160), depths=(2, 2, 6, 2, 2), drop_path=0.1, face_attributes=True),
    "paper": MeshMAE(widths=(64, 192, 384), depths=(3, 4, 12, 4, 4), heads=6, token_clusters=4, drop_path=0.1),
    "demo": MeshMAE(faces=4096, cluster_faces=4, neighbours=8, widths=(24, 48, 64), depths=(1, 1, 2, 1, 1), heads=4),
    "tiny": MeshMAE(faces=256, cluster_faces=4, token_clusters=4, widths=(4, 8, 8), depths=(1, 1, 1, 1, 1), heads=2),
}

# `segment` starts from an approximate pose, so a fraction of the scans gets an arbitrary rotation.
POSE_AUGMENTATION = Augmentation(
    rotation=0.25, scale=0.12, shift=0.25, warp=0.07, mirror=True, stretch=0.08, ripple=0.012, tumble=0.3
)
LONG_RECIPE = Recipe(
    epochs=30,
    batch=16,
    optimiser="muon",
    learning_rate=1.5e-3,
    weight_decay=0.1,
    beta2=0.98,
    clip=1.0,
    augment=POSE_AUGMENTATION,
)
# A CPU is fastest with one scan per microbatch, and its short runs have few steps for large rotations.
SHORT_RECIPE = replace(
    LONG_RECIPE, epochs=0, batch=4, accumulate=4, learning_rate=4e-3, augment=replace(POSE_AUGMENTATION, tumble=0.12)
)

# A single validation, at the last step, makes that step the best checkpoint: whole jaws cannot rank late ones.
EXTENDED_RECIPE = replace(LONG_RECIPE, epochs=0, steps=13_500, batch=32, learning_rate=2e-3, validations=1)
# Of 3D-IOSSeg and the MeshSegNet samples. 009, 022, 089 and m23 have missing teeth; m21 and m22 share a jaw.
VALIDATION_PATIENTS = ("009", "022", "089", "057", "010", "092", "m21", "m22", "m23", "m24")


def _make_short_config(preset: Preset, data: Data, pretrain_step_count: int, finetune: Recipe) -> Config:
    return Config(
        MeshMAE(), preset, data, pretrain=replace(finetune, steps=pretrain_step_count, validations=1), finetune=finetune
    )


def get_config(preset: Preset) -> Config:
    match preset:
        case "paper":
            return Config(SIZES[preset], preset, Data(variants=24_000), pretrain=LONG_RECIPE, finetune=LONG_RECIPE)
        case "shipped":
            data = Data(variants=1600, extra_synthetic=20)
            return _make_short_config(preset, data, 200, replace(SHORT_RECIPE, steps=3600))
        case "extended":
            data = Data(corrected_labels=True, validation_patients=VALIDATION_PATIENTS, variants=8000, braces_free=True)
            pretrain = replace(EXTENDED_RECIPE, steps=500)  # runs only if `stages` names it
            return Config(SIZES[preset], preset, data, ("finetune",), pretrain=pretrain, finetune=EXTENDED_RECIPE)
        case "small":
            return _make_short_config(preset, Data(variants=800), 200, replace(SHORT_RECIPE, steps=1600, validations=4))
        case "refine":  # a low learning rate, so that a few corrected scans do not cause forgetting
            return _make_short_config(
                preset, Data(variants=200), 100, replace(SHORT_RECIPE, steps=250, learning_rate=3e-4, validations=5)
            )
    return make_config(SIZES[preset], preset)
