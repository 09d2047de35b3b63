"""Mappings from Flax module paths to the parameter names of the original PyTorch implementations."""

from dataclasses import dataclass, field
from typing import Any, Literal

from dentaljax.config import Stage
from dentaljax.errors import UserError
from dentaljax.models.method import Method

Table = dict[str, str]  # Flax module path -> PyTorch key prefix

TORCH_LEAF_NAMES = {"kernel": "weight", "scale": "weight", "bias": "bias", "mean": "running_mean", "var": "running_var"}


@dataclass(frozen=True)
class NameMapping:
    table: Table
    unused: tuple[str, ...] = ()  # patterns of keys that affect no output, or that repeat others
    # The layer that reads ShapeNetPart's object category, and the category's position among its inputs.
    category: tuple[str, Literal["first", "middle", "last"]] | None = None
    settings: dict[str, object] = field(default_factory=dict)  # required by the original weights

    def get_torch_key(self, path: tuple[str, ...]) -> str:
        """Return the PyTorch key of the variable at `path`, which starts with its Flax collection."""
        *modules, leaf = (part for part in path if part not in ("params", "batch_stats"))
        return self.table.get("/".join([*modules, leaf])) or f"{self.table['/'.join(modules)]}.{TORCH_LEAF_NAMES[leaf]}"


def prefix_table(flax_path: str, torch_prefix: str, table: Table) -> Table:
    return {f"{flax_path}/{a}".lstrip("/"): f"{torch_prefix}.{b}".lstrip(".") for a, b in table.items()}


def map_linear_norm(flax_path: str, linear: str, norm: str) -> Table:
    return {f"{flax_path}/linear": linear, f"{flax_path}/norm": norm}


def map_sequential_pair(flax_path: str, torch_prefix: str, start: int = 0) -> Table:
    """Map a linear layer and its norm at indices `start` and `start + 1` of a `Sequential`."""
    return map_linear_norm(flax_path, f"{torch_prefix}.{start}", f"{torch_prefix}.{start + 1}")


def merge_tables(*tables: Table) -> Table:
    return {flax_path: torch_prefix for table in tables for flax_path, torch_prefix in table.items()}


MLP = {"hidden": "0", "out": "2"}
PATCH_NET = {
    "first": "first_conv.0",
    "first_norm": "first_conv.1",
    "middle": "first_conv.3",
    "joint": "second_conv.0",
    "joint_norm": "second_conv.1",
    "out": "second_conv.3",
}
BLOCK = {
    "attention_norm": "norm1",
    "attention/qkv": "attn.qkv",
    "attention/out": "attn.proj",
    "mlp_norm": "norm2",
    "mlp/hidden": "mlp.fc1",
    "mlp/out": "mlp.fc2",
}
GPT_BLOCK = prefix_table("mlp", "mlp", MLP) | {
    "attention_norm": "ln_1",
    "attention/qkv/kernel": "attn.in_proj_weight",
    "attention/qkv/bias": "attn.in_proj_bias",
    "attention/out": "attn.out_proj",
    "mlp_norm": "ln_2",
}
PROPAGATION = map_linear_norm("first", "mlp_convs.0", "mlp_bns.0") | map_linear_norm(
    "second", "mlp_convs.1", "mlp_bns.1"
)
HEAD = merge_tables(
    prefix_table("head/propagation", "propagation_0", PROPAGATION),
    map_linear_norm("head/first", "convs1", "bns1"),
    map_linear_norm("head/second", "convs2", "bns2"),
    {"head/out": "convs3"},
)
GRAPH_NET = merge_tables(
    {"first": "input_trans"},
    *(map_sequential_pair(f"edges{i}", f"layer{i + 1}") for i in range(4)),
    map_sequential_pair("out", "layer5"),
)
TOKENISER = prefix_table("embed", "encoder", PATCH_NET) | prefix_table("graph", "dgcnn_1", GRAPH_NET)
TRANSFORM = merge_tables(
    *(map_linear_norm(f"faces{i}", f"conv{i + 1}", f"bn{i + 1}") for i in range(3)),
    # MeshSegNet's pooled layers have norms, and the other networks' have none.
    *(map_linear_norm(f"pooled{i}", f"fc{i + 1}", f"bn{i + 4}") | {f"pooled{i}": f"fc{i + 1}"} for i in range(2)),
    {"out": "fc3"},
)


def map_blocks(flax_path: str, torch_prefix: str, depth: int, block: Table = BLOCK) -> Table:
    return merge_tables(*(prefix_table(f"{flax_path}/block{i}", f"{torch_prefix}.{i}", block) for i in range(depth)))


def _map_transformer_backbone(depth: int) -> Table:
    return merge_tables(
        prefix_table("backbone/embed", "encoder", PATCH_NET),
        prefix_table("backbone/position", "pos_embed", MLP),
        map_blocks("backbone/blocks", "blocks.blocks", depth),
        {"backbone/norm": "norm"},
    )


def _map_point_mae(settings: Any, stage: Stage) -> NameMapping:
    backbone = _map_transformer_backbone(settings.depth)
    if stage == "finetune":
        return NameMapping(backbone | HEAD, category=("convs1", "last"))
    table = merge_tables(
        prefix_table("", "MAE_encoder", backbone),
        prefix_table("decoder_position", "decoder_pos_embed", MLP),
        map_blocks("decoder", "MAE_decoder.blocks", settings.decoder_depth),
        {"mask_token": "mask_token", "decoder_norm": "MAE_decoder.norm", "to_points": "increase_dim.0"},
    )
    return NameMapping(table)


def _map_point_gpt(settings: Any, stage: Stage) -> NameMapping:
    backbone = merge_tables(
        prefix_table("backbone/embed", "encoder", PATCH_NET),
        map_blocks("backbone/blocks", "blocks.layers", settings.depth, GPT_BLOCK),
        {"backbone/start": "blocks.sos", "backbone/start_position": "sos_pos"},
    )
    if stage == "finetune":
        table = backbone | HEAD | {"class_token": "cls_token", "class_position": "cls_pos", "norm": "norm"}
        return NameMapping(table, ("generator_blocks.*", "blocks.ln_f.*", "blocks.increase_dim.*"), ("convs1", "last"))
    table = merge_tables(
        backbone,
        map_blocks("decoder", "generator_blocks.layers", settings.decoder_depth, GPT_BLOCK),
        {"encoder_norm": "blocks.ln_f", "decoder_norm": "generator_blocks.ln_f"},
        {"to_points": "generator_blocks.increase_dim.0"},
    )
    unused = ("blocks.increase_dim.*", "generator_blocks.sos", "norm.*")
    return NameMapping(prefix_table("", "GPT_Transformer", table), tuple(f"GPT_Transformer.{key}" for key in unused))


def _map_point_bert(settings: Any, stage: Stage) -> NameMapping:
    if stage == "dvae":
        folding = merge_tables(
            {"coarse0": "mlp.0", "coarse1": "mlp.2", "to_coarse": "mlp.4", "to_fine": "final_conv.6"},
            map_sequential_pair("fine0", "final_conv"),
            map_sequential_pair("fine1", "final_conv", 3),
        )
        table = prefix_table("coder", "", TOKENISER) | prefix_table("graph", "dgcnn_2", GRAPH_NET)
        return NameMapping(table | prefix_table("folding", "decoder", folding) | {"codebook": "codebook"})

    extras = {"widen": "reduce_dim", "class_token": "cls_token", "class_position": "cls_pos"}
    backbone = _map_transformer_backbone(settings.depth) | prefix_table("backbone", "", extras)
    if stage == "pretrain":
        network = (
            backbone | prefix_table("to_feature", "cls_head", MLP) | {"mask_token": "mask_token", "to_codes": "lm_head"}
        )
        table = merge_tables(
            prefix_table("", "transformer_q", network),
            prefix_table("momentum", "transformer_k", network),
            prefix_table("frozen", "dvae", TOKENISER),
            {"queue/keys": "queue", "queue/pointer": "queue_ptr"},
        )
        return NameMapping(table, ("transformer_k.lm_head.*", "dvae.codebook", "dvae.dgcnn_2.*", "dvae.decoder.*"))

    upsampling = map_sequential_pair("first", "layer1") | map_sequential_pair("second", "layer2")
    table = merge_tables(
        backbone,
        *(
            prefix_table(name, f"propagation_{i}", PROPAGATION)
            for i, name in enumerate(("to_faces", "to_fine", "to_coarse"))
        ),
        prefix_table("up_fine", "dgcnn_pro_1", upsampling),
        prefix_table("up_coarse", "dgcnn_pro_2", upsampling),
        map_linear_norm("last", "conv1", "bn1"),
        {"out": "conv2"},
    )
    return NameMapping(table, category=("propagation_0.mlp_convs.0", "first"))


def _map_point_m2ae(settings: Any, stage: Stage) -> NameMapping:
    scales = (
        merge_tables(
            prefix_table(f"token_embed{i}", f"token_embed.{i}", PATCH_NET),
            prefix_table(f"position{i}", f"encoder_pos_embeds.{i}", MLP),
            map_blocks(f"blocks{i}", f"encoder_blocks.{i}.blocks", settings.depth),
            {f"norm{i}": f"encoder_norms.{i}"},
        )
        for i in range(3)
    )
    backbone = prefix_table("backbone", "h_encoder", merge_tables(*scales))
    if stage == "finetune":
        table = merge_tables(
            backbone,
            *(prefix_table(f"propagation{i}", f"propagations.{i}", PROPAGATION) for i in range(3)),
            *(map_linear_norm(name, f"convs{i}", f"bns{i}") for i, name in enumerate(("first", "second", "third"), 1)),
            {"out": "convs4"},
        )
        return NameMapping(table, category=("convs1", "middle"))
    table = merge_tables(
        backbone,
        *(prefix_table(f"decoder_position{i}", f"decoder_pos_embeds.{i}", MLP) for i in range(2)),
        *(map_blocks(f"decoder{i}", f"h_decoder.{i}.blocks", 1) for i in range(2)),
        map_sequential_pair("token_propagation/fuse", "token_prop.0.fuse.net"),
        map_sequential_pair("token_propagation/first", "token_prop.0.extraction.operation.0.net1"),
        map_sequential_pair("token_propagation/second", "token_prop.0.extraction.operation.0.net2"),
        {"mask_token": "mask_token", "decoder_norm": "decoder_norm", "to_points": "rec_head"},
    )
    return NameMapping(table)


def _map_pointnext(settings: Any, stage: Stage) -> NameMapping:
    table = {"stem": "encoder.encoder.0.0.convs.0.0", "out": "head.head.2.0"} | map_sequential_pair(
        "last", "head.head.0"
    )
    for level in range(4):
        down, up = f"encoder.encoder.{level + 1}.0", f"decoder.decoder.{level}.0"
        table[f"down{level}/skip"] = f"{down}.skipconv.0"
        for i, name in enumerate(("first", "second")):
            table |= map_sequential_pair(f"down{level}/{name}", f"{down}.convs.{i}")
            table |= map_sequential_pair(f"up{level}_{name}", f"{up}.convs.{i}")
    return NameMapping(table)


def _map_dgcnn(settings: Any, stage: Stage) -> NameMapping:
    edges = [f"edges{i // 2}/layer{i % 2}" for i in range(5)]
    layers = (
        map_linear_norm(name, f"conv{i}.0", f"bn{i}") for i, name in enumerate([*edges, "wide", "first", "second"], 1)
    )
    return NameMapping(merge_tables(*layers, {"out": "conv9"}), ("conv?.1.*",))


def _map_dilated_tooth_seg_net(settings: Any, stage: Stage) -> NameMapping:
    edge_conv = map_sequential_pair("layer0", "conv") | map_sequential_pair("layer1", "conv", 3)
    residual = (
        map_sequential_pair("first", "conv")
        | map_sequential_pair("second", "conv", 4)
        | map_sequential_pair("skip", "rescale")
    )
    table = merge_tables(
        prefix_table("transform", "stnkd", TRANSFORM),
        *(prefix_table(f"edges{i}", f"edge_graph_conv_block{i + 1}", edge_conv) for i in range(3)),
        *(prefix_table(f"dilated{i}", f"dilated_edge_graph_conv_block{i + 1}", edge_conv) for i in range(3)),
        *(prefix_table(f"residual{i}", f"res_block{i + 1}", residual) for i in range(2)),
        map_sequential_pair("local", "local_hidden_layer.conv"),
        map_sequential_pair("wide", "global_hidden_layer.conv"),
        map_sequential_pair("gate", "feature_importance.conv"),
        {"out": "out.conv.0"},
    )
    return NameMapping(table)


def _map_tsgcnet(settings: Any, stage: Stage) -> NameMapping:
    table = map_sequential_pair("gate", "fa") | {"out": "pred4.0"}
    for stream, initial in (("coordinate", "c"), ("normal", "n")):
        table |= prefix_table(f"{stream}_transform", f"FTM_{initial}1", TRANSFORM)
        for i, name in enumerate([*(f"{stream}s{i}/edges" for i in range(3)), f"{stream}_out"], 1):
            table |= map_linear_norm(name, f"conv{i}_{initial}.0", f"bn{i}_{initial}")
    for i in range(3):
        table |= map_sequential_pair(f"coordinates{i}/attention", f"attention_layer{i + 1}_c.conv")
        table |= map_sequential_pair(f"head{i}", f"pred{i + 1}")
    return NameMapping(table, ("conv?_[cn].1.*",), settings={"model.scrambled_attention": True})


def _map_meshsegnet(settings: Any, stage: Stage) -> NameMapping:
    context = {"own": "1_1", "ball0": "1_2", "ball1": "1_3", "join": "2"}
    head = {"fuse": "1_1", "head0": "1_2", "head1": "2_1", "last": "2_2"}
    table = merge_tables(
        prefix_table("transform", "fstn", TRANSFORM),
        *(map_linear_norm(f"stem{i}", f"mlp1_conv{i + 1}", f"mlp1_bn{i + 1}") for i in range(2)),
        *(map_linear_norm(f"deep{i}", f"mlp2_conv{i + 1}", f"mlp2_bn{i + 1}") for i in range(3)),
        *(
            map_linear_norm(f"near/{name}", f"glm1_conv{suffix}", f"glm1_bn{suffix}")
            for name, suffix in context.items()
        ),
        *(map_linear_norm(f"far/{name}", f"glm2_conv{suffix}", f"glm2_bn{suffix}") for name, suffix in context.items()),
        *(
            map_linear_norm(name, f"mlp3_conv{i}", f"mlp3_bn{suffix}")
            for i, (name, suffix) in enumerate(head.items(), 1)
        ),
        {"out": "output_conv"},
    )
    return NameMapping(table)


MAPPERS_BY_METHOD = {
    "point_mae": _map_point_mae,
    "point_gpt": _map_point_gpt,
    "point_bert": _map_point_bert,
    "point_m2ae": _map_point_m2ae,
    "pointnext": _map_pointnext,
    "dgcnn": _map_dgcnn,
    "dilated_tooth_seg_net": _map_dilated_tooth_seg_net,
    "tsgcnet": _map_tsgcnet,
    "meshsegnet": _map_meshsegnet,
}


def get_name_mapping(method: Method, stage: Stage) -> NameMapping:
    if method.name not in MAPPERS_BY_METHOD:
        raise UserError(f"{method.title} has no PyTorch original")
    return MAPPERS_BY_METHOD[method.name](method, stage)
