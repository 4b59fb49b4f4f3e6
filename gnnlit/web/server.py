"""Binding the listening socket, and running the application on it with Uvicorn."""

import ipaddress
import os
import re
import socket
from contextlib import closing, suppress

import uvicorn

from gnnlit.errors import GnnlitError
from gnnlit.inference.run import Run
from gnnlit.utils.progress import report_status
from gnnlit.web.app import create_app
from gnnlit.web.service import RunService

MIN_TOKEN_LENGTH = 16
SHUTDOWN_TIMEOUT_SECONDS = 2
_TOKEN_COMMAND = 'python -c "import secrets; print(secrets.token_urlsafe())"'

IpAddress = ipaddress.IPv4Address | ipaddress.IPv6Address


def run_server(
    run: Run, host: str, port: int, token: str | None, decisions_path: str | os.PathLike[str] | None
) -> None:
    """Serve `run` on `host` and `port` until Ctrl+C. See `gnnlit.serve` for the arguments."""
    address = _parse_ip_address(host)
    _validate_token(token, address)
    # The socket is bound before the slow start-up, so that a port in use is reported at once.
    with (
        _bind_socket(address, port) as server_socket,
        closing(RunService(run, decisions_path)) as service,
    ):
        report_status("Getting ready to answer...")
        service.warm_up()
        config = uvicorn.Config(
            create_app(service, token),
            log_level="warning",
            ws="none",
            proxy_headers=False,
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
        )
        server_socket.listen(config.backlog)
        report_status(f"Decisions are kept in {service.decision_log.path}")
        report_status(f"Serving {run.path} at {_format_url(server_socket)} (Ctrl+C stops it)")
        with suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([server_socket])


def _parse_ip_address(host: str) -> IpAddress:
    """Parse `host`, an IP address or "localhost", without a DNS lookup."""
    try:
        return ipaddress.ip_address("127.0.0.1" if host == "localhost" else host)
    except ValueError:
        raise GnnlitError(
            f"--host takes an IP address of this machine, such as 127.0.0.1, not {host!r}."
        ) from None


def _validate_token(token: str | None, address: IpAddress) -> None:
    """Raise if `token` is malformed, or is missing although other machines can reach `address`."""
    if token is None and not address.is_loopback:
        raise GnnlitError(
            f"Other machines can reach {address}, so it needs a token. Generate one with "
            f"`{_TOKEN_COMMAND}` and pass it in GNNLIT_TOKEN or with --token."
        )
    if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token):
        raise GnnlitError(
            f"The token must have at least {MIN_TOKEN_LENGTH} ASCII characters, and no spaces. "
            f"Generate one with `{_TOKEN_COMMAND}`."
        )


def _bind_socket(address: IpAddress, port: int) -> socket.socket:
    """Return a TCP socket that is bound to `address` and `port`, and is not listening yet."""
    family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
    # asyncio sets TCP_NODELAY only if the protocol is explicit.
    server_socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    # Without SO_REUSEADDR a restart waits a minute. On Windows it would let two servers bind.
    if os.name == "posix":
        server_socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        server_socket.bind((str(address), port))
    except (OSError, OverflowError) as error:
        server_socket.close()
        cause = error.strerror if isinstance(error, OSError) else error
        raise GnnlitError(
            f"Cannot listen on {address}, port {port} ({cause}). Choose another with --port, or "
            "--port 0 for any that is free."
        ) from None
    return server_socket


def _format_url(server_socket: socket.socket) -> str:
    """Return the URL of a bound socket, with the machine's name in place of a wildcard address."""
    host, port, *_ = server_socket.getsockname()
    if _parse_ip_address(host).is_unspecified:
        host = socket.gethostname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
