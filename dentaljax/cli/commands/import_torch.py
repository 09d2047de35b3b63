"""Make a workdir from a checkpoint of one of the original PyTorch programs."""

from argparse import ArgumentParser, Namespace

from dentaljax.cli.options import CONFIG_HELP, parse_path
from dentaljax.system.paths import parse_workdir

EXAMPLES = ("pretrain.pth --config=point_mae --workdir=runs/shapenet",)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=parse_path)
    parser.add_argument("--config", required=True, metavar="NAME[:PRESET]", help=CONFIG_HELP)
    parser.add_argument("--workdir", required=True, type=parse_workdir, metavar="DIR")


def run_command(arguments: Namespace) -> None:
    from dentaljax.checkpoints.pytorch.importer import import_torch
    from dentaljax.pipeline.configs import load_config

    _, config = load_config(arguments.config, arguments.overrides, default_preset="paper")
    info = import_torch(arguments.file, config, set(arguments.overrides), arguments.workdir)
    print(f"{info.method.title}: {info.origin} are in {arguments.workdir}")
    print(f"train from them with --config.init_from={arguments.workdir}")
