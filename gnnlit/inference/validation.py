"""Argument checks that several query functions share."""

from gnnlit.errors import GnnlitError


def validate_top(top: int) -> None:
    """Raise GnnlitError unless `top`, the number of results to return, is positive."""
    if top < 1:
        raise GnnlitError(f"top must be at least 1, not {top}.")
