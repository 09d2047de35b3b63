"""The objects that the endpoints share."""

import shlex
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Request

from dentaljax.analysis.case import CaseAnalysis
from dentaljax.server.analyses import CaseAnalyser
from dentaljax.server.background import BackgroundTasks, Segmenter
from dentaljax.server.directory import ServedDirectory
from dentaljax.server.documents import DocumentStore
from dentaljax.server.index import IndexedCase, IndexedScan, ScanIndex
from dentaljax.server.jobs import JobQueue

SHIPPED_SOURCE = "shipped"


@dataclass(frozen=True)
class Model:
    segment: Segmenter
    analyse: Callable[[Path | None, Path | None], CaseAnalysis]
    source: str = SHIPPED_SOURCE  # as `init_from` takes it
    method_name: str = "mesh_mae"


class ServerContext:
    def __init__(self, root: Path, model: Model, write: Collection[str] = ()) -> None:
        self.model, self.directory = model, ServedDirectory(root.resolve())
        self.index = ScanIndex(self.directory)
        self.documents = DocumentStore(self.index, write)
        self.analyser = CaseAnalyser(self.index, self.documents)
        self.background = BackgroundTasks(self.index, model.segment, write)
        self.jobs = JobQueue()

    def format_commands(self, accepted_count: int) -> tuple[str, str]:
        """Return the shell commands that fine-tune the model on the accepted scans, and serve the result."""
        root, source = self.directory.root, self.model.source
        model_name = f"{root.name}-model" if source == SHIPPED_SOURCE else Path(source).name
        workdir = root.parent / f"{model_name}-{accepted_count}"
        train_arguments = [
            f"--config={self.model.method_name}",
            f"--config.init_from={source}",
            f"--config.data.dir={root}",
            f"--workdir={workdir}",
        ]
        serve_arguments = [str(root), f"--model={workdir}"]
        return shlex.join(["dentaljax", "train", *train_arguments]), shlex.join(
            ["dentaljax", "serve", *serve_arguments]
        )


async def _get_context(request: Request) -> ServerContext:
    return request.app.state.context


Context = Annotated[ServerContext, Depends(_get_context)]


async def _get_scan(scan_id: str, context: Context) -> IndexedScan:
    return context.index.get_scan(scan_id)


async def _get_case(case_id: str, context: Context) -> IndexedCase:
    return context.index.get_case(case_id)


RequestedScan = Annotated[IndexedScan, Depends(_get_scan)]
RequestedCase = Annotated[IndexedCase, Depends(_get_case)]
