"""Write a run's best weights to one small file, which is accepted wherever its workdir is."""

from argparse import ArgumentParser, Namespace

from dentaljax.errors import require
from dentaljax.system.paths import parse_workdir

EXAMPLES = ("runs/mesh_mae-small-scan_folder --out our_weights.npz",)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("workdir", type=parse_workdir)
    parser.add_argument("--out", required=True, type=parse_workdir, metavar="FILE.npz")


def run_command(arguments: Namespace) -> None:
    from dentaljax.checkpoints.export import export_checkpoint
    from dentaljax.checkpoints.weights import resolve_checkpoint
    from dentaljax.system.files import write_files_atomically

    require(not arguments.out.exists(), f"{arguments.out} exists: delete it, or choose another --out")
    checkpoint = resolve_checkpoint(arguments.workdir)
    write_files_atomically({arguments.out: export_checkpoint(checkpoint)})
    print(f"{arguments.out} has learnt from:", *checkpoint.info.terms, sep="\n  ")
