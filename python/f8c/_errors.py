from f8c._native import Error

Error.__doc__ = "The base class of f8c's exceptions."


class UnsupportedError(Error):
    """A module or a call uses a feature that f8c does not support. The message names it."""

    __module__ = "f8c"
