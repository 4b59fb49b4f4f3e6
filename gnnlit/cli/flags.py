"""The arguments and groups of flags that several subcommands share."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from pydantic.fields import FieldInfo

from gnnlit.errors import GnnlitError
from gnnlit.settings import Settings

Command = Callable[..., None]

DataArgument = Annotated[
    str, typer.Argument(metavar="DATA", help="A data directory, one file, or a data set's name.")
]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A directory that train wrote.")]
TopOption = Annotated[int, typer.Option(min=1, help="How many answers to show.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace files that exist.")]
ResumeOption = Annotated[bool, typer.Option("--resume", help="Go on from the last checkpoint.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


class Flag(typing.NamedTuple):
    """An optional command-line flag.

    Attributes:
        value_type: The type that Typer parses the value as.
        option: The result of `typer.Option`.
        convert: Converts the parsed value to the argument of the Python API.
    """

    value_type: Any
    option: Any
    convert: Callable[[Any], Any] = lambda value: value


def add_flag_groups(**groups: dict[str, Flag]) -> Callable[[Command], Command]:
    """Return a decorator that replaces parameters of a Typer command by groups of flags.

    Args:
        groups: Maps the name of a parameter to its flags. The command receives in that parameter
            a dictionary with the converted values of only the flags that the user passed.
    """

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def call_with_groups(**arguments: Any) -> None:
            for group_name, group in groups.items():
                values = {name: arguments.pop(name) for name in group}
                arguments[group_name] = {
                    name: group[name].convert(value)
                    for name, value in values.items()
                    if value is not None
                }
            command(**arguments)

        signature = _expand_signature(inspect.signature(command), groups)
        call_with_groups.__signature__ = signature  # type: ignore[attr-defined]
        call_with_groups.__annotations__ = {
            name: parameter.annotation for name, parameter in signature.parameters.items()
        }
        return call_with_groups

    return decorate


def _expand_signature(
    signature: inspect.Signature, groups: dict[str, dict[str, Flag]]
) -> inspect.Signature:
    """Replace each parameter that `groups` names by one optional keyword parameter per flag."""
    parameters = [
        parameter for name, parameter in signature.parameters.items() if name not in groups
    ]
    parameters += [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[flag.value_type | None, flag.option],
        )
        for group in groups.values()
        for name, flag in group.items()
    ]
    return signature.replace(parameters=parameters)


def create_flag(
    value_type: Any,
    metavar: str,
    description: str,
    *,
    name: str | None = None,
    section: str | None = None,
    convert: Callable[[Any], Any] = lambda value: value,
) -> Flag:
    """Create an optional flag.

    Args:
        value_type: The type that Typer parses the value as. A list makes the flag repeatable.
        metavar: The placeholder of the value in `--help`.
        description: The help text.
        name: The spelling on the command line, if it is not derived from the key in the group.
        section: The title under which `--help` lists the flag.
        convert: Converts the parsed value to the argument of the Python API.
    """
    names = [] if name is None else [name]
    option = typer.Option(*names, metavar=metavar, help=description, rich_help_panel=section)
    return Flag(value_type, option, convert)


def build_setting_flags() -> dict[str, Flag]:
    """Build a flag for each setting. It is not cached: importing a plugin may add settings."""
    return {name: _create_setting_flag(field) for name, field in Settings.all_fields().items()}


def _create_setting_flag(field: FieldInfo) -> Flag:
    """Create the flag of a pydantic `field` of `Settings` from its type and description.

    The flag does not validate choices or ranges. `Settings` does, so that flags, configuration
    files and the Python API give the same errors.
    """
    is_optional = type(None) in typing.get_args(field.annotation)
    annotation = typing.get_args(field.annotation)[0] if is_optional else field.annotation
    origin = typing.get_origin(annotation)
    create_option = functools.partial(
        typer.Option, help=field.description, rich_help_panel="Settings"
    )
    if origin is tuple:
        return Flag(str, create_option(metavar="A,B,..."), _parse_comma_separated)
    if origin is Literal:
        return Flag(str, create_option(metavar="|".join(typing.get_args(annotation))))
    return Flag(annotation, create_option())


def _parse_comma_separated(text: str) -> list[str]:
    """Split `text` at commas, and drop the items that are empty or "none"."""
    items = [item.strip() for item in text.split(",")]
    return [item for item in items if item not in ("", "none")]


def _parse_attribute_types(pairs: list[str]) -> dict[str, str]:
    """Parse the values of `--kind`, such as "zip=category", into a type for each attribute."""
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise GnnlitError(f"--kind takes ATTRIBUTE=KIND, as in zip=category, not {malformed[0]!r}.")
    return dict(pair.rsplit("=", 1) for pair in pairs)


def _parse_column_roles(text: str) -> dict[str, str]:
    """Parse the value of `--columns`, such as "head=A,tail=C", into a column for each role."""
    pairs = re.split(r",\s*(?=\w+\s*=)", text)  # a column name may contain a comma
    if malformed := [pair for pair in pairs if "=" not in pair]:
        raise GnnlitError(f"--columns takes head=A,relation=B,tail=C, not {malformed[0]!r}.")
    return {role.strip(): name.strip() for role, name in (pair.split("=", 1) for pair in pairs)}


_create_reading_flag = functools.partial(create_flag, section="Reading")
_create_new_entity_flag = functools.partial(create_flag, section="New entities")

LOCALE_FLAGS = {
    "encoding": _create_reading_flag(str, "NAME", "Of text files; utf-8 by default."),
    "decimal": _create_reading_flag(str, ".|,", "The decimal mark, where a file does not show it."),
    "date_order": _create_reading_flag(str, "dmy|mdy", "For dates such as 01/02/2024."),
}
READING_FLAGS = {
    "literals": _create_reading_flag(
        list[Path], "FILE", "More literals, long, wide or RDF. Repeatable."
    ),
    "columns": _create_reading_flag(
        str,
        "head=A,relation=B,tail=C",
        "The role of each column, by name or position from 1.",
        convert=_parse_column_roles,
    ),
    "key": _create_reading_flag(
        list[str],
        "COLUMN",
        "The entities' column among literals; or Table.Column, or Table.Column=Other. Repeatable.",
    ),
    "kinds": _create_reading_flag(
        list[str],
        "ATTRIBUTE=KIND",
        "number, date, category, text or entity. Repeatable.",
        name="--kind",
        convert=_parse_attribute_types,
    ),
    "holdout": _create_reading_flag(
        float, "FRACTION", "Of one file, for valid and for test; 0.1 by default."
    ),
} | LOCALE_FLAGS
INPUT_FLAGS = {
    "config": create_flag(Path, "FILE", "A TOML file of settings; flags override it."),
    "vectors": create_flag(Path, "FILE", "Vectors by entity, such as those of images."),
} | READING_FLAGS
TRAINING_FLAGS = INPUT_FLAGS | {
    "memory": create_flag(float, "GB", "The memory limit, on a GPU too; by default what is free.")
}
DEVICE_FLAGS = {"device": create_flag(str, "auto|cpu|cuda", "Where to compute.")}
NEW_ENTITY_FLAGS = {
    "new_literals": _create_new_entity_flag(
        list[Path], "FILE", "Literals of new entities. Repeatable."
    ),
    "new_triples": _create_new_entity_flag(Path, "FILE", "Edges between new and known entities."),
    "new_vectors": _create_new_entity_flag(
        Path, "FILE", "Their vectors, for a run trained with --vectors."
    ),
}
LOADING_FLAGS = DEVICE_FLAGS | NEW_ENTITY_FLAGS | LOCALE_FLAGS
