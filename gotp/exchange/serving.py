"""Running the exchange's app as a server of its own."""

import socket
from collections.abc import Callable

from gotp_verifier import InputError
from gotp_verifier.support.files import StrPath

from ..support.extras import require
from .gate import Gate
from .party import Party

DEFAULT_PORT = 8642
_SHUTDOWN_SECONDS = 30


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"cannot listen on {host} port {port} ({error.strerror}); choose another") from None


def serve(
    gate: Gate | Party,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    *,
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    on_ready: Callable[[str], object] = lambda url: None,
) -> None:
    """Answer peers' challenges over HTTP until the process is told to stop. It needs the `serve` extra.

    Args:
        gate: Our side. A `Gate` around it sets limits, and reports each outcome.
        host: The address to listen on. Off loopback, give a certificate too.
        port: 0 takes any free one.
        tls_cert: A PEM file with the certificate.
        tls_key: One with its key, if that is not in the first.
        on_ready: Is called with the URL once peers can connect.

    Raises:
        InputError: The port is taken, or the certificate cannot be used.
    """
    require("serve")
    with listen(host, port) as listener:
        run_server(gate if isinstance(gate, Gate) else Gate(gate), listener, on_ready, tls_cert, tls_key)


def run_server(
    gate: Gate,
    listener: socket.socket,
    on_ready: Callable[[str], object],
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
) -> None:
    import uvicorn

    from .server import create_app

    if tls_key and not tls_cert:
        raise InputError("a TLS key needs its certificate")
    host, port = listener.getsockname()[:2]
    config = uvicorn.Config(
        create_app(gate),
        log_level="warning",
        ssl_certfile=tls_cert,
        ssl_keyfile=tls_key,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    try:
        config.load()
    except OSError as error:
        raise InputError(f"cannot use the certificate {tls_cert} and its key: {error}") from None
    gate.party.agent.attester.generate("Hello", 1)  # so that the first peer does not wait for the weights to load
    on_ready(f"{'https' if tls_cert else 'http'}://{f'[{host}]' if ':' in host else host}:{port}")
    uvicorn.Server(config).run([listener])
