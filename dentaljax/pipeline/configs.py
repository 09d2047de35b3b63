"""Loading and validation of `--config=NAME[:PRESET]` and its overrides."""

import runpy
from dataclasses import replace
from pathlib import Path

import dentaljax
from dentaljax.checkpoints.weights import resolve_checkpoint
from dentaljax.config import (
    DATA_SOURCES,
    PATH_SETTINGS,
    PRESETS,
    Config,
    flatten_settings,
    format_suggestion,
    override_settings,
)
from dentaljax.errors import UserError
from dentaljax.models.method import Method, check_method_definition
from dentaljax.system.paths import parse_local_path, parse_workdir, resolve_path

PACKAGE_DIRECTORY = Path(dentaljax.__file__).parent
# The configs are inside the package in a wheel, and beside it in a checkout.
CONFIG_DIRECTORY = (
    PACKAGE_DIRECTORY / "configs" if (PACKAGE_DIRECTORY / "configs").is_dir() else PACKAGE_DIRECTORY.parent / "configs"
)
GENERATED_DATASETS = ("synthetic", "braces")  # datasets that need no files


def load_config(spec: str, overrides: dict[str, str], default_preset: str = "") -> tuple[str, Config]:
    """Return the name and the config for `spec`, with `overrides` applied.

    If `spec` has no preset, it is `refine` for `init_from=shipped`, and otherwise `default_preset` if given,
    `paper` if `overrides` names data, or `demo`.
    """
    name, colon, preset = spec.rpartition(":")
    if not colon or not preset.isalnum():  # a colon may also follow a Windows drive letter
        has_data = (
            any(map(overrides.get, DATA_SOURCES)) or overrides.get("data.name", "synthetic") not in GENERATED_DATASETS
        )
        name, preset = spec, default_preset or ("paper" if has_data else "demo")
        if overrides.get("init_from") == "shipped":
            preset = "refine"

    path = Path(name) if name.endswith(".py") else CONFIG_DIRECTORY / f"{name}.py"
    if not path.is_file():
        known_names = sorted(file.stem for file in CONFIG_DIRECTORY.glob("*.py"))
        hint = format_suggestion(path.stem, known_names) or f": choose from {', '.join(known_names)}"
        raise UserError(f"there is no config {name}{hint}")
    namespace = runpy.run_path(str(path))
    if "get_config" not in namespace:
        raise UserError(f"{path} is not a config: it has no get_config(preset)")
    if preset not in (presets := namespace.get("PRESETS", PRESETS)):
        raise UserError(f"there is no preset {preset}: choose from {', '.join(presets)}")

    config = namespace["get_config"](preset)
    if (init_from := overrides.get("init_from")) and preset in namespace.get("CHECKPOINT_SIZED_PRESETS", ()):
        initial_model = resolve_checkpoint(init_from).info.method
        if initial_model.name == config.model.name:
            config = replace(config, model=initial_model)
    config = override_settings(config, overrides)
    settings = flatten_settings(config)
    paths = {name: parse_local_path(settings[name]) for name in PATH_SETTINGS if name != "init_from" and settings[name]}
    if config.init_from not in ("", "shipped"):
        paths["init_from"] = parse_workdir(config.init_from)
    config = override_settings(config, {name: str(resolve_path(path)) for name, path in paths.items()})
    assert isinstance(config.model, Method)
    check_method_definition(config.model)
    config.model.validate_settings()
    return path.stem, config
