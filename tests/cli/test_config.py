import json
import subprocess
import sys

import pytest
from methods import METHOD_NAMES, load_test_config

from dentaljax.cli import main
from dentaljax.cli.arguments import COMMAND_MODULES
from dentaljax.config import PRESETS, Config, flatten_settings, override_settings
from dentaljax.models.method import get_method_class


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("name", METHOD_NAMES)
def test_every_config_round_trips_through_json(name, preset):
    config = load_test_config(f"{name}:{preset}")
    stored = json.loads(json.dumps(flatten_settings(config)))
    assert override_settings(Config(get_method_class(name)(), "paper"), stored) == config


@pytest.mark.parametrize(
    ("overrides", "preset"),
    [
        ({}, "demo"),
        ({"data.name": "synthetic"}, "demo"),
        ({"data.dir": "x"}, "paper"),
        ({"data.unlabelled_dir": "x"}, "paper"),
    ],
)
def test_default_preset_depends_on_data_settings(overrides, preset):
    assert load_test_config("point_mae", **overrides).preset == preset


def test_overrides_are_converted_to_field_types():
    overrides = {"stages": "finetune,evaluate", "finetune.augment.mirror": "False", "model.patch_widths": "(4, 5, 6)"}
    config = load_test_config("point_mae:small", **overrides, **{"finetune.epochs": "3"})
    assert (config.stages, config.finetune.augment.mirror, config.model.patch_widths) == (
        ("finetune", "evaluate"),
        False,
        (4, 5, 6),
    )
    assert (config.finetune.epochs, config.finetune.steps) == (3, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--config=point_gtp", "did you mean point_gpt?"),
        ("--config=point_gpt:huge", "choose from paper, small"),
        ("--config=point_gpt --config.model.dept=3", "did you mean model.depth?"),
        ("--config=point_gpt --config.mask_ratio=0.5", "did you mean model.mask_ratio?"),
        ("--config=point_gpt --config.model.depth=2.5", "model.depth must be an integer"),
        ("--config=point_gpt --config.model.mask_ratio=1", "below 1"),
        ("--config=point_gpt --config.pretrain.learning_rate=nan", "at least 0"),
        ("--config=point_gpt --config.stages=pretrain,finetuen", "one of dvae, pretrain"),
        ("--config=point_gpt --config.model.heads=5", "multiple of model.heads"),
        ("--config=point_gpt --config.seed", "needs a value"),
        ("--config=point_gpt --epochs=3", "unknown argument --epochs"),
        ("--config=point_gpt --config.data.name=iosseg", "iosseg"),
        ("--config=point_gpt --config.data.dir=/no/such/scans", "/no/such/scans"),
        ("--config=point_gpt --config.init_from=/no/such/run", "holds no checkpoint"),
    ],
)
def test_invalid_arguments_give_one_error_line(arguments, message, capsys):
    assert main(["train", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_help_of_every_command_imports_neither_jax_nor_numpy():
    script = """import sys
sys.modules.update(jax=None, numpy=None)
from dentaljax.cli import main
from dentaljax.cli.arguments import COMMAND_MODULES
for command in [[], *([name] for name in COMMAND_MODULES)]:
    try:
        main([*command, "--help"])
    except SystemExit as exit:
        assert exit.code == 0
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith("usage: dentaljax [-h]")
    assert all(f"usage: dentaljax {name} [-h]" in output for name in COMMAND_MODULES)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_stop_signal_in_a_finaliser_stops_the_command(name):
    code = f"""
import signal, sys, time, dentaljax.cli

class SignallingFinaliser:
    def __del__(self):
        signal.raise_signal(signal.{name})

def build(arguments):
    SignallingFinaliser()
    for _ in range(2000):
        time.sleep(0.01)

import dentaljax.cli.commands.build
dentaljax.cli.commands.build.run_command = build
sys.exit(dentaljax.cli.main(["build", "synthetic"]))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "stopped\n")
