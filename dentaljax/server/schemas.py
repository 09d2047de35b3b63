"""The JSON bodies of the API, from which the OpenAPI schema is generated."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from dentaljax.io.scan import MAX_FACES

Status = Literal["queued", "segmenting", "failed", "no teeth found", "review", "ok", "accepted"]
Point = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
FaceIndex = Annotated[int, Field(ge=0, lt=MAX_FACES)]


class ErrorBody(BaseModel):
    detail: str = Field(description="The message that the command line would print")


class ScanSummary(BaseModel):
    id: str
    name: str = Field(description="Relative to the served directory")
    status: Status
    jaw: str = ""
    tooth_count: int | None = None
    lowest_confidence: float | None = None
    reasons: list[str] = Field([], description="The reasons for review, or the error")
    has_draft: bool = Field(False, description="Whether there are edits that have not been accepted")
    revision: str = Field("", description="Changes when the scan or its label file does")


class CaseSummary(BaseModel):
    id: str
    name: str
    scans: list[ScanSummary]


class TableProgress(BaseModel):
    is_running: bool = False
    finished_count: int = 0
    case_count: int = 0
    error: str = ""


class CaseList(BaseModel):
    version: str = Field(description="Changes with any other field")
    directory: str
    cases: list[CaseSummary] = Field(description="The cases that need attention come first")
    accepted_count: int
    train_command: str
    serve_command: str = Field(description="Serves the model that `train_command` writes")


class ScanState(BaseModel):
    """A scan's labels, with its draft applied."""

    version: str = Field(description="Changes with any other field")
    scan_hash: str
    is_accepted: bool
    has_draft: bool
    review: list[str]
    classes: list[str] = Field(description="Custom class names, which `face_labels` index. Empty for teeth")
    pose: list[list[float]] = Field(description="From the scan's coordinates to the standard frame")
    confidences: dict[int, float] = Field(description="By FDI number, for the teeth that have not been edited")
    landmarks: dict[str, Any] = Field(description="The moved landmarks, as in the label file")
    face_labels: str = Field(description="Base64 of one int8 per face")
    face_braces: str = Field(description="Base64 of one int8 per face")
    palette: str = Field(description="Base64 of 256 RGB colours, indexed by label")


class Assignment(BaseModel):
    value: Annotated[int, Field(ge=-1, le=127)]
    faces: list[FaceIndex]


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid")

    scan_hash: str = Field(description="Of the mesh that the face indices refer to")
    face_labels: list[Assignment] = []
    face_braces: list[Assignment] = []
    landmarks: dict[str, dict[str, Point | list[Point]]] = Field(
        {}, description="By FDI number, all of a tooth's moved landmarks. An empty object resets them"
    )


class Acceptance(BaseModel):
    version: str = Field(description="Of the state that was reviewed. If it is out of date, the status is 409")


class AcceptanceResult(BaseModel):
    notes: list[str] = Field(description="Backups that were made, and derived files that could not be rebuilt")


class FaceSelection(BaseModel):
    faces: list[int]


class MeasurementDefinition(BaseModel):
    title: str
    unit: str
    usual_range: tuple[float, float] | str | None
    is_unusual: bool
    group: str


class CaseMeasurements(BaseModel):
    analysis: dict[str, Any] = Field(description="As in `<case>.analysis.json`")
    definitions: dict[str, MeasurementDefinition]
    contact_colours: dict[str, str] = Field(
        description="By scan id, base64 of one RGBA colour per face. Empty unless the jaws are in occlusion"
    )
    contact_legend: list[tuple[float, str]] = Field(description="Distances in millimetres, with their CSS colours")
