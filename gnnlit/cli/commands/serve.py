"""The subcommand `gnnlit serve`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gnnlit import web
from gnnlit.cli import flags
from gnnlit.cli.loading import load_run_with_options


@flags.add_flag_groups(load_options=flags.DEVICE_FLAGS)
def serve_run(
    run_path: flags.RunArgument,
    *,
    port: Annotated[
        int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any that is free.")
    ] = web.DEFAULT_PORT,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but a loopback address needs a token.")
    ] = web.DEFAULT_HOST,
    token: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT",
            envvar="GNNLIT_TOKEN",
            help="What each request must give. Other users cannot see it in GNNLIT_TOKEN.",
        ),
    ] = None,
    decisions_path: Annotated[
        Path | None,
        typer.Option(
            "--decisions", metavar="FILE", help="Where to keep them; RUN.decisions.csv by default."
        ),
    ] = None,
    load_options: dict[str, Any],
) -> None:
    """Answer over HTTP, with a page for browsing the graph and reviewing proposals."""
    run = load_run_with_options(run_path, load_options)
    web.serve(run, host=host, port=port, token=token, decisions=decisions_path)
