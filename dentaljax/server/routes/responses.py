"""Responses, and OpenAPI descriptions of the bodies that are not JSON."""

from typing import Any
from urllib.parse import quote

from fastapi import Response

BINARY_SCHEMA = {"type": "string", "format": "binary"}
BINARY_REQUEST = {"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": BINARY_SCHEMA}}}}


def describe_binary_response(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {"schema": BINARY_SCHEMA}}}}}


def make_download(content: bytes, filename: str) -> Response:
    """Return `content` as an attachment, so that a browser never runs it with this server's origin."""
    disposition = f"attachment; filename*=UTF-8''{quote(filename, safe='', errors='replace')}"
    return Response(content, media_type="application/octet-stream", headers={"Content-Disposition": disposition})
