"""For each network in the parity vectors: its settings, and the module that produces each stored array.

`trace` is the `CallTrace` of a forward pass.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

from dentaljax.models.baselines.dgcnn import DGCNN
from dentaljax.models.baselines.dilated_tooth_seg_net import DilatedToothSegNet
from dentaljax.models.baselines.meshsegnet import MeshSegNet
from dentaljax.models.baselines.pointnext import PointNeXt
from dentaljax.models.baselines.tsgcnet import TSGCNet
from dentaljax.models.point_bert import PointBERT
from dentaljax.models.point_gpt import PointGPT
from dentaljax.models.point_m2ae import PointM2AE
from dentaljax.models.point_mae import PointMAE
from dentaljax.ops.masking import back_project_mask
from dentaljax.ops.radius_search import sum_within_radius

SETTING_NAMES = {"n": "patches", "k": "patch_size", "temperature": "contrast_temperature", "beta": "kl_weight"}


class Network(NamedTuple):
    stage: str
    make_method: Callable
    collect_arrays: Callable
    graphs: tuple = ()  # (array name, module path) of each feature-space graph


def convert_settings(stored):
    stored = {
        SETTING_NAMES.get(name, name): tuple(value) if isinstance(value, list) else value
        for name, value in stored.items()
    }
    if "centres" in stored:
        counts, sizes = stored.pop("centres"), stored.pop("neighbours")
        stored |= {
            "patches": counts[0],
            "coarse_patches": counts[1:],
            "patch_size": sizes[0],
            "coarse_sizes": sizes[1:],
        }
    if "tau" in stored:
        stored["temperature"] = (stored.pop("tau"),) * 2
    if "P2" in stored:
        stored["head_levels"] = (stored.pop("P2"), stored.pop("P1"))
    return {name: value for name, value in stored.items() if name not in ("classes", "category")}


def collect_patch_indices(trace, scale=""):
    batch = trace.batch
    return {"centre_index": batch[f"centre_index{scale}"], "patch_index": batch[f"patch_index{scale}"]}


def name_block_outputs(outputs, prefix_length=0):
    return {f"block{block}": x[:, prefix_length:] for block, x in zip((4, 8, 12), outputs, strict=True)}


def reshape_to_points(x):
    return x.reshape(*x.shape[:-1], -1, 3)


def collect_mae_arrays(trace):
    indices = jnp.argsort(jnp.argsort(trace.batch["mask"], stable=True))
    return collect_patch_indices(trace) | {
        "tokens": jnp.take_along_axis(trace.get_output("backbone/embed"), indices[..., None], 1),
        "encoded": trace.get_output("backbone")[-1],
        "decoded": trace.get_output("decoder_norm"),
        "prediction": reshape_to_points(trace.get_output("to_points")),
    }


def collect_mae_seg_arrays(trace):
    outputs = {"tokens": trace.get_output("backbone/embed"), "propagated": trace.get_output("head/propagation")}
    return collect_patch_indices(trace) | name_block_outputs(trace.get_output("backbone")) | outputs


def collect_gpt_arrays(trace):
    return collect_patch_indices(trace) | {
        "tokens": trace.get_output("backbone/embed"),
        "encoded": trace.get_output("encoder_norm"),
        "decoded": trace.get_output("decoder_norm"),
        "prediction": reshape_to_points(trace.get_output("to_points")),
    }


def collect_gpt_seg_arrays(trace):
    outputs = {"tokens": trace.get_output("backbone/embed"), "propagated": trace.get_output("head/propagation")}
    return (
        collect_patch_indices(trace)
        | name_block_outputs([trace.get_output("norm", call) for call in range(3)])
        | outputs
    )


def collect_dvae_arrays(trace):
    coarse, fine = trace.get_output("folding")
    return collect_patch_indices(trace) | {
        "gumbel": trace.batch["gumbel"],
        "tokens": trace.get_output("coder/embed"),
        "token_logits": trace.get_output("coder"),
        "token_ids": trace.get_output("coder").argmax(-1),
        "sampled": trace.get_argument("graph"),
        "decoded": trace.get_output("graph"),
        "coarse": coarse,
        "fine": fine,
    }


def collect_bert_arrays(trace):
    head = trace.variables["params"]["to_codes"]
    arrays = {
        "tokens": trace.get_output("backbone/widen"),
        "token_ids": trace.get_argument("", "_compute_code_loss", 1),
        "feature_key": trace.get_output("", method="_compute_keys"),
    }
    for call, suffix in enumerate(("", "_mixed")):
        patch_tokens, feature = trace.get_output("", call, "encode_patches")
        arrays[f"encoded{suffix}"] = trace.get_output("backbone", call)[-1]
        arrays[f"token_logits{suffix}"] = patch_tokens @ head["kernel"] + head["bias"]
        arrays[f"feature{suffix}"] = feature
    return collect_patch_indices(trace) | arrays


def collect_bert_seg_arrays(trace):
    modules = {"tokens": "backbone/widen", "up2": "up_coarse", "up1": "up_fine", "propagated": "to_faces"}
    return (
        collect_patch_indices(trace)
        | name_block_outputs(trace.get_output("backbone"), prefix_length=1)
        | trace.get_outputs(modules)
    )


def collect_m2ae_encoder_arrays(trace):
    arrays = {}
    for index, scale in enumerate(("", "2", "3")):
        scale_arrays = collect_patch_indices(trace, scale) | {
            "tokens": trace.get_output(f"backbone/token_embed{index}"),
            "encoded": trace.get_output("backbone")[index],
        }
        arrays |= {f"{name}{index + 1}": array for name, array in scale_arrays.items()}
    return arrays


def collect_m2ae_arrays(trace):
    arrays = collect_m2ae_encoder_arrays(trace) | trace.get_outputs(
        {"propagated": "token_propagation", "decoded": "decoder_norm"}
    )
    mask = trace.batch["mask3"]
    for scale in (3, 2, 1):
        arrays |= {f"mask{scale}": mask, f"encoded{scale}": jnp.where(mask[..., None], 0, arrays[f"encoded{scale}"])}
        if scale > 1:
            mask = back_project_mask(mask, arrays[f"patch_index{scale}"], arrays[f"centre_index{scale - 1}"].shape[1])
    masked_first = jnp.argsort(~arrays["mask2"].ravel(), stable=True)[: len(trace.stored.get("prediction", ()))]
    return arrays | {"prediction": jnp.concatenate(reshape_to_points(trace.get_output("to_points")))[masked_first]}


def collect_m2ae_seg_arrays(trace):
    return collect_m2ae_encoder_arrays(trace) | trace.get_outputs(
        {f"propagated{i + 1}": f"propagation{i}" for i in range(3)}
    )


def collect_pointnext_arrays(trace):
    stages = trace.get_outputs({f"stage{level + 1}": f"down{level}" for level in range(4)})
    return stages | {"centre_index": trace.batch["centre_index0"], "decoded": trace.get_argument("last")}


def collect_dgcnn_arrays(trace):
    stages = trace.get_outputs({f"x{i + 1}": f"edges{i}" for i in range(3)})
    return stages | {"graph1": trace.batch["graph"], "pooled": trace.get_output("wide").max(1)}


def collect_dilated_arrays(trace):
    arrays = {
        "graph1": trace.batch["graph"],
        "transformed": trace.get_argument("edges0"),
        "gated": trace.get_argument("residual0"),
    }
    for i in range(3):
        arrays |= trace.get_outputs({f"edge{i + 1}": f"edges{i}", f"dilated{i + 1}": f"dilated{i}"})
        arrays[f"dilated_index{i + 1}"] = trace.batch[f"dilated_graph{i}"]
    return arrays | {"local": trace.get_output("local")}


def collect_tsgcnet_arrays(trace):
    arrays = {"fused": trace.get_argument("gate")}
    for stream in ("coordinate", "normal"):
        arrays[f"transform_{stream[0]}"] = trace.get_output(f"{stream}_transform")
        arrays |= trace.get_outputs({f"{stream[0]}{i + 1}": f"{stream}s{i}" for i in range(3)})
    return arrays


def collect_meshsegnet_arrays(trace):
    points = trace.batch["box_points"]
    small, large = (sum_within_radius(jnp.ones_like(points), points, radius)[..., 0] for radius in trace.method.radii)
    modules = {"transform": "transform", "u": "deep2", "v": "far"}
    return trace.get_outputs(modules) | {"t": trace.get_argument("near"), "count_small": small, "count_large": large}


def make_mae_embedding_masked_patches(**settings):
    return PointMAE(embed_hidden=True, **settings)


FEATURE_GRAPHS = (("graph2", "graph1"), ("graph3", "graph2"))
NETWORKS = {
    "mae": Network("pretrain", make_mae_embedding_masked_patches, collect_mae_arrays),
    "mae_seg": Network("finetune", PointMAE, collect_mae_seg_arrays),
    "gpt": Network("pretrain", PointGPT, collect_gpt_arrays),
    "gpt_seg": Network("finetune", PointGPT, collect_gpt_seg_arrays),
    "dvae": Network("dvae", PointBERT, collect_dvae_arrays),
    "bert": Network("pretrain", PointBERT, collect_bert_arrays),
    "bert_seg": Network("finetune", PointBERT, collect_bert_seg_arrays),
    "m2ae": Network("pretrain", PointM2AE, collect_m2ae_arrays),
    "m2ae_seg": Network("finetune", PointM2AE, collect_m2ae_seg_arrays),
    "pointnext": Network("finetune", PointNeXt, collect_pointnext_arrays),
    "dgcnn_sem": Network("finetune", DGCNN, collect_dgcnn_arrays, FEATURE_GRAPHS),
    "dilated": Network("finetune", DilatedToothSegNet, collect_dilated_arrays, FEATURE_GRAPHS),
    "tsgcnet": Network("finetune", TSGCNet, collect_tsgcnet_arrays, (("graph1", "graph0"), *FEATURE_GRAPHS)),
    "meshsegnet": Network("finetune", MeshSegNet, collect_meshsegnet_arrays),
}
