"""Parsing and validation of a study's command-line options."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from dentaljax.config import format_suggestion
from dentaljax.errors import UserError, require
from dentaljax.study.designs import DESIGNS, PATCHINGS, Design

OPTION_BY_SETTING = {"seed": "--seeds", "data.label_fraction": "--fractions", "model.mask_ratio": "--mask-ratios"}
RESERVED_SETTINGS = ("stages", "init_from", "watch_test")


@dataclass(frozen=True)
class StudyRequest:
    name: str
    design: Design  # with the user's options applied
    preset: str
    seed_count: int
    overrides: Mapping[str, str]  # a name prefixed with a model's name applies only to that model
    learning_rate_multipliers: tuple[float, ...]  # candidates for `--tune`

    @classmethod
    def parse(
        cls,
        name: str,
        preset: str,
        seed_count: int,
        overrides: Mapping[str, str],
        *,
        models: str = "",
        fractions: str = "",
        mask_ratios: str = "",
        patches: str = "",
        tune: str = "",
    ) -> "StudyRequest":
        hint = format_suggestion(name, list(DESIGNS)) or f": choose from {', '.join(DESIGNS)}"
        require(name in DESIGNS, f"unknown study {name}{hint}")
        require(seed_count >= 1, f"--seeds must be at least 1, not {seed_count}")
        require(set(_parse_list(patches)) <= set(PATCHINGS), f"--patches takes {' or '.join(PATCHINGS)}, not {patches}")
        design = DESIGNS[name]
        options = {
            "--models": models,
            "--fractions": fractions,
            "--mask-ratios": mask_ratios,
            "--patches": patches,
            "--tune": tune,
        }
        for option in design.unsupported_options:
            require(not options[option], f"the {name} study does not support {option}")
        multipliers = _parse_positive_numbers(
            tune, math.inf, f"--tune takes multiples of the learning rate, such as 0.3,1,3, not {tune}"
        )
        require(len(multipliers) != 1, f"--tune needs two or more multiples, not {tune}")
        _check_overrides(overrides, design, is_tuning=bool(tune))
        design = replace(
            design,
            models=_parse_list(models) or design.models,
            fractions=_parse_fractions(fractions, "--fractions") or design.fractions,
            mask_ratios=_parse_fractions(mask_ratios, "--mask-ratios") or design.mask_ratios,
            patchings=_parse_list(patches) or design.patchings,
        )
        return cls(name, design, preset, seed_count, overrides, multipliers)


def parse_shard(text: str) -> tuple[int, int]:
    """Return the one-based shard number and the shard count in `text`."""
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UserError(f"--shard takes K/N with K from 1 to N, such as 2/8, not {text}")
    return int(match[1]), int(match[2])


def _check_overrides(overrides: Mapping[str, str], design: Design, is_tuning: bool) -> None:
    reserved_settings = {*RESERVED_SETTINGS, *design.fixed_settings}
    if is_tuning:
        reserved_settings.discard("data.validation")  # the override then applies only to the trials
    for name in overrides:
        candidates = {name, name.partition(".")[2]}  # with and without a model prefix
        for setting in candidates & OPTION_BY_SETTING.keys():
            raise UserError(f"a study takes {OPTION_BY_SETTING[setting]} instead of --config.{name}")
        require(candidates.isdisjoint(reserved_settings), f"the study sets {name}, so it cannot be overridden")


def _parse_list(text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _parse_fractions(text: str, option: str) -> tuple[float, ...]:
    return _parse_positive_numbers(text, 1, f"{option} takes numbers above 0 and up to 1, such as 0.1,0.3, not {text}")


def _parse_positive_numbers(text: str, maximum: float, error_message: str) -> tuple[float, ...]:
    try:
        numbers = sorted(set(map(float, _parse_list(text))))
    except ValueError:
        raise UserError(error_message) from None
    require(all(math.isfinite(number) and 0 < number <= maximum for number in numbers), error_message)
    return tuple(numbers)
