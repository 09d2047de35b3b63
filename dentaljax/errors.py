"""The exception for invalid user input, and one-line formatting of errors."""


class UserError(Exception):
    """Invalid input or settings. The command line prints only the message and exits with status 1."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def format_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "there is too little memory"
    return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
