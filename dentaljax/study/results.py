"""The results of a study's finished runs, which are read without their checkpoints."""

import json
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dentaljax.study.designs import PATCHINGS
from dentaljax.study.plan import RESULT_FILE_NAME, StudyPlan, read_result


@dataclass(frozen=True, eq=False)
class Result:
    directory: Path
    title: str  # of the network
    device: str
    parameters: dict[str, Any]
    scores: dict[str, float]
    tuning: dict[str, float] = field(default_factory=dict)  # validation score by learning rate multiplier

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return json.loads((self.directory / "metrics.json").read_bytes())


def read_scores(directory: Path) -> dict[str, float]:
    """Return the scalar metrics of the run in `directory`. Those on the decimated mesh have a `decimated_` prefix."""
    metrics = json.loads((directory / "metrics.json").read_bytes())
    decimated = {f"decimated_{name}": value for name, value in metrics["decimated"].items()}
    scores = {name: value for name, value in (metrics | decimated).items() if isinstance(value, float)}
    return {"step": metrics["step"], "test_scans": metrics["scans"]} | scores


def read_results(plan: StudyPlan) -> list[Result]:
    """Return the result of every finished run in the workdir, including runs that are not in `plan`."""
    results = []
    for path in plan.workdir.glob(f"runs/*/{RESULT_FILE_NAME}"):
        stored = read_result(path.parent)
        results.append(
            Result(
                directory=path.parent,
                title=stored["title"],
                device=stored["device"],
                parameters=stored["facts"],
                scores=stored["scores"],
                tuning=stored.get("tuning", {}),
            )
        )
    models = [Path(model).stem for model in plan.design.models]

    def get_sort_key(result: Result) -> tuple[Any, ...]:
        parameters, model = result.parameters, result.parameters["model"]
        return (
            models.index(model) if model in models else len(models),
            model,
            PATCHINGS.index(parameters["patching"]),
            parameters["mask_ratio"] or 0,
            parameters.get("stage", ""),
            parameters["label_fraction"],
            parameters["seed"],
        )

    return sorted(results, key=get_sort_key)


def group_results[Key: Hashable](results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return dict(groups)


def format_devices(results: Iterable[Result]) -> str:
    return " and ".join(sorted({result.device for result in results}))


def describe_seed_statistics(results: Iterable[Result]) -> str:
    has_several_seeds = len({result.parameters["seed"] for result in results}) > 1
    return "Mean ± standard deviation over seeds." if has_several_seeds else ""


def format_label_fraction(result: Result) -> str:
    return f"{100 * result.parameters['label_fraction']:g}% ({result.parameters['labelled_scans']} scans)"


class ResultNamer:
    """Formats row and legend names, which include only the settings that distinguish `results`."""

    def __init__(self, results: list[Result]) -> None:
        grid = [result.parameters for result in results]
        self.shows_patching = len({parameters["patching"] for parameters in grid}) > 1
        self.shows_fraction = {parameters["label_fraction"] for parameters in grid} != {1}
        pretrainings = {(point["model"], point["mask_ratio"]) for point in grid if point["pretrained"]}
        self.pretrained_models = {model for model, _ in pretrainings}
        self.shows_mask_ratio = len(pretrainings) > len(self.pretrained_models)

    def format_settings(self, result: Result, include_fraction: bool = True) -> str:
        parameters = result.parameters
        terms = ["pre-trained" if parameters["pretrained"] else "scratch"]
        if parameters["pretrained"] and self.shows_mask_ratio:
            terms[0] += f" at m={parameters['mask_ratio']:g}"
        if self.shows_patching:
            terms.append(f"{parameters['patching']} patches")
        if include_fraction and self.shows_fraction:
            terms.append(format_label_fraction(result))
        return ", ".join(terms)

    def format_name(self, result: Result, include_fraction: bool = True) -> str:
        settings = self.format_settings(result, include_fraction)
        if result.parameters["model"] not in self.pretrained_models:
            settings = settings.removeprefix("scratch").removeprefix(", ")
        return f"{result.title}, {settings}" if settings else result.title
