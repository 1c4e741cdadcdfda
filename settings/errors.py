"""The errors that reach users as one message, without a traceback."""

from os import PathLike


class SeqloomError(Exception):
    """Something went wrong that the message explains in full."""

    exit_code = 1


class InputError(SeqloomError, ValueError):
    """The data, a setting or a model folder cannot be used. The message gives the cause and a remedy."""

    exit_code = 2

    @classmethod
    def at(cls, file: str | PathLike[str], line: int | None, message: str) -> "InputError":
        return cls(f"{file}: {message}" if line is None else f"{file}, line {line}: {message}")
