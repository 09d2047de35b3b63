"""Point-MAE in plain PyTorch, layer for layer as published: the baseline of the speed benchmark.

Its tensors have the names of the original's checkpoints. It receives precomputed groupings, uses PyTorch's fused
attention, and keeps channels last, so its time is the network's arithmetic alone.
"""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn
from torch.nn import functional

WIDTH, HEADS = 384, 6

Points = Float[Tensor, "scans points 3"]
Patches = Float[Tensor, "scans patches points 3"]
Tokens = Float[Tensor, "scans tokens width"]


def gather_rows(values: Tensor, index: Int[Tensor, "scans *indices"]) -> Tensor:
    scans, items, *channels = values.shape
    rows = index.flatten(1) + items * torch.arange(scans, device=index.device)[:, None]
    return values.flatten(0, 1).index_select(0, rows.flatten()).view(*index.shape, *channels)


class BatchNorm(nn.BatchNorm1d):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).view(x.shape)


def make_mlp(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), BatchNorm(hidden), nn.ReLU(True), nn.Linear(hidden, outputs))


def make_position_mlp() -> nn.Module:
    return nn.Sequential(nn.Linear(3, 128), nn.GELU(), nn.Linear(128, WIDTH))


class PatchNet(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_conv, self.second_conv = make_mlp(3, 128, 256), make_mlp(512, 512, WIDTH)

    def forward(self, patches: Patches) -> Tokens:
        x = self.first_conv(patches)
        pooled = x.max(2, keepdim=True).values
        return self.second_conv(torch.cat([pooled.expand_as(x), x], -1)).max(2).values


class Block(nn.Module):
    def __init__(self, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(WIDTH, 3 * WIDTH, bias=False), "proj": nn.Linear(WIDTH, WIDTH)})
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(WIDTH, 4 * WIDTH), "fc2": nn.Linear(4 * WIDTH, WIDTH)})

    def apply_drop_path(self, x: Tokens) -> Tokens:
        if not self.training or self.drop_path == 0:
            return x
        return x * functional.dropout(x.new_ones(len(x), 1, 1), self.drop_path)

    def forward(self, x: Tokens) -> Tokens:
        qkv = self.attn["qkv"](self.norm1(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).flatten(2)
        x = x + self.apply_drop_path(self.attn["proj"](attended))
        return x + self.apply_drop_path(self.mlp["fc2"](functional.gelu(self.mlp["fc1"](self.norm2(x)))))


class Transformer(nn.Module):
    def __init__(self, depth: int, drop_path: float) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(Block(drop_path * index / (depth - 1)) for index in range(depth))

    def forward(self, x: Tokens, positions: Tokens) -> list[Tokens]:
        outputs = []
        for block in self.blocks:
            x = block(x + positions)
            outputs.append(x)
        return outputs


class Decoder(Transformer):
    def __init__(self, drop_path: float) -> None:
        super().__init__(4, drop_path)
        self.norm = nn.LayerNorm(WIDTH)


class Backbone(nn.Module):
    def __init__(self, drop_path: float) -> None:
        super().__init__()
        self.encoder, self.pos_embed = PatchNet(), make_position_mlp()
        self.blocks, self.norm = Transformer(12, drop_path), nn.LayerNorm(WIDTH)


class Autoencoder(nn.Module):
    def __init__(self, patch_size: int, masked_count: int, drop_path: float = 0.1) -> None:
        super().__init__()
        self.masked_count = masked_count
        self.MAE_encoder, self.MAE_decoder = Backbone(drop_path), Decoder(drop_path)
        self.mask_token = nn.Parameter(0.02 * torch.randn(1, 1, WIDTH))
        self.decoder_pos_embed = make_position_mlp()
        self.increase_dim = nn.Sequential(nn.Linear(WIDTH, 3 * patch_size))

    def forward(
        self, centres: Points, patches: Patches, mask: Bool[Tensor, "scans patches"]
    ) -> tuple[Float[Tensor, ""], Patches]:
        """Return the loss and the reconstructed masked patches."""
        encoder, decoder = self.MAE_encoder, self.MAE_decoder
        order = mask.byte().argsort(dim=1, stable=True)
        visible, masked = order[:, : -self.masked_count], order[:, -self.masked_count :]
        tokens = gather_rows(encoder.encoder(patches), visible)
        encoded = encoder.norm(encoder.blocks(tokens, encoder.pos_embed(gather_rows(centres, visible)))[-1])
        x = torch.cat([encoded, self.mask_token.expand(len(mask), self.masked_count, -1)], 1)
        decoded = decoder.norm(
            decoder(x, self.decoder_pos_embed(gather_rows(centres, order)))[-1][:, -self.masked_count :]
        )
        predicted = self.increase_dim(decoded).unflatten(-1, (-1, 3)).float()
        return compute_chamfer_loss(predicted.flatten(0, 1), gather_rows(patches, masked).flatten(0, 1)), predicted


def compute_chamfer_loss(a: Points, b: Points) -> Float[Tensor, ""]:
    """As in the original's CUDA kernel, only the nearest pairs receive a gradient."""
    with torch.no_grad(), torch.autocast(a.device.type, enabled=False):
        squares = (a * a).sum(-1)[:, :, None] + (b * b).sum(-1)[:, None] - 2 * a @ b.mT
    a_to_b, b_to_a = a - gather_rows(b, squares.argmin(2)), b - gather_rows(a, squares.argmin(1))
    return (a_to_b * a_to_b).sum(-1).mean() + (b_to_a * b_to_a).sum(-1).mean()


class Propagation(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mlp_convs = nn.ModuleList([nn.Linear(3 + 3 * WIDTH, 1536), nn.Linear(1536, 1024)])
        self.mlp_bns = nn.ModuleList([BatchNorm(1536), BatchNorm(1024)])

    def forward(
        self, tokens: Tokens, centres: Points, points: Points, nearest: Int[Tensor, "scans points 3"]
    ) -> Tensor:
        weights = 1 / ((gather_rows(centres, nearest) - points[:, :, None]).square().sum(-1, keepdim=True) + 1e-8)
        x = torch.cat([points, (gather_rows(tokens, nearest) * (weights / weights.sum(2, keepdim=True))).sum(2)], -1)
        for linear, norm in zip(self.mlp_convs, self.mlp_bns, strict=True):
            x = functional.relu(norm(linear(x)), inplace=True)
        return x


class Segmenter(Backbone):
    """Without ShapeNetPart's category input."""

    def __init__(self, classes: int, drop_path: float = 0.1, dropout: float = 0.5) -> None:
        super().__init__(drop_path)
        self.propagation_0, self.dropout = Propagation(), nn.Dropout(dropout)
        self.convs1, self.bns1 = nn.Linear(1024 + 6 * WIDTH, 512), BatchNorm(512)
        self.convs2, self.bns2 = nn.Linear(512, 256), BatchNorm(256)
        self.convs3 = nn.Linear(256, classes)

    def forward(
        self,
        centres: Points,
        patches: Patches,
        points: Points,
        nearest: Int[Tensor, "scans points 3"],
        labels: Int[Tensor, "scans points"],
    ) -> tuple[Float[Tensor, ""], Float[Tensor, "scans points classes"]]:
        """Return the loss and the logits."""
        outputs = self.blocks(self.encoder(patches), self.pos_embed(centres))
        tokens = torch.cat([self.norm(x) for x in outputs[3::4]], -1)
        x = self.propagation_0(tokens, centres, points, nearest)
        global_features = torch.cat([tokens.max(1).values, tokens.mean(1)], -1).to(x.dtype)
        x = torch.cat([x, global_features[:, None].expand(-1, points.shape[1], -1)], -1)
        x = self.dropout(functional.relu(self.bns1(self.convs1(x)), inplace=True))
        logits = self.convs3(functional.relu(self.bns2(self.convs2(x)), inplace=True))
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten()), logits
