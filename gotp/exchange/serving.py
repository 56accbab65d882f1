"""Running the exchange's app as a server of its own."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from gotp_verifier import InputError
from gotp_verifier.support.files import StrPath

from ..support.extras import require
from .connections import Listener
from .gate import Gate
from .party import Party

DEFAULT_PORT = 8642
_SHUTDOWN_SECONDS = 30


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in str(host) else socket.AF_INET)
    except (OSError, TypeError, OverflowError) as error:
        raise InputError(f"cannot listen on {host} port {port} ({error}); choose another `port`") from None


def serve(
    gate: Gate | Party,
    host: str = "127.0.0.1",
    port: int = DEFAULT_PORT,
    *,
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    on_ready: Callable[[str], object] = lambda url: None,
    stop: threading.Event | None = None,
) -> None:
    """Answer peers' challenges over HTTP until the process is told to stop. It needs the `serve` extra.

    Args:
        gate: Our side. A `Gate` around it sets limits, and reports each outcome.
        host: The address to listen on. Off loopback, give a certificate too.
        port: 0 takes any free one.
        tls_cert: A PEM file with the certificate.
        tls_key: One with its key, if that is not in the first.
        on_ready: Is called with the URL once peers can connect.
        stop: Set this to stop it. In a notebook, or beside any other event loop, serve from a thread of its own.

    Raises:
        InputError: The port is taken, or the certificate cannot be used.
    """
    require("serve")
    with suppress(RuntimeError):  # which says that no loop is running
        asyncio.get_running_loop()
        raise InputError("an event loop is running here; serve from a thread, and end that with `stop`")
    with listen(host, port) as listener:
        run_server(gate if isinstance(gate, Gate) else Gate(gate), listener, on_ready, tls_cert, tls_key, stop)


def run_server(
    gate: Gate,
    listener: socket.socket,
    on_ready: Callable[[str], object],
    tls_cert: StrPath | None = None,
    tls_key: StrPath | None = None,
    stop: threading.Event | None = None,
) -> None:
    import uvicorn

    from .server import create_app

    if tls_key and not tls_cert:
        raise InputError("`tls_key` needs `tls_cert`")
    host, port = listener.getsockname()[:2]
    guarded = Listener(listener)
    config = uvicorn.Config(
        guarded.watching(create_app(gate)),
        interface="asgi3",
        proxy_headers=False,
        loop="asyncio:SelectorEventLoop",  # the others accept connections without asking the listener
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
    server = uvicorn.Server(config)
    if stop is not None:

        def stop_when_told() -> None:
            stop.wait()
            server.should_exit = True

        threading.Thread(target=stop_when_told, daemon=True).start()
    with guarded:
        server.run([guarded])
