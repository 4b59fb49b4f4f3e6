"""Splitting and validating a caller's options before any data is read."""

import inspect
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gnnlit.data import load_graph
from gnnlit.errors import GnnlitError
from gnnlit.settings import Settings

_READ_OPTION_NAMES = inspect.signature(load_graph).parameters.keys() - {"source", "seed"}


def split_options(
    options: Mapping[str, Any], config: str | Path | None
) -> tuple[Settings, dict[str, Any]]:
    """Split keyword `options` into validated settings and the arguments for `load_graph`.

    Args:
        config: A TOML file of settings, which `options` override.
    """
    setting_values = _read_config_file(Path(config)) if config else {}
    read_options = {}
    for name, value in options.items():
        if name in _READ_OPTION_NAMES:
            read_options[name] = value
        else:
            setting_values[name] = value
    return _build_settings(setting_values), read_options


def _read_config_file(path: Path) -> dict[str, Any]:
    """Read and validate the settings in a TOML file, whose keys may use hyphens."""
    try:
        table = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
        values = {key.replace("-", "_"): value for key, value in table.items()}
        return _build_settings(values).get_explicit_values()
    except (ValueError, GnnlitError) as error:
        raise GnnlitError(
            f"{path}: {error}\nA settings file is TOML, with lines such as dim = 128 and "
            'decoder = "complex".'
        ) from None


def _build_settings(values: dict[str, Any]) -> Settings:
    """Validate `values` as `Settings`, and import the components only if one may declare a key."""
    if values.keys() - Settings.model_fields:
        import gnnlit.parts  # noqa: F401 (it imports PyTorch, which a plain `inspect` avoids)
    return Settings.from_values(**values)
