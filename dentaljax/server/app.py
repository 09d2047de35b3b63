"""Assembles the ASGI application."""

import mimetypes
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.requests import ClientDisconnect

from dentaljax import __version__
from dentaljax.errors import UserError
from dentaljax.io.scan import MAX_BYTES
from dentaljax.rendering.viewer import WEB_DIRECTORY
from dentaljax.server.context import ServerContext
from dentaljax.server.errors import RequestError
from dentaljax.server.routes import cases, inference, scans
from dentaljax.server.schemas import ErrorBody
from dentaljax.server.security import Credentials, SecurityMiddleware

API_PREFIX = "/api/v1"
RETRY_AFTER_SECONDS = 1
STATUS_BY_ERROR: dict[type[Exception], HTTPStatus] = {
    UserError: HTTPStatus.UNPROCESSABLE_ENTITY,
    RequestValidationError: HTTPStatus.UNPROCESSABLE_ENTITY,
    ClientDisconnect: HTTPStatus.BAD_REQUEST,
    OSError: HTTPStatus.INTERNAL_SERVER_ERROR,
    MemoryError: HTTPStatus.SERVICE_UNAVAILABLE,
}


def create_app(context: ServerContext, credentials: Credentials) -> FastAPI:
    app = FastAPI(
        title="dentaljax",
        version=__version__,
        openapi_url=f"{API_PREFIX}/openapi.json",
        docs_url=None,  # those pages load scripts from other hosts
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BYTES,
        generate_unique_id_function=lambda route: route.name,
        # The environment could otherwise enable an exporter, which would send file names to another host.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        exception_handlers=dict.fromkeys(STATUS_BY_ERROR, _handle_error),
    )
    app.state.context = context
    app.add_middleware(SecurityMiddleware, credentials)
    for module in (inference, cases, scans):
        app.include_router(
            module.router,
            prefix=API_PREFIX,
            dependencies=[Depends(HTTPBearer(auto_error=False))],  # for the schema: the middleware checks the token
            responses={status: {"model": ErrorBody, "description": "An error"} for status in ("4XX", "5XX")},
        )
    mimetypes.add_type("text/javascript", ".js")  # the Windows registry may map it to text/plain
    app.mount("/viewer", StaticFiles(directory=WEB_DIRECTORY))
    app.mount("/editor", StaticFiles(directory=Path(__file__).with_name("static")))
    app.add_api_route("/", _get_page, include_in_schema=False)
    return app


def _get_page() -> Response:
    return Response(Path(__file__).with_name("index.html").read_bytes(), media_type="text/html")


async def _handle_error(request: Request, error: Exception) -> Response:
    status = next(status for error_type, status in STATUS_BY_ERROR.items() if isinstance(error, error_type))
    if isinstance(error, RequestError):
        status = error.status
    if isinstance(error, RequestValidationError):
        error = UserError(_format_validation_errors(error.errors()))
    headers = {"Retry-After": str(RETRY_AFTER_SECONDS)} if status == HTTPStatus.SERVICE_UNAVAILABLE else {}
    return JSONResponse({"detail": request.app.state.context.directory.describe_error(error)}, status, headers)


def _format_validation_errors(errors: Sequence[dict]) -> str:
    return "; ".join(f"{'.'.join(map(str, error['loc'][1:] or error['loc']))}: {error['msg']}" for error in errors[:3])
