"""Checks that a run is opened with the plugin classes that it was trained with."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gnnlit.errors import GnnlitError
from gnnlit.parts import ROLES
from gnnlit.roles import Role
from gnnlit.settings import Settings
from gnnlit.storage.run_directory import RunDirectory
from gnnlit.storage.schema.base import SchemaError
from gnnlit.storage.schema.manifest import Manifest
from gnnlit.storage.schema.settings import SETTING_KEYS
from gnnlit.storage.schema.weights import is_built_in


def list_plugins(settings: Settings) -> list[str]:
    """Return "ROLE/NAME" of each selected plugin class. NAME may also be that of a built-in one."""
    return [
        f"{role.title}/{name}"
        for role, name in _iter_selected_components(settings, ROLES)
        if _is_plugin(role, name)
    ]


def hash_plugin_sources(settings: Settings) -> dict[str, str]:
    """Return a SHA-256 digest of the methods of each selected plugin whose source is available."""
    digests = {}
    for role, name in _iter_selected_components(settings, ROLES):
        if _is_plugin(role, name):
            methods = filter(inspect.isfunction, vars(role.get_registered_class(name)).values())
            with suppress(OSError):
                source = "".join(map(inspect.getsource, methods))
                digests[f"{role.title} {name!r}"] = hashlib.sha256(source.encode()).hexdigest()
    return digests


def validate_components(
    directory: RunDirectory, settings: Settings, roles: Iterable[type[Role]] = ROLES
) -> None:
    """Check that the registries of `roles` hold the classes that the run was trained with.

    Raises:
        GnnlitError: One of the run's plugins is not imported or has renamed a setting, or a plugin
            has replaced a built-in class that the run uses.
    """
    manifest = directory.read_manifest()
    for role, name in _iter_selected_components(settings, roles):
        was_plugin = f"{role.title}/{name}" in manifest.plugins
        if name not in role.registry or (was_plugin and not _is_plugin(role, name)):
            raise GnnlitError(
                f"{directory.path} was trained with the {role.title} {name!r}, which is not built "
                "in. A run directory holds no code: give the file that defines it to --plugin, or "
                "in Python import that file first."
            )
        if not was_plugin and _is_plugin(role, name):
            raise GnnlitError(
                f"{directory.path} was trained with the built-in {role.title} {name!r}, and a "
                "plugin class has taken that name. Open the run without that plugin, or rename it."
            )
        if was_plugin:
            _validate_no_renamed_setting(directory.path, manifest, role, name)


@contextmanager
def translate_weight_mismatch(path: Path) -> Iterator[None]:
    """Re-raise errors from loading the weights in `path` into a module as a GnnlitError.

    For other keys or shapes, `load_state_dict` raises RuntimeError, and the schema SchemaError. The
    usual cause is a plugin that has changed since training.
    """
    try:
        yield
    except (RuntimeError, SchemaError) as error:
        detail = str(error).splitlines()[-1].strip()
        raise GnnlitError(
            f"The weights in {path} do not fit the model. If a plugin has changed since training, "
            f"go back to the version that was trained, or train again. ({detail})"
        ) from None


def _validate_no_renamed_setting(
    run_path: Path, manifest: Manifest, role: type[Role], name: str
) -> None:
    """Raise GnnlitError if the plugin `name` would use a default in place of a stored value.

    That takes both a setting of the plugin that the run lacks, and a stored one that no imported
    class declares. Either alone is legitimate: a plugin may gain a setting, and a run also stores
    the settings of plugins that were imported but not selected.
    """
    stored_names = {*SETTING_KEYS.values(), *manifest.plugin_settings}
    missing_names = set(role.get_registered_class(name).own_settings) - stored_names
    undeclared_names = manifest.plugin_settings.keys() - Settings.all_fields()
    if missing_names and undeclared_names:
        stored_values = ", ".join(
            f"{key}={manifest.plugin_settings[key]!r}" for key in sorted(undeclared_names)
        )
        raise GnnlitError(
            f"{run_path} has no value for the setting {min(missing_names)!r} of the {role.title} "
            f"{name!r}, and stores {stored_values}, which no imported class declares. If the "
            "setting was renamed, restore its name or train again. If it is new, also give "
            "--plugin the other files that the run was trained with."
        )


def _iter_selected_components(
    settings: Settings, roles: Iterable[type[Role]]
) -> Iterator[tuple[type[Role], str]]:
    """Yield (role, registered name) for each class that `settings` selects in one of `roles`."""
    for role in roles:
        for name in role.get_selected_names(settings):
            yield role, name


def _is_plugin(role: type[Role], name: str) -> bool:
    """Return whether the class registered as `name` for `role` is defined outside gnnlit."""
    return not is_built_in(role.get_registered_class(name))
