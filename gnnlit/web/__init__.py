"""An HTTP server with a JSON API and a web page for a run. It needs the extra `serve`."""

import os
from typing import TYPE_CHECKING

from gnnlit.errors import GnnlitError
from gnnlit.utils.progress import use_progress

if TYPE_CHECKING:
    from gnnlit.inference.run import Run

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 8000


def serve(
    run: "Run",
    *,
    host: str = DEFAULT_HOST,
    port: int = DEFAULT_PORT,
    token: str | None = None,
    decisions: str | os.PathLike[str] | None = None,
) -> None:
    """Serve `run` over HTTP, with a page for browsing and review at /, until interrupted.

    Args:
        host: The address to listen on. Any but a loopback address needs a `token`.
        port: The TCP port; 0 selects a free one.
        token: The secret that each API request must send, as `Authorization: Bearer TOKEN`.
        decisions: The CSV file of a reviewer's decisions; RUN.decisions.csv by default.
    """
    try:
        from gnnlit.web.server import run_server
    except ModuleNotFoundError as error:
        raise GnnlitError(
            f"Serving needs the {error.name} package. In the gnnlit directory, run: "
            'pip install ".[serve]"'
        ) from None
    with use_progress(True):  # the caller needs to see the URL
        run_server(run, host, port, token, decisions)
