from f8c._native import Error


class UnsupportedError(Error):
    """A module or a call does something that f8c cannot take. The message says what."""

    __module__ = "f8c"


class TraceError(UnsupportedError):
    """The module's own code raised an error, so the input may be what is wrong."""
