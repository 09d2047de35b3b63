"""Errors that select an HTTP status."""

from http import HTTPStatus

from dentaljax.errors import UserError


class RequestError(UserError):
    """A `UserError` whose status is not the default, 422."""

    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status
