"""The typed settings of a run, and their `a.b=VALUE` overrides."""

import dataclasses
import difflib
import math
import typing
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from dentaljax.errors import UserError

Preset = Literal["paper", "small", "demo", "tiny", "shipped", "extended", "refine"]
Stage = Literal["dvae", "pretrain", "finetune", "evaluate"]
PRESETS: tuple[Preset, ...] = ("paper", "small", "demo", "tiny")  # defined by every config
STAGES: tuple[Stage, ...] = typing.get_args(Stage)
DATA_SOURCES = ("data.dir", "data.unlabelled_dir", "data.built")
PATH_SETTINGS = (*DATA_SOURCES, "data.extra_dir", "init_from")


@dataclass(frozen=True)
class Range:
    """The half-open interval [`low`, `high`) of a setting's valid values."""

    low: float
    high: float = math.inf


type Count = Annotated[int, Range(1)]
type NonNegativeInt = Annotated[int, Range(0)]
type NonNegativeFloat = Annotated[float, Range(0)]
type Fraction = Annotated[float, Range(0, 1)]
type PositiveFraction = Annotated[float, Range(0.001, 1.001)]


@dataclass(frozen=True)
class Data:
    name: str = ""  # a builder; if empty, detected from `dir`, or synthetic if no data is specified
    dir: str = ""
    unlabelled_dir: str = ""
    extra_dir: str = ""  # a second directory of labelled scans, for training and validation only
    built: str = ""
    split: Literal["challenge", "teeth3ds"] = "challenge"
    corrected_labels: bool = False  # 3D-IOSSeg with the model-labelled corrections
    validation: Fraction = 0.1  # of the training patients, if the dataset has no validation split; 0 disables it
    validation_patients: tuple[str, ...] = ()  # ids that replace that fraction, if the data has any of them
    label_fraction: PositiveFraction = 1.0  # of the training scans, by patient; the rest are used only for pre-training
    synthetic_patients: tuple[Count, Count, Count] = (96, 4, 12)  # training, validation, test
    variants: NonNegativeInt = 0  # total number of variants of the labelled training scans to add to training
    braces_free: bool = False  # no training scan has real braces, so all variants are labelled for braces
    extra_synthetic: NonNegativeInt = 0  # synthetic patients to add to the training data
    add_braces: bool = False  # add synthetic braces to the labelled jaws, and segment braces instead of teeth
    braces_scans: tuple[Count, Count] = (40, 12)  # maximum scans with added braces: training, test


@dataclass(frozen=True)
class Augmentation:
    """The defaults are the paper's."""

    rotation: NonNegativeFloat = math.pi / 6  # maximum angle about each axis, in radians
    scale: Fraction = 0.2
    shift: NonNegativeFloat = 0.5
    warp: NonNegativeFloat = 0.0  # amplitude of a low-frequency displacement; cached groupings ignore it
    mirror: bool = False  # swap left and right in half of the scans, with their labels
    stretch: Fraction = 0.0  # additional scaling of each axis
    ripple: NonNegativeFloat = 0.0  # amplitude of a displacement with a tooth-sized wavelength
    tumble: Annotated[float, Range(0, 1.001)] = 0.0  # fraction of scans rotated by up to 180 degrees more


@dataclass(frozen=True)
class Recipe:
    """The training settings of one stage. Its length is `epochs` or `steps`; overriding one clears the other."""

    epochs: NonNegativeInt = 0
    steps: NonNegativeInt = 0
    batch: Count = 16
    accumulate: NonNegativeInt = 0  # number of microbatches; 0 selects the fewest that fit in memory
    optimiser: Literal["adamw", "muon"] = "adamw"
    learning_rate: NonNegativeFloat = 1e-3
    warmup: Fraction = 10 / 300
    weight_decay: NonNegativeFloat = 0.05
    beta2: Fraction = 0.999
    clip: NonNegativeFloat = 0.0  # maximum gradient norm; 0 disables clipping
    precision: Literal["auto", "float32", "bfloat16"] = "auto"  # auto: bfloat16 on accelerators
    validations: Count = 10  # evenly spaced over the stage
    augment: Augmentation = Augmentation()


@dataclass(frozen=True)
class Model:
    """Settings common to all networks. `dentaljax.models.method.Method` adds the behaviour."""

    name: ClassVar[str]
    title: ClassVar[str]
    faces: Annotated[int, Range(64, 16_385)] = 16_384
    normalisation: Literal["per_axis", "global", "crowns"] = "per_axis"


@dataclass(frozen=True)
class Config:
    model: Model
    preset: Preset
    data: Data = Data()
    stages: tuple[Stage, ...] = ()  # empty: every stage that the model and the data allow
    init_from: str = ""
    seed: Annotated[int, Range(0, 2**31)] = 0
    checkpoint_seconds: NonNegativeFloat = 120.0
    watch_test: bool = False  # log test scores while fine-tuning; they never affect checkpoint selection
    dvae: Recipe = Recipe()
    pretrain: Recipe = Recipe()
    finetune: Recipe = Recipe()


def flatten_settings(section: Any) -> dict[str, Any]:
    """Return every setting of `section` by its dotted name."""
    settings: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        value = getattr(section, field.name)
        if dataclasses.is_dataclass(value):
            settings |= {f"{field.name}.{name}": inner_value for name, inner_value in flatten_settings(value).items()}
        else:
            settings[field.name] = value
    return settings


def override_settings[Section](config: Section, settings: Mapping[str, Any]) -> Section:
    """Return `config` with `settings` applied. Values are command-line strings or parsed JSON."""
    known = flatten_settings(config)
    for name, value in settings.items():
        if name not in known:
            raise UserError(f"unknown setting {name}{format_suggestion(name, list(known))}")
        try:
            config = _replace_setting(config, name.split("."), value)
        except ValueError as error:
            raise UserError(f"{name} must be {error}, not {value!r}") from None
    return config


def format_suggestion(word: str, choices: list[str]) -> str:
    """Return "; did you mean X?" for the closest of `choices` to `word`, or "" if none is close."""
    same_suffix = [choice for choice in choices if choice.endswith("." + word.rpartition(".")[2])]
    matches = difflib.get_close_matches(word, same_suffix, 1, 0) or difflib.get_close_matches(word, choices, 1)
    return f"; did you mean {matches[0]}?" if matches else ""


def _replace_setting(section: Any, path: list[str], value: Any) -> Any:
    name, *rest = path
    if rest:
        return dataclasses.replace(section, **{name: _replace_setting(getattr(section, name), rest, value)})
    value = _parse_value(value, typing.get_type_hints(type(section), include_extras=True)[name])
    if isinstance(section, Recipe) and name in ("epochs", "steps") and value:
        section = dataclasses.replace(section, epochs=0, steps=0)
    return dataclasses.replace(section, **{name: value})


def _parse_value(value: Any, annotation: Any) -> Any:
    """Convert `value` to the type `annotation`, or raise a ValueError that describes the expected value."""
    while isinstance(annotation, typing.TypeAliasType):
        annotation = annotation.__value__
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Annotated:
        number, valid_range = _parse_value(value, arguments[0]), arguments[1]
        if not valid_range.low <= number < valid_range.high:
            upper = f" and below {valid_range.high}" if valid_range.high < math.inf else ""
            raise ValueError(f"at least {valid_range.low}{upper}")
        return number
    if origin is tuple:
        items = value.strip("()[]").replace(",", " ").split() if isinstance(value, str) else value
        item_annotations = arguments[:1] * len(items) if arguments[-1] is ... else arguments
        if len(item_annotations) != len(items):
            raise ValueError(f"{len(item_annotations)} comma-separated values")
        return tuple(map(_parse_value, items, item_annotations))
    if origin is Literal:
        if value not in arguments:
            raise ValueError("one of " + ", ".join(arguments))
        return value
    if annotation is bool:
        return _parse_value(str(value).lower(), Literal["true", "false"]) == "true"
    try:
        return annotation(str(value))
    except ValueError:
        raise ValueError("an integer" if annotation is int else "a number") from None
