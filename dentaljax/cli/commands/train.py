"""Pre-train, fine-tune and evaluate a network, or resume doing so."""

import logging
import re
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from typing import TYPE_CHECKING

from dentaljax.cli.options import CONFIG_HELP
from dentaljax.errors import require
from dentaljax.system.paths import parse_workdir

if TYPE_CHECKING:
    from dentaljax.training.clusters import Cluster

logger = logging.getLogger(__name__)

EXAMPLES = (
    "--config=point_gpt",
    "--config=point_mae:small --config.data.name=iosseg --config.data.dir=3D-IOSSeg",
    "--config=point_mae --config.data.unlabelled_dir=scans --config.pretrain.epochs=100",
)


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--config", required=True, metavar="NAME[:PRESET]", help=CONFIG_HELP)
    parser.add_argument(
        "--workdir", type=parse_workdir, metavar="DIR", help="or a gs:// URL; default: runs/CONFIG-PRESET-DATA"
    )
    parser.add_argument(
        "--hosts",
        type=int,
        metavar="N",
        help="processes that train together; default: from Slurm, Open MPI or the TPU pod",
    )
    parser.add_argument("--host", type=int, default=0, metavar="K", help="which of them this is, from 0")
    parser.add_argument("--coordinator", default="", metavar="ADDRESS:PORT", help="where host 0 listens for the others")


def run_command(arguments: Namespace) -> None:
    from dentaljax.backend import runtime
    from dentaljax.pipeline.configs import load_config
    from dentaljax.pipeline.run import run_pipeline
    from dentaljax.presets import DURATIONS
    from dentaljax.training import distributed

    name, config = load_config(arguments.config, arguments.overrides)
    cluster = _select_cluster(arguments.coordinator, arguments.hosts, arguments.host)
    if cluster:
        launcher = cluster.coordinator_address or cluster.detection_method
        logger.info("one of %d hosts (%s): waiting for the others", cluster.host_count, launcher)
    with distributed.join_cluster(cluster) if cluster else nullcontext():
        runtime.configure_runtime()
        logger.info("%s, %s preset, on %s", config.model.title, config.preset, runtime.describe_devices())
        logger.info("this preset takes %s; each stage shows its own time left", DURATIONS[config.preset])
        run_pipeline(name, config, arguments.workdir)


def _select_cluster(address: str, host_count: int | None, host_index: int) -> "Cluster | None":
    """Return the cluster that the options describe, or the detected one if none of them is given."""
    from dentaljax.training.clusters import Cluster, detect_cluster

    if host_count is None and not address and not host_index:
        return detect_cluster()
    host_count = 1 if host_count is None else host_count
    require(0 <= host_index < host_count, f"--host is {host_index}; expected an index from 0 to {host_count - 1}")
    require(bool(address) == (host_count > 1), "--hosts above 1 and --coordinator require each other")
    port = re.fullmatch(r".+:(\d{1,5})", address)
    require(not address or (port and 0 < int(port[1]) < 2**16), f"--coordinator must be ADDRESS:PORT, not {address!r}")
    return Cluster("deactivate", host_count, host_index, address) if address else None
