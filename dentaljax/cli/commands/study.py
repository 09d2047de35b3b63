"""Run one of the paper's experiments, or resume it. --config.a.b=VALUE changes a setting of its runs."""

import logging
import sys
from argparse import ArgumentParser, Namespace

from dentaljax.system.paths import parse_workdir

logger = logging.getLogger(__name__)

EXAMPLES = (
    "limited-labels --workdir=studies/labels --preset=small --config.data.dir=3D-IOSSeg --fractions 0.1",
    "frameworks --workdir=studies/frameworks --config.data.dir=Teeth3DS --list",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("name", help="cost, frameworks, baselines, limited-labels, braces or dataset")
    parser.add_argument("--workdir", required=True, type=parse_workdir, metavar="DIR")
    parser.add_argument("--preset", default="", help="default: demo, or paper once data is named")
    parser.add_argument("--seeds", type=int, default=3, metavar="N", help="runs of each kind (default: 3)")
    parser.add_argument("--models", default="", metavar="A,B", help="configs; default: those of the paper's table")
    parser.add_argument("--fractions", default="", metavar="0.1,0.3", help="fractions of the labelled training scans")
    parser.add_argument("--mask-ratios", default="", metavar="0.3,0.6", help="fractions that pre-training masks")
    parser.add_argument("--patches", default="", metavar="fine,coarse", help="coarse: fewer and larger patches")
    parser.add_argument("--tune", default="", metavar="0.3,1,3", help="try these multiples of each fine-tuning rate")
    parser.add_argument(
        "--pretrainings", type=parse_workdir, metavar="DIR", help="share them; default: WORKDIR/pretraining"
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--list", action="store_true", help="show the runs and their estimated time, and start none")
    mode.add_argument("--report", action="store_true", help="only write the results of the runs finished so far")
    parser.add_argument("--shard", default="1/1", metavar="K/N", help="take only the Kth of N parts of the runs")


def run_command(arguments: Namespace) -> int:
    from dentaljax.backend import runtime
    from dentaljax.study import estimate, execute, workdir
    from dentaljax.study.factory import create_study
    from dentaljax.study.request import StudyRequest, parse_shard

    runtime.configure_runtime()
    shard = parse_shard(arguments.shard)
    request = StudyRequest.parse(
        arguments.name,
        arguments.preset,
        arguments.seeds,
        arguments.overrides,
        models=arguments.models,
        fractions=arguments.fractions,
        mask_ratios=arguments.mask_ratios,
        patches=arguments.patches,
        tune=arguments.tune,
    )
    plan = create_study(request, arguments.workdir, arguments.pretrainings)
    devices = runtime.describe_devices()
    logger.info("%s study, %s preset, on %s; scans of %s", request.name, plan.preset, devices, plan.splits)
    workdir.check_workdir(plan)
    runs = plan.select_shard(*shard)
    if arguments.list:
        print("\n".join(estimate.format_run_list(plan, runs)))
        return 0

    failures = {} if arguments.report else execute.execute_runs(plan, runs)
    if arguments.report or runs == plan.runs or all(run.is_finished for run in plan.runs):
        print(plan.write_report())
    else:
        logger.info("this shard is complete; the last one to finish writes the results")
    for name, cause in failures.items():
        print(f"error: {name}: {cause}", file=sys.stderr)
    return 1 if failures else 0
