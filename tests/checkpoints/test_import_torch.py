"""`dentaljax import-torch`, on files laid out as the original programs write them."""

import os

import numpy as np
import pytest
from parity_vectors import ParityVectors
from repository import PARITY_DIRECTORY
from runs import assert_trees_equal, read_error_line, read_metrics, run_training

import dentaljax
from dentaljax.checkpoints.pytorch.conversion import convert_tensors
from dentaljax.checkpoints.pytorch.names import get_name_mapping
from dentaljax.checkpoints.pytorch.reader import read_tensors
from dentaljax.cli import main
from dentaljax.errors import UserError

torch = pytest.importorskip("torch", reason="needs the torch extra")

pytestmark = pytest.mark.usefixtures("quick_compiles")

FACE_COUNT_OVERRIDE = "--config.model.faces=2048"


def make_tensors(name, prefix=""):
    tensors = ParityVectors(PARITY_DIRECTORY / f"{name}.json").generate_tensors()
    return {prefix + key: torch.from_numpy(tensor) for key, tensor in tensors.items()}


def run_import(content, config, directory, **save_options):
    torch.save(content, directory / "weights.pth", **save_options)
    return main(
        [
            "import-torch",
            str(directory / "weights.pth"),
            f"--config={config}",
            f"--workdir={directory / 'run'}",
            FACE_COUNT_OVERRIDE,
        ]
    )


@pytest.mark.parametrize(
    ("name", "config", "stage", "container", "prefix"),
    [
        ("gpt", "point_gpt", "pretrain", "base_model", "module."),
        ("dvae", "point_bert", "dvae", "base_model", ""),
        ("bert", "point_bert", "pretrain", "base_model", "module."),
        ("m2ae_seg", "point_m2ae", "finetune", "model_state_dict", ""),
        ("meshsegnet", "meshsegnet", "finetune", "model_state_dict", ""),
        ("pointnext", "pointnext", "finetune", "model", ""),
        ("dilated", "dilated_tooth_seg_net", "finetune", "state_dict", "model."),
        ("tsgcnet", "tsgcnet", "finetune", None, "module."),
    ],
)
def test_every_container_imports_the_same_weights(name, config, stage, container, prefix, tmp_path):
    content = make_tensors(name, prefix)
    if container:
        content = {
            container: content,
            "epoch": 3,
            "best": np.float64(0.9),
            "losses": np.ones(3),
            "optimizer": {"state": {}},
        }
    assert run_import(content, config, tmp_path, _use_new_zipfile_serialization=name != "meshsegnet") == 0
    model = dentaljax.load(tmp_path / "run")
    assert model.info.stage == stage
    assert getattr(model.info.method, "scrambled_attention", True)
    tensors = {key: tensor.numpy() for key, tensor in make_tensors(name).items()}
    assert_trees_equal(
        model.variables, convert_tensors(tensors, get_name_mapping(model.info.method, stage), model.variables)
    )


def test_shapenet_backbone_fine_tunes_at_another_patch_size(tmp_path):
    original = make_tensors("mae")
    assert run_import({"base_model": original}, "point_mae", tmp_path) == 0
    settings = "model.faces=256 model.patches=16 data.synthetic_patients=2,1,1 finetune.steps=1 finetune.batch=1"
    assert (
        run_training(tmp_path / "tuned", f"init_from={tmp_path / 'run'}", *settings.split(), config="point_mae:paper")
        == 0
    )
    kernel = dentaljax.load(tmp_path / "tuned").variables["params"]["backbone"]["blocks"]["block7"]["mlp"]["out"][
        "kernel"
    ]
    np.testing.assert_allclose(kernel.T, original["MAE_encoder.blocks.blocks.7.mlp.fc2.weight"], atol=1e-5)
    assert read_metrics(tmp_path / "tuned")["trained_on"] == ["imported weights", "synthetic"]


def test_imported_segmenter_is_evaluated_and_never_overwritten(tmp_path, capsys):
    assert run_import(make_tensors("dgcnn_sem", "module."), "dgcnn", tmp_path) == 0
    assert run_training(tmp_path / "run", "stages=evaluate", config="dgcnn:tiny") == 0
    assert (read_metrics(tmp_path / "run")["preset"], read_metrics(tmp_path / "run")["scans"]) == ("paper", 2)
    assert run_import(make_tensors("dgcnn_sem"), "dgcnn", tmp_path) == 1
    assert "already holds weights" in read_error_line(capsys)


def test_error_lists_every_mismatched_tensor(tmp_path, capsys):
    content = make_tensors("pointnext") | {"extra.weight": torch.ones(1), "head.head.2.0.weight": torch.ones(13, 32, 1)}
    del content["head.head.0.1.bias"], content["head.head.0.1.running_var"]
    assert run_import(content, "pointnext", tmp_path) == 1
    line = read_error_line(capsys)
    for problem in (
        "2 missing",
        "head.head.0.1.bias",
        "head.head.0.1.running_var",
        "surplus (extra.weight)",
        "[13, 32, 1] for [17, 32]",
    ):
        assert problem in line
    assert not (tmp_path / "run").exists()


def test_import_does_not_execute_pickled_code(tmp_path, capsys):
    class DirectoryCreator:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert run_import({"model": make_tensors("pointnext"), "extra": DirectoryCreator()}, "pointnext", tmp_path) == 1
    assert "would run" in read_error_line(capsys)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("content", [b"", b"not a checkpoint", b"PK\x03\x04cut off"])
def test_invalid_file_gives_one_error_line(content, tmp_path, capsys):
    (tmp_path / "file").write_bytes(content)
    assert main(["import-torch", str(tmp_path / "file"), "--config=dgcnn", f"--workdir={tmp_path / 'run'}"]) == 1
    assert "not a PyTorch checkpoint" in read_error_line(capsys)


def test_legacy_format_reads_views_and_rejects_truncation_and_code(tmp_path):
    path, table = tmp_path / "legacy.pth", torch.arange(24.0).reshape(4, 6)
    tensors = {
        "view": table[1:, 2:].T,
        "half": table.half(),
        "count": torch.tensor(7),
        "weight": torch.nn.Parameter(table),
    }
    torch.save(tensors, path, _use_new_zipfile_serialization=False)
    assert_trees_equal(read_tensors(path), {name: tensor.detach().float().numpy() for name, tensor in tensors.items()})

    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(UserError, match="corrupt"):
        read_tensors(path)
    torch.save(tensors | {"callback": print}, path, _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match=r"would run \S*print"):
        read_tensors(path)
