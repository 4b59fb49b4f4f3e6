"""The exception for problems that the user can fix."""


class GnnlitError(Exception):
    """Bad input or settings. The message names the cause and what to do about it."""


def describe_root_cause(error: BaseException) -> str:
    """Return the first line of the message of the innermost exception in the `__cause__` chain."""
    while error.__cause__:
        error = error.__cause__
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
