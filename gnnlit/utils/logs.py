"""The warning channel: every warning goes to the logger `gnnlit`."""

import logging

from gnnlit.utils.escaping import escape_control_characters

LOGGER = logging.getLogger("gnnlit")


def warn(message: str) -> None:
    """Log a warning, with control characters escaped, since it may quote the user's data."""
    LOGGER.warning(escape_control_characters(message))


def log_warnings_to_stderr() -> None:
    """Write warnings to standard error even if a library has configured the root logger."""
    if logging.lastResort:  # it looks up sys.stderr for each record, so it follows redirection
        LOGGER.addHandler(logging.lastResort)
