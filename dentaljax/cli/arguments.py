"""Command-line parsing."""

import argparse
import importlib
import logging
import runpy
from collections.abc import Callable
from functools import partial

from dentaljax import __version__
from dentaljax.cli.options import parse_path
from dentaljax.errors import UserError, require
from dentaljax.system.progress import RESULT_LEVEL

OVERRIDE_PREFIX = "--config."
COMMAND_MODULES = {
    "segment": "segment",
    "analyse": "analyse",
    "embed": "embed",
    "serve": "serve",
    "accept": "accept",
    "train": "train",
    "build": "build",
    "evaluate": "evaluate",
    "export": "export",
    "import-torch": "import_torch",
    "study": "study",
    "attention": "attention",
}
COMMANDS_WITH_OVERRIDES = ("train", "import-torch", "study")
COMMANDS_WITH_METHOD_FILE = ("segment", "analyse", "serve", "embed", "evaluate", "export", "attention")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "dentaljax",
        description="Self-supervised learning and tooth segmentation on 3D dental scans.",
        epilog="example: dentaljax segment jaw.stl --out results",
    )
    parser.add_argument("--version", action="version", version=f"dentaljax {__version__}")
    _add_verbosity_arguments(parser, default=logging.INFO)
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND", dest="command_name")
    for name, module_name in COMMAND_MODULES.items():
        module = importlib.import_module(f"dentaljax.cli.commands.{module_name}")
        subparser = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            epilog="examples:\n" + "\n".join(f"  dentaljax {name} {example}" for example in module.EXAMPLES),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.set_defaults(command=module.run_command)
        module.add_arguments(subparser)
        _add_verbosity_arguments(subparser, default=argparse.SUPPRESS)
        if name in COMMANDS_WITH_METHOD_FILE:
            subparser.add_argument(
                "--method-file",
                type=parse_path,
                action="append",
                default=[],
                metavar="FILE.py",
                help="run this file first: it defines the checkpoint's method, if that is not built in",
            )
            subparser.set_defaults(command=partial(_run_with_method_files, module.run_command))

    arguments, unknown_arguments = parser.parse_known_args(argv)
    if unknown_arguments and arguments.command_name not in COMMANDS_WITH_OVERRIDES:
        raise UserError(f"unknown argument {unknown_arguments[0]}")
    arguments.overrides = _parse_overrides(unknown_arguments)
    return arguments


def _add_verbosity_arguments(parser: argparse.ArgumentParser, default: int | str) -> None:
    add_flag = partial(
        parser.add_mutually_exclusive_group().add_argument, action="store_const", dest="log_level", default=default
    )
    add_flag("-q", "--quiet", const=RESULT_LEVEL, help="print only results, warnings and errors")
    add_flag("-v", "--verbose", const=logging.DEBUG, help="also print diagnostics and tracebacks to stderr")


def _run_with_method_files(
    command: Callable[[argparse.Namespace], int | None], arguments: argparse.Namespace
) -> int | None:
    for path in arguments.method_file:
        require(path.suffix == ".py" and path.is_file(), f"--method-file must be an existing .py file, not {path}")
        runpy.run_path(str(path))
    return command(arguments)


def _parse_overrides(tokens: list[str]) -> dict[str, str]:
    overrides, remaining = {}, iter(tokens)
    for token in remaining:
        if not token.startswith(OVERRIDE_PREFIX):
            raise UserError(f"unknown argument {token}: settings are changed with {OVERRIDE_PREFIX}NAME=VALUE")
        name, equals, value = token.removeprefix(OVERRIDE_PREFIX).partition("=")
        if not equals and (value := next(remaining, "--")).startswith("--"):
            raise UserError(f"{token} needs a value")
        overrides[name] = value
    return overrides
