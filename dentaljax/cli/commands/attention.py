"""Colour a scan by the attention from one point, for several checkpoints side by side."""

from argparse import ArgumentParser, Namespace

from dentaljax.cli.options import check_output_directory, parse_path
from dentaljax.system.paths import parse_workdir

EXAMPLES = ("runs/scratch runs/mae/pretrain runs/mae --scan jaw.stl --out pictures",)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "workdirs", nargs="+", type=parse_workdir, metavar="WORKDIR", help="or one stage's directory in it"
    )
    parser.add_argument("--scan", required=True, type=parse_path, metavar="FILE")
    parser.add_argument("--out", required=True, type=parse_path, metavar="DIR")
    parser.add_argument(
        "--point", nargs=3, type=float, metavar=("X", "Y", "Z"), help="as in the file; default: on a side tooth"
    )
    parser.add_argument("--block", type=int, metavar="N", help="counted from 1; default: the mean of all")


def run_command(arguments: Namespace) -> None:
    from dentaljax.backend import runtime
    from dentaljax.checkpoints.weights import resolve_checkpoint
    from dentaljax.inference.attention import choose_face, compute_attention_map, format_attention_title
    from dentaljax.inference.jax_predictor import JaxPredictor
    from dentaljax.io.read import read_scan
    from dentaljax.io.suffixes import remove_scan_suffix
    from dentaljax.reports.attention import save_attention
    from dentaljax.scans.prepare import prepare_record

    runtime.configure_runtime()
    output_directory = arguments.out
    check_output_directory(output_directory)
    checkpoints, scan = [resolve_checkpoint(workdir) for workdir in arguments.workdirs], read_scan(arguments.scan)
    record = prepare_record(scan)
    face = choose_face(scan, record, arguments.point)
    maps = [
        compute_attention_map(JaxPredictor.from_checkpoint(checkpoint), record.mesh, face, arguments.block)
        for checkpoint in checkpoints
    ]
    titles = [
        format_attention_title(checkpoint.info, str(workdir))
        for checkpoint, workdir in zip(checkpoints, arguments.workdirs, strict=True)
    ]
    output_stem = output_directory / remove_scan_suffix(arguments.scan).name
    print(save_attention(output_stem, record, face, maps, titles))
