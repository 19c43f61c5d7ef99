"""Errors that reach the user as one line."""


class CommscopeError(Exception):
    """Bad usage or input. The message says what is wrong and what to do."""


class OutputError(CommscopeError):
    """A destination that cannot or must not be written."""


class InputError(CommscopeError):
    """An input that cannot be read. `cause` ends with what to do about it."""

    def __init__(self, source: object, cause: str) -> None:
        super().__init__(str(source), cause)
        self.source, self.cause = str(source), cause

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class NotATrace(InputError):
    """A file of some other sort. Inside a folder it is a stray, not a lost rank."""


class ErrorsOfNoRank(InputError):
    """A log that holds an error and no rank. Beside other files it is no stray: the job may have failed."""
