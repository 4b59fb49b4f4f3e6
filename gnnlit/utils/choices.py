"""Validation of names against a fixed set of choices."""

from collections.abc import Collection, Iterable

from gnnlit.errors import GnnlitError

Names = str | Iterable[str]


def to_name_list(names: Names) -> list[str]:
    """Convert one name, or an iterable of names, to a list."""
    return [names] if isinstance(names, str) else list(names)


def validate_choices(label: str, names: Names, choices: Collection[str]) -> list[str]:
    """Return the distinct `names` in the order of `choices`.

    Raises:
        GnnlitError: `names` is empty, or one is not in `choices`. The message calls it a `label`.
    """
    requested = to_name_list(names)
    unknown = [name for name in requested if name not in choices]
    if unknown or not requested:
        problem = f"There is no {label} {unknown[0]!r}." if unknown else f"No {label} is named."
        raise GnnlitError(f"{problem} Choose from {', '.join(choices)}.")
    return [name for name in choices if name in requested]
