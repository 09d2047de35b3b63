"""Runs the application on a loopback socket."""

import errno
import os
import re
import secrets
import socket
from collections.abc import Callable, Collection
from pathlib import Path

import uvicorn

from dentaljax.errors import UserError, require
from dentaljax.server.app import create_app
from dentaljax.server.context import Model, ServerContext
from dentaljax.server.security import Credentials

HOST = "127.0.0.1"
DEFAULT_PORT = 8642  # a browser keeps unsent edits by port, so a restart should get the same one
TOKEN_VARIABLE = "DENTALJAX_TOKEN"
SHUTDOWN_TIMEOUT_SECONDS = 10


def read_token() -> str:
    token = os.environ.get(TOKEN_VARIABLE) or secrets.token_urlsafe(24)
    require(re.fullmatch(r"[!-~]+", token), f"{TOKEN_VARIABLE} must be printable ASCII characters without spaces")
    return token


def open_listener(port: int | None) -> socket.socket:
    """Listen on `port`; 0 selects a free one. None selects `DEFAULT_PORT`, or a free port if that is in use."""
    require(port is None or 0 <= port < 2**16, f"--port must be from 0 to 65535, not {port}")
    try:
        listener = socket.create_server((HOST, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None and error.errno == errno.EADDRINUSE:
            return open_listener(0)
        cause = os.strerror(error.errno or 0)
        raise UserError(f"cannot listen on port {port}: {cause}; --port 0 selects a free port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # accepted connections inherit it
    return listener


def serve_directory(
    root: Path,
    model: Model,
    listener: socket.socket,
    token: str,
    on_ready: Callable[[str, str], object],
    write: Collection[str] = (),
) -> None:
    """Serve `root` until SIGINT or SIGTERM. `on_ready` gets the page's URL, and a URL that leads to it once."""
    context, credentials = ServerContext(root, model, write), Credentials(token)
    context.directory.read_schema()
    origin = f"http://{HOST}:{listener.getsockname()[1]}"
    on_ready(f"{origin}{credentials.page_path}", f"{origin}{credentials.launch_path}")  # early requests wait
    context.index.refresh()
    with context.background.run_threads():
        create_server(context, credentials).run([listener])


def create_server(context: ServerContext, credentials: Credentials) -> uvicorn.Server:
    config = uvicorn.Config(
        create_app(context, credentials),
        log_config=None,
        access_log=False,  # paths hold the token and file names
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
    )
    return uvicorn.Server(config)
