"""Listen on an address until the process is told to stop."""

import contextlib
import ipaddress
import socket
from collections.abc import Callable

import uvicorn

from mediastorm.errors import MediastormError, UsageError
from mediastorm.server.access import Tokens
from mediastorm.server.app import build_app
from mediastorm.settings import Settings

_SECONDS_TO_FINISH = 10


def serve(settings: Settings, host: str, port: int, tokens: Tokens, announce: Callable[[str], None]) -> None:
    """`announce` gets the server's URL once connections are taken."""
    with _listen(host, port, tokens) as listener:
        config = uvicorn.Config(
            build_app(settings, tokens),
            ws="none",
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than a proxy's usual minute, so that the proxy is the one to hang up
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        address, port = listener.getsockname()[:2]
        announce(f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}")
        with contextlib.suppress(KeyboardInterrupt):
            uvicorn.Server(config).run([listener])


def _listen(host: str, port: int, tokens: Tokens) -> socket.socket:
    try:
        address = ipaddress.ip_address("127.0.0.1" if host == "localhost" else host.strip("[]"))
    except ValueError:
        raise UsageError(f"--host is {host!r}; give an IP address of this machine, or 0.0.0.0 for all") from None
    tokens.check_address(str(address))
    try:
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        return socket.create_server((str(address), port), family=family, backlog=1024)
    except OSError as error:
        why = (error.strerror or "").split(" (")[0]
        raise MediastormError(f"cannot listen on {address} port {port}: {why}; give another --port or --host") from None
