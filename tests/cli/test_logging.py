"""`--quiet`, `--verbose`, and the absence of global side effects on import."""

import logging
import subprocess
import sys

import pytest
from runs import make_train_arguments

from dentaljax.cli import main
from dentaljax.system.progress import make_progress_bar


@pytest.mark.usefixtures("quick_compiles")
def test_verbose_adds_diagnostics_and_quiet_prints_only_results(tmp_path, capsys):
    arguments = make_train_arguments(tmp_path, "stages=finetune,evaluate")
    assert main([*arguments, "--verbose"]) == 0
    verbose = capsys.readouterr()
    assert "finetune 4/4: validation" in verbose.out
    for diagnostic in ("dataset directory: ", "compiled the step", f"saved {tmp_path / 'finetune' / 'latest' / '4'}"):
        assert diagnostic in verbose.err and diagnostic not in verbose.out

    assert main([*arguments, "--quiet"]) == 0
    quiet = capsys.readouterr()
    assert not quiet.err and verbose.out.endswith(quiet.out)
    assert "accuracy" in quiet.out.lower() and quiet.out.endswith(f"report: {tmp_path / 'report.html'}\n")
    assert "resuming" not in quiet.out and "this preset takes" not in quiet.out


@pytest.mark.parametrize(("options", "is_progress_shown"), [([], True), (["--quiet"], False)])
def test_quiet_hides_progress_bars_but_not_warnings(options, is_progress_shown, monkeypatch, capsys):
    def run_command(_):
        list(make_progress_bar(range(3), "example bar", disable=False))
        logging.getLogger("dentaljax.example").info("example progress")
        logging.getLogger("dentaljax.example").warning("example warning")

    monkeypatch.setattr("dentaljax.cli.commands.build.run_command", run_command)
    assert main(["build", "synthetic", *options]) == 0
    output = capsys.readouterr()
    assert ("example bar" in output.err) == ("example progress" in output.out) == is_progress_shown
    assert "example warning" in output.err


@pytest.mark.parametrize(("options", "has_traceback"), [([], False), (["--verbose"], True)])
def test_only_verbose_prints_the_traceback_of_an_error(options, has_traceback, tmp_path, capsys):
    assert main(["export", str(tmp_path), f"--out={tmp_path / 'weights.npz'}", *options]) == 1
    errors = capsys.readouterr().err
    assert ("Traceback" in errors) == has_traceback and errors.splitlines()[-1].startswith("error: ")


IMPORT_SCRIPT = """
import ast, importlib, importlib.util, logging, os, signal, sys, threading, warnings
from pathlib import Path

root = Path(importlib.util.find_spec("dentaljax").origin).parent
paths = [path for path in root.rglob("*.py") if path.stem != "__main__"]

# Dependencies have side effects of their own, so their import statements run before the first snapshot.
for path in paths:
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            statement = ast.unparse(node)
            if not statement.split()[1].startswith(("dentaljax", "tfds_builders")):
                exec(statement, {})
import jax, tensorflow_datasets
assert "dentaljax" not in sys.modules

def take_snapshot():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "hooks": (sys.excepthook, sys.unraisablehook, threading.excepthook, warnings.showwarning),
        "signal handlers": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "warning filters": list(warnings.filters),
        "log handlers": {
            logger.name: (*logger.handlers, *logger.filters)
            for logger in loggers
            if isinstance(logger, logging.Logger) and (logger.handlers or logger.filters)
        },
        "JAX settings": dict(jax.config.values),
        "environment": dict(os.environ),
    }

before = take_snapshot()
for path in paths:
    name = ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__")
    importlib.import_module(name)
    changed = [key for key, value in take_snapshot().items() if value != before[key]]
    assert not changed, f"importing {name} changed {changed}"
assert "dentaljax.training.loop" in sys.modules
"""


def test_importing_every_module_changes_no_global_state():
    process = subprocess.run([sys.executable, "-c", IMPORT_SCRIPT], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
