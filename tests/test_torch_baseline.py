"""The benchmark's PyTorch baseline is the original network."""

from pathlib import Path

import numpy as np
import pytest
from parity_vectors import ParityVectors

from dentaljax.checkpoints.pytorch.conversion import _fold_category
from dentaljax.models.patches import PatchInputs

torch = pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("name", "stage", "output"), [("mae", "pretrain", "prediction"), ("mae_seg", "finetune", "logits")]
)
def test_torch_baseline_matches_parity_vectors(name, stage, output):
    from torch_point_mae import Autoencoder, Segmenter
    from torch_trainer import make_network_arguments

    vectors = ParityVectors(Path(__file__).with_name("parity") / f"{name}.json")
    stored, settings = vectors.arrays, vectors.settings
    scans = [PatchInputs("", settings["n"], settings["k"]).group_points(points) for points in stored["points"]]
    inputs = make_network_arguments(
        stored | {key: np.stack([scan[key] for scan in scans]) for key in scans[0]}, stage, "cpu"
    )
    tensors = {key: tensor.squeeze() for key, tensor in vectors.generate_tensors().items()}
    if stage == "pretrain":
        network = Autoencoder(settings["k"], int(stored["mask"][0].sum()), drop_path=0)
        inputs.append(torch.tensor(stored["mask"]))
    else:
        network = Segmenter(settings["classes"], drop_path=0, dropout=0)
        tensors |= _fold_category("convs1", "last", tensors)
    shapes = {key: tensor.shape for key, tensor in network.state_dict().items()}
    assert set(shapes) == {key for key in tensors if not key.startswith("label_conv")}
    network.load_state_dict({key: torch.tensor(tensors[key]).reshape(shape) for key, shape in shapes.items()})

    with torch.no_grad():
        loss, actual = network.eval()(*inputs)
    assert np.abs(actual.numpy() - stored[output]).max() < 3e-5 * np.abs(stored[output]).max()
    assert loss.item() == pytest.approx(stored["loss"], rel=3e-5)

    loss = network.train()(*inputs)[0]
    loss.backward()
    assert loss.item() == pytest.approx(stored["train_loss"], rel=3e-5)
    norms, total = (
        dict(zip(stored["grad_keys"], stored["grad_norms"], strict=True)),
        np.linalg.norm(stored["grad_norms"]),
    )
    for key, weight in network.named_parameters():
        assert abs(weight.grad.norm().item() - norms[key]) <= 1e-2 * norms[key] + 1e-5 * total, key
