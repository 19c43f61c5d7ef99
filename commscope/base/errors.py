"""Errors that reach the user as one line. Scripts match on their codes, so never change one."""

from commscope.base.urls import without_credentials


class CommscopeError(Exception):
    """Bad usage or input. The message says what is wrong and what to do, and `code` what kind of error it is."""

    code = "cannot_run"

    def __init__(self, *texts: str) -> None:
        super().__init__(*map(without_credentials, texts))


class OutputError(CommscopeError):
    """A destination that cannot or must not be written."""

    code = "cannot_write"


class NotFound(CommscopeError):
    code = "not_found"


class NoTraces(CommscopeError):
    code = "no_traces"


class MissingExtra(CommscopeError):
    code = "missing_extra"


class BadQuery(CommscopeError):
    code = "bad_query"


class StoreError(CommscopeError):
    """A URL's server failed. That says nothing about the file, so the run stops, and no rank is left out for it."""

    code = "fetch_failed"


class Refused(StoreError):
    code = "access_refused"


class InputError(CommscopeError):
    """An input that cannot be read. `cause` ends with what to do about it."""

    code = "bad_input"

    def __init__(self, source: object, cause: str) -> None:
        super().__init__(str(source), cause)
        self.source: str = self.args[0]
        self.cause: str = self.args[1]

    def __str__(self) -> str:
        return f"{self.source}: {self.cause}"


class NotATrace(InputError):
    """A file of some other sort. Inside a folder it is a stray, not a lost rank."""

    code = NoTraces.code


class ErrorsOfNoRank(InputError):
    """A log that holds an error and no rank. Beside other files it is no stray: the job may have failed."""
