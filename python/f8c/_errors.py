from f8c._native import Error


class UnsupportedError(Error):
    """A module or a call does something that f8c cannot take. The message says what."""

    __module__ = "f8c"
