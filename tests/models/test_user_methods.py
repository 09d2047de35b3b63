"""Methods defined outside the package, following the manual's example."""

import contextlib
import json
import re
import runpy
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from repository import ROOT
from runs import assert_trees_equal, find_latest_checkpoint, read_error_line

import dentaljax
from dentaljax.cli import main
from dentaljax.io.write import encode_stl
from dentaljax.layers.mode import Mode
from dentaljax.models import method as method_module
from dentaljax.models.features import extract_feature_levels
from dentaljax.models.method import Objective, ObjectiveOutput, apply_objective
from dentaljax.pipeline.configs import load_config
from dentaljax.scans.synthetic import generate_jaw

SECTION = (ROOT / "docs/library.md").read_text("utf-8").split("## Adding a method")[1]
EXAMPLE = re.search(r"```python\n(.*?)```", SECTION, re.DOTALL)[1]
TRAIN, *COMMANDS = (shlex.split(line) for line in re.findall(r"^\$ dentaljax (.*)", SECTION, re.MULTILINE))
WORKDIR = Path("runs/denoiser")

pytestmark = pytest.mark.usefixtures("quick_compiles")


@pytest.fixture(scope="module")
def project_directory(tmp_path_factory, quick_compiles):
    directory = tmp_path_factory.mktemp("project")
    (directory / "denoiser.py").write_text(EXAMPLE)
    (directory / "jaw.stl").write_bytes(encode_stl(generate_jaw(424_242, "upper")[0], ""))
    with contextlib.chdir(directory):
        assert main(TRAIN) == 0
    return directory


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    """Clear the registered methods, as in a new process."""
    monkeypatch.setattr(method_module, "_user_methods", {})


def load_edited_example(directory, *replacements, **overrides):
    source = EXAMPLE
    for old, new in replacements:
        assert old in source
        source = source.replace(old, new, 1)
    (directory / "edited.py").write_text(source)
    return load_config(f"{directory / 'edited.py'}:tiny", overrides)[1].model


def extract_level_shapes(method, stage):
    variables, example = (
        method.compute_variable_shapes(stage, 17),
        {key: array[0] for key, array in method.dummy_batch.items()},
    )
    levels = jax.eval_shape(lambda *arrays: extract_feature_levels(method, stage, 17, *arrays), variables, example)
    return [level.features.shape for level in levels]


def test_documented_commands_succeed_only_with_the_method_file(project_directory, monkeypatch, capsys):
    monkeypatch.chdir(project_directory)
    assert {arguments[0] for arguments in COMMANDS} == {"evaluate", "export", "segment", "embed"}
    for arguments in COMMANDS:
        method_module._user_methods.clear()
        assert main(arguments[:-2]) == 1
        assert re.search("no model called pointnet_denoiser.*--method-file", read_error_line(capsys))
        assert main(arguments) == 0
    assert json.loads(Path("results/jaw.json").read_bytes())["face_labels"]
    with np.load("features/jaw.features.npz") as arrays:
        assert arrays["face_features"].shape == (len(dentaljax.read_scan("jaw.stl").faces), 64)
        assert arrays["face_features"].std(0).max() > 0


def test_each_stage_loads_in_python_and_training_resumes(project_directory, monkeypatch, capsys):
    monkeypatch.chdir(project_directory)
    runpy.run_path("denoiser.py")
    model = dentaljax.load(WORKDIR)
    assert model.info.method.title == "pointnet_denoiser" and "pretrain" in model.info.origin
    assert np.abs(model.variables["batch_stats"]["backbone"]["BatchNorm_0"]["mean"]).max() > 0
    assert dentaljax.embed("jaw.stl", WORKDIR / "pretrain").scan_features.shape == (64,)
    assert '"probe"' in "".join(path.read_text() for path in WORKDIR.glob("pretrain/*.jsonl"))

    expected = find_latest_checkpoint(WORKDIR, "finetune").load_variables()
    shutil.rmtree(WORKDIR / "finetune/latest/4")
    method_module._user_methods.clear()
    assert main([*TRAIN, "--config.stages=finetune"]) == 0
    assert "resuming from step 2" in capsys.readouterr().out
    assert_trees_equal(find_latest_checkpoint(WORKDIR, "finetune").load_variables(), expected)


def test_report_defines_every_displayed_metric(project_directory):
    page = (project_directory / WORKDIR / "report.html").read_text("utf-8")
    columns = set(re.findall(r"<th>([a-z_]+)</th>", page))
    assert {"miou_paper", "tla", "border_mm"} < columns <= set(re.findall(r"<dt>(\w+)</dt><dd>\w", page))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('name = "pointnet_denoiser"', "", "must define its own name"),
        ('"pointnet_denoiser"', '"point_mae"', "expected a unique name"),
        ("NonNegativeFloat = 0.05", "float | None = None", "cannot be stored"),
        ("NonNegativeFloat = 0.05", "list = (1, 2)", "do not match their types"),
    ],
)
def test_unrestorable_method_is_rejected_before_training(old, new, message, tmp_path):
    with pytest.raises(dentaljax.UserError, match=message):
        load_edited_example(tmp_path, (old, new))


def test_settings_with_string_annotations_can_be_overridden(tmp_path):
    future_import = ("from dataclasses", "from __future__ import annotations\nfrom dataclasses")
    assert load_edited_example(tmp_path, future_import, **{"model.width": "8"}).width == 8


def test_features_are_the_last_per_face_layer_or_the_hook_output(tmp_path):
    global_output = ("return nn.Dropout(0.1, deterministic=not mode.train)(x)", "return maximum(x, 1)[:, None]")
    broadcast = ("nn.Dense(self.classes)(features)", 'nn.Dense(self.classes)(features * batch["points"][..., :1])')
    assert extract_level_shapes(load_edited_example(tmp_path, global_output, broadcast), "pretrain") == [(256, 64)]
    rematerialised = ("x = nn.Dense(self.width)(points)", "x = nn.remat(nn.Dense)(5)(points)")
    assert extract_level_shapes(load_edited_example(tmp_path, rematerialised), "pretrain") == [(256, 64)]

    pretrain_only = ("    width: Count", '    stages = ("pretrain",)\n    width: Count')
    assert extract_level_shapes(load_edited_example(tmp_path, pretrain_only), "pretrain") == []
    hook = (
        "    def draw(",
        '    def extract_features(self, batch, mode):\n        return batch["points"]\n\n    def draw(',
    )
    assert extract_level_shapes(load_edited_example(tmp_path, pretrain_only, hook), "pretrain") == [(256, 3)]


def test_inputs_digest_changes_with_the_input_code(tmp_path):
    method = load_edited_example(tmp_path)

    @dataclass(frozen=True)
    class Scaled(type(method)):
        def make_unlabelled_example(self, mesh):
            example = super().make_unlabelled_example(mesh)
            return example | {"points": 2 * example["points"]}

    assert method.compute_inputs_digest() == load_edited_example(tmp_path).compute_inputs_digest()
    assert method.compute_inputs_digest() != Scaled(faces=method.faces).compute_inputs_digest()


def test_rng_streams_differ_by_name_device_and_step_and_statistics_are_shared():
    class Sampler(Objective):
        @nn.compact
        def score(self, batch, mode, progress):
            x = nn.BatchNorm(use_running_average=not mode.train, momentum=0)(batch["x"])
            samples = jnp.stack([jax.random.uniform(self.make_rng(name)) for name in ("dropout", "noise", "other")])
            return ObjectiveOutput(x.sum(), outputs={"samples": samples})

    x = jnp.arange(8.0).reshape(2, 4, 1)
    variables = Sampler().initialise_variables(jax.random.key(0), {"x": x[0]})

    def run_forward_pass(x, seed):
        return apply_objective(Sampler(), variables, {"x": x}, Mode(True, jax.random.key(seed), "devices"), 0.0)

    step = jax.jit(jax.vmap(run_forward_pass, (0, None), axis_name="devices"))
    (first, state), (second, _) = step(x, 0), step(x, 1)
    assert len(np.unique([first.outputs["samples"], second.outputs["samples"]])) == 12
    np.testing.assert_allclose(state["batch_stats"]["BatchNorm_0"]["mean"], [[3.5], [3.5]])
