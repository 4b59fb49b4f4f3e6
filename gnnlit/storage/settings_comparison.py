"""Checks that a run or a study is resumed with the settings that it was started with."""

from pathlib import Path
from typing import Any

from gnnlit.errors import GnnlitError
from gnnlit.settings import ResolvedSettings, Settings
from gnnlit.storage.fingerprints import RESUME_ADVICE


def select_resume_settings(path: Path, saved: ResolvedSettings, requested: Settings) -> Settings:
    """Return the settings to resume the run in `path` with: the `saved` ones, on any device.

    Raises:
        GnnlitError: An explicit value of `requested`, other than the device, differs from `saved`.
    """
    explicit_values = {
        name: value for name, value in requested.get_explicit_values().items() if value != "auto"
    }
    default_device = "cpu" if saved.device == "cpu" else "auto"  # this machine may have no GPU
    device = explicit_values.pop("device", default_device)
    changes = [
        f"{name} was {getattr(saved, name)!r}, not {value!r}"
        for name, value in explicit_values.items()
        if value != getattr(saved, name)
    ]
    if changes:
        raise GnnlitError(
            f"{path} was trained with other settings: {'; '.join(changes)}. {RESUME_ADVICE}"
        )
    return saved.to_requested(device=device)


def dump_requested_settings(settings: Settings) -> dict[str, Any]:
    """Return the seed and the explicit `settings` as JSON, without the device, which may change."""
    explicit_values = settings.model_dump(mode="json", exclude_unset=True, exclude={"device"})
    return {"seed": settings.seed} | explicit_values


def validate_same_settings(
    path: Path, saved: dict[str, Any], current: dict[str, Any], scope: str = ""
) -> None:
    """Raise GnnlitError if the `current` settings of the study in `path` differ from the `saved`.

    Both come from `dump_requested_settings`. `scope`, such as " for gate", extends the message.
    """
    changes = [
        f"{name} was {saved.get(name, 'not given')} and is {current.get(name, 'not given')}"
        for name in saved | current
        if saved.get(name) != current.get(name)
    ]
    if changes:
        raise GnnlitError(
            f"{path} was started with other settings{scope}: {'; '.join(changes)}. Repeat those "
            "to resume it, or choose another --out."
        )
