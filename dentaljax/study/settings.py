"""Resolution of each model's config from a study's preset and overrides."""

from dataclasses import replace
from pathlib import Path

from dentaljax.config import Config, flatten_settings, override_settings
from dentaljax.datasets.splits import resolve_data_config
from dentaljax.errors import require
from dentaljax.models.method import Method
from dentaljax.pipeline.configs import CONFIG_DIRECTORY, load_config
from dentaljax.study.request import StudyRequest

REFERENCE_MODEL = "point_mae"  # its config selects the data, and the step count where all runs share one
COARSE_PATCH_FACTOR = 4
MIN_COARSE_PATCH_COUNT = 32


class StudySettings:
    """The validated overrides of a study, each for one model or for all."""

    def __init__(self, request: StudyRequest) -> None:
        self._preset, self._design = request.preset, request.design
        model_names = [Path(model).stem for model in self._design.models]
        require(len(set(model_names)) == len(model_names), f"--models has duplicate names: {', '.join(model_names)}")
        prefixes = {*model_names, *(path.stem for path in CONFIG_DIRECTORY.glob("*.py"))}
        self._overrides: dict[tuple[str, str], str] = {}  # by model name ("" for all models) and setting name
        for name, value in request.overrides.items():
            prefix, _, setting = name.partition(".")
            self._overrides[(prefix, setting) if prefix in prefixes else ("", name)] = value
        self.reference_config = self.resolve_config(REFERENCE_MODEL)
        self._check_overrides()

    def resolve_config(self, model: str, patching: str = "fine", excluded_prefixes: tuple[str, ...] = ()) -> Config:
        """Return `model`'s preset with the overrides. A shared `model.*` override is skipped if `model` lacks it."""
        specific = self._get_overrides(Path(model).stem)
        overrides = self._get_overrides("") | specific
        settings = {name: value for name, value in overrides.items() if not name.startswith(excluded_prefixes)}
        model_settings = {name: settings.pop(name) for name in list(settings) if name.startswith("model.")}
        config = load_config(f"{model}:{self._preset}" if self._preset else model, settings)[1]
        applicable = specific | flatten_settings(config)
        config = override_settings(config, {key: value for key, value in model_settings.items() if key in applicable})
        if patching == "coarse":
            config = _coarsen_patches(config)
        config = replace(config, data=resolve_data_config(config.data))
        get_method(config).validate_settings()
        return config

    def _get_overrides(self, model_name: str) -> dict[str, str]:
        return {name: value for (prefix, name), value in self._overrides.items() if prefix == model_name}

    def _check_overrides(self) -> None:
        configs = [self.resolve_config(model) for model in self._design.models] or [self.reference_config]
        for (prefix, name), value in self._overrides.items():
            if not prefix and not any(name in flatten_settings(config) for config in configs):
                override_settings(configs[0], {name: value})  # raises, with a spelling suggestion
            changes_scans = name.startswith("data.") and name != "data.variants"
            changes_steps = self._design.has_equal_step_counts and name in ("finetune.steps", "finetune.epochs")
            if changes_scans or changes_steps:
                require(not prefix, f"{name} must be the same for every model of this study")


def get_method(config: Config) -> Method:
    assert isinstance(config.model, Method)
    return config.model


def _coarsen_patches(config: Config) -> Config:
    patch_count, patch_size = (flatten_settings(config)[f"model.{name}"] for name in ("patches", "patch_size"))
    if patch_count // COARSE_PATCH_FACTOR >= MIN_COARSE_PATCH_COUNT:
        patch_count //= COARSE_PATCH_FACTOR
    return override_settings(
        config, {"model.patches": patch_count, "model.patch_size": patch_size * COARSE_PATCH_FACTOR}
    )
