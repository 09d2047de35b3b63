"""Studies that fine-tune and evaluate networks: the paper's tables 2 to 5."""

import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from dentaljax.checkpoints.weights import resolve_checkpoint
from dentaljax.config import Config, override_settings
from dentaljax.errors import require
from dentaljax.pipeline.run import run_pipeline
from dentaljax.study.figures import make_figures
from dentaljax.study.plan import Run, StudyPlan, make_run_parameters
from dentaljax.study.report import Report, list_protocol_differences, make_run_report, write_run_report
from dentaljax.study.results import Result, describe_seed_statistics, read_scores
from dentaljax.study.tables import make_score_tables


class TrainingStudy(StudyPlan):
    def execute_run(self, run: Run) -> dict[str, Any]:
        config = run.config
        result: dict[str, Any] = {}
        if scores := {trial: trial.result["merit"] for trial in run.trials if trial.is_finished}:
            best_trial = max(scores, key=scores.__getitem__)
            config = override_settings(config, {"finetune.learning_rate": best_trial.config.finetune.learning_rate})
            result["tuning"] = {f"{trial.parameters['multiple']:g}": score for trial, score in scores.items()}
        start_time, is_resumed = time.monotonic(), any(run.directory.glob("*/latest/*"))
        run_pipeline(run.directory.name, config, run.directory, should_write_report=False)
        result["seconds"] = None if is_resumed else time.monotonic() - start_time
        if "evaluate" not in config.stages:
            return result | {"merit": resolve_checkpoint(run.directory).info.validation_score}
        return result | {"scores": {"learning_rate": config.finetune.learning_rate} | read_scores(run.directory)}

    def write_report(self) -> str:
        return write_run_report(self, self._make_report)

    def _make_report(self, results: list[Result]) -> Report:
        scored_step = "best validation" if self.splits.validation else "last"
        note = f"Scored on {len(self.splits.test)} test scans, at each run's {scored_step} step."
        note += f" {describe_seed_statistics(results)}"
        tables = make_score_tables(self.design, results, self.splits.dataset.classes, note)
        pretraining_splits = self.get_splits(self.parents[0].config.data) if self.parents else None
        differences = list_protocol_differences(self, pretraining_splits)
        return make_run_report(self, results, tables, list(make_figures(self, results)), differences)

    def _plan_runs(self) -> list[Run]:
        fixed_settings = self._resolve_fixed_settings()
        runs: list[Run] = []
        for model, patching in self._iterate_networks():
            config = override_settings(self.settings.resolve_config(model, patching), fixed_settings)
            config = replace(config, watch_test=not self.get_splits(config.data).validation)
            parents = [*self._plan_pretrainings(model, patching), None]
            for parent, fraction in product(parents, self.design.fractions):
                runs += self._plan_seeds(model, patching, config, parent, fraction)
        require(self.splits.train and self.splits.test, "this study needs labelled training and test scans")
        return runs

    def _resolve_fixed_settings(self) -> dict[str, object]:
        settings = {"stages": "finetune,evaluate", **self.design.fixed_settings}
        if self.design.has_equal_step_counts:
            settings["data.extra_synthetic"] = 0
            reference_config = override_settings(self.settings.reference_config, settings | {"data.variants": 0})
            settings["finetune.steps"] = self.count_steps(reference_config, "finetune")
        return settings

    def _plan_seeds(
        self, model: str, patching: str, config: Config, parent: Run | None, fraction: float
    ) -> Iterator[Run]:
        mask_ratio = parent.parameters["mask_ratio"] if parent else None
        initialisation = f"m{mask_ratio:g}" if parent else "scratch"
        name = f"{Path(model).stem}-{patching}-{initialisation}-labels{100 * fraction:g}"
        init_from = parent.directory if parent else ""
        config = override_settings(config, {"data.label_fraction": fraction, "init_from": init_from})
        trials = tuple(self._plan_trials(name, config, parent))
        scan_count = len(self.get_splits(config.data).train)
        for seed in range(self.request.seed_count):
            run_config = replace(config, seed=seed)
            parameters = make_run_parameters(model, patching, run_config, mask_ratio, is_pretrained=bool(parent))
            parameters["labelled_scans"] = scan_count
            yield Run(self.workdir / "runs" / f"{name}-seed{seed}", run_config, parameters, parent, trials)

    def _plan_trials(self, name: str, config: Config, parent: Run | None) -> Iterator[Run]:
        """Yield a trial for each learning rate. Trials are scored on validation patients, never on test scans."""
        validation_fraction = self.settings.reference_config.data.validation
        settings = {"stages": "finetune", "watch_test": False, "data.validation": validation_fraction}
        if not config.data.validation:
            settings["finetune.validations"] = 1  # only at the last step, at which the run itself is scored
        for multiplier in self.request.learning_rate_multipliers:
            learning_rate = float(f"{multiplier * config.finetune.learning_rate:.6g}")
            trial_config = override_settings(config, settings | {"finetune.learning_rate": learning_rate})
            require(
                self.get_splits(trial_config.data).validation,
                f"--tune needs validation patients, but data.validation={validation_fraction} selects none",
            )
            directory = self.workdir / "tuning" / f"{name}-rate{multiplier:g}"
            yield Run(directory, trial_config, {"multiple": multiplier}, parent)
