"""Write docs/reference.md from the commands and the public interface. A test keeps it current."""

import inspect
import pkgutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

import gnnlit.parts  # noqa: F401  (registers the settings that the parts declare)
from gnnlit.cli import create_app
from scripts.docs.public_interface import MODULES, PLUGIN_CLASSES, RESULT_CLASSES, PublicClass

PAGE = Path(__file__).parents[2] / "docs" / "reference.md"
Row = tuple[str, str]

INTRODUCTION = """\
# Reference

Every command, flag and public name. Names that the manual does not show are internal.
[The tutorial](tutorial.md) has examples, and `help(...)` in Python adds types and details.
`python -m scripts.docs.write_reference` writes this page.
"""
SECTION_INTRODUCTIONS = {
    "Settings": "Each is also an attribute of `gnnlit.Settings`, a keyword of `gnnlit.train` and "
    "a key of a `--config` file, with `_` for `-`. The [recipe](training.md) chooses those not "
    "given.",
    "Parts": "The base classes of [plugins](extending.md), in `gnnlit.nn`, `gnnlit.evidence` and "
    "`gnnlit.data`. Each role has its own `registry`.",
}


def render_page() -> str:
    """Return the Markdown of the whole reference."""
    sections = [INTRODUCTION, *render_commands(), render_section("## Python")]
    for module_name, names in MODULES.items():
        rows = (describe_object(n, pkgutil.resolve_name(f"{module_name}:{n}")) for n in names)
        sections.append(render_section(f"### {module_name}", render_table(rows)))
    sections += map(render_class, RESULT_CLASSES)
    sections.append(render_section("## Parts", SECTION_INTRODUCTIONS["Parts"]))
    sections += map(render_class, PLUGIN_CLASSES)
    return "\n".join(sections)


def render_commands() -> Iterator[str]:
    """Yield a section for each command, then one for each group of flags in `--help`."""
    commands: dict[str, Any] = get_command(create_app()).commands
    common_flags = set.intersection(
        *(set(map(describe_flag, command.params)) for command in commands.values())
    )
    flag_groups: dict[str, dict[Row, None]] = defaultdict(dict)  # ordered sets
    for command in commands.values():
        for parameter in command.params:
            if parameter.rich_help_panel:
                flag_groups[parameter.rich_help_panel][describe_flag(parameter)] = None

    yield render_section("## Commands", "Every command takes:", render_table(sorted(common_flags)))
    for name, command in commands.items():
        ungrouped_flags = [describe_flag(p) for p in command.params if not p.rich_help_panel]
        links = [
            render_group_link(group, len(rows), command.params)
            for group, rows in flag_groups.items()
        ]
        yield render_section(
            f"### gnnlit {name}",
            get_summary(command.help),
            render_table(row for row in ungrouped_flags if row not in common_flags),
            f"Also: {'; '.join(filter(None, links))}." if any(links) else "",
        )
    for group, rows in flag_groups.items():
        introduction = SECTION_INTRODUCTIONS.get(group, "")
        yield render_section(f"### {group}", introduction, render_table(rows))


def render_group_link(group: str, group_size: int, parameters: list[Any]) -> str:
    """Link to a group of flags, and name those in `parameters` unless they are the whole group."""
    names = [f"`{p.opts[0]}`" for p in parameters if p.rich_help_panel == group]
    link = f"[{group}](#{group.lower().replace(' ', '-')})"
    if len(names) == group_size:
        return link
    return f"{', '.join(names)} from {link}" if names else ""


def describe_flag(parameter: Any) -> Row:
    """Return the usage and the help text of a command-line option or argument."""
    description = parameter.help or ""
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper(), description
    names = " / ".join([*parameter.opts, *parameter.secondary_opts])
    if parameter.is_flag:
        return names, description
    if parameter.default is not None:
        description += f" Default: {parameter.default}."
    return f"{names} {parameter.metavar or 'VALUE'}", description


def describe_object(name: str, value: Any) -> Row:
    """Return the signature or name of a Python object, and its summary or its items."""
    if inspect.ismodule(value):
        return name, f"The module `{value.__name__}`."
    if isinstance(value, dict | tuple):
        return name, ", ".join(f"`{key}`" for key in value)
    if inspect.isroutine(value) and callable(value):
        name += format_signature(value)
    return name, get_summary(value.__doc__)


def render_class(public_class: PublicClass) -> str:
    """Return the section of a class. Raises `AttributeError` if it lacks a listed member."""
    cls = pkgutil.resolve_name(public_class.path)
    annotations = [inspect.get_annotations(base) for base in cls.__mro__]
    for name in public_class.attributes:
        if not hasattr(cls, name) and not any(name in declared for declared in annotations):
            raise AttributeError(f"{public_class.path} has no attribute {name!r}.")
    members = [describe_object(name, getattr(cls, name)) for name in public_class.members]
    table = render_table([*public_class.attributes.items(), *members])
    return render_section(f"### {cls.__name__}", get_summary(cls.__doc__), table)


def format_signature(function: Any) -> str:
    """Format the parameters without types, whose spelling differs between library versions."""
    parameters = inspect.signature(function).parameters.values()
    untyped = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(untyped))


def get_summary(docstring: str | None) -> str:
    """Return the first paragraph of `docstring` as one line."""
    paragraph = " ".join((docstring or "").split("\n\n")[0].split())
    return f"{paragraph} see its `help`." if paragraph.endswith(":") else paragraph


def render_table(rows: Iterable[Row]) -> str:
    """Return a Markdown table of names and descriptions, or "" if there are no rows."""
    cells = ([cell.replace("|", r"\|") for cell in row] for row in rows)
    lines = [f"| `{name}` | {description} |" for name, description in cells]
    return "\n".join(["| Name | Meaning |", "|---|---|", *lines]) if lines else ""


def render_section(*paragraphs: str) -> str:
    """Join the paragraphs that are not empty."""
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
