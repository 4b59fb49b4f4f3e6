"""The variants that an ablation compares, each defined by the settings that it overrides."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from gnnlit.errors import GnnlitError
from gnnlit.nn import PairTerm
from gnnlit.settings import Settings
from gnnlit.training.recipes import validate_settings
from gnnlit.utils.choices import to_name_list, validate_choices

VARIANTS: dict[str, dict[str, Any]] = {
    "lookup": {"encoder": "lookup", "fusion": "none"},
    "gate": {"encoder": "lookup", "fusion": "gate"},
    "linear": {"encoder": "lookup", "fusion": "linear"},
    "messages": {"fusion": "none"},
    "edges": {"fusion": "edges"},
    "full": {},
    "shuffled": {"shuffle_literals": True},
    "presence": {"presence_only": True},
}
LITERAL_FREE_VARIANTS = ("lookup", "messages")
CONTROL_VARIANTS = ("shuffled", "presence")

# As a shared setting, each of these would make the variant "full" equal to another.
_RESERVED_VALUES = (
    ("encoder", "lookup"),
    ("fusion", "none"),
    ("fusion", "edges"),
    ("shuffle_literals", True),
    ("presence_only", True),
)


def build_variant_settings(
    shared: Settings, names: Iterable[str] | None, custom_variants: Mapping[str, Mapping[str, Any]]
) -> dict[str, Settings]:
    """Return the validated settings of each variant of an ablation, by name.

    Args:
        shared: The settings that the variants override.
        names: The built-in variants to include; None includes all of them.
        custom_variants: The overrides of each user-defined variant.
    """
    _validate_shared_settings(shared)
    names = to_name_list(VARIANTS if names is None else names)
    if names:  # an ablation may have only custom variants
        names = validate_choices("variant", names, VARIANTS)
    for name, overrides in custom_variants.items():
        _validate_custom_variant(name, overrides)
    overrides_by_variant = {name: VARIANTS[name] for name in names} | dict(custom_variants)
    if not overrides_by_variant:
        raise GnnlitError(f"No variant is chosen. Choose from {', '.join(VARIANTS)}.")
    # The encoder is made explicit: a recipe may choose lookup, but "full" must pass messages.
    base_values = {"encoder": shared.encoder} | shared.get_explicit_values()
    variants = {
        name: Settings.from_values(**base_values | dict(overrides))
        for name, overrides in overrides_by_variant.items()
    }
    for settings in variants.values():
        validate_settings(settings)
    return variants


def _validate_shared_settings(shared: Settings) -> None:
    """Raise if the `shared` settings would erase a difference that the ablation measures."""
    for setting, value in _RESERVED_VALUES:
        if getattr(shared, setting) == value:
            raise GnnlitError(
                f"An ablation sets {setting}={value!r} itself, in some of its variants. Omit it, "
                f"and choose among {', '.join(VARIANTS)} with --variants."
            )
    literal_readers = [f"baseline {shared.baseline}"] if shared.baseline else []
    literal_readers += [
        f"term {name}"
        for name in shared.terms
        if PairTerm.get_registered_class(name).reads_literals
    ]
    if literal_readers:
        raise GnnlitError(
            f"The {literal_readers[0]} reads the numbers in every variant, so an ablation could "
            "not show what they add. Omit it, or train it with and without --shuffle-literals."
        )


def _validate_custom_variant(name: str, overrides: Mapping[str, Any]) -> None:
    """Raise if `name` is built in or no safe directory name, or `overrides` includes the seed."""
    if name in VARIANTS or not re.fullmatch(r"[a-z0-9][a-z0-9_+-]*", name):
        raise GnnlitError(
            f"A custom variant cannot be called {name!r}. It names a directory: use a-z, 0-9, _, "
            f"+ and -, and none of {', '.join(VARIANTS)}."
        )
    if "seed" in Settings.from_values(**overrides).get_explicit_values():
        raise GnnlitError(f"All variants share their seeds. Remove seed from {name!r}.")
