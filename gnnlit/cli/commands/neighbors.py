"""The subcommand `gnnlit neighbors`."""

from typing import Annotated, Any

import typer

from gnnlit.cli import flags
from gnnlit.cli.loading import load_run_with_options
from gnnlit.cli.printing import print_frame


@flags.add_flag_groups(load_options=flags.LOADING_FLAGS)
def list_neighbors(
    run_path: flags.RunArgument,
    name: Annotated[str, typer.Argument(metavar="NAME", help="An identifier or a display name.")],
    *,
    top: flags.TopOption = 10,
    space: Annotated[
        str,
        typer.Option(metavar="model|literals", help="Compare learned vectors, or literals alone."),
    ] = "model",
    as_json: flags.JsonOption = False,
    as_csv: flags.CsvOption = False,
    load_options: dict[str, Any],
) -> None:
    """List the entities most like a given one."""
    run = load_run_with_options(run_path, load_options)
    print_frame(run.neighbors(name, top=top, space=space), as_json, as_csv)
