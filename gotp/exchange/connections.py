"""Keeping connections that say nothing from using up the process's files."""

import socket
from contextlib import suppress
from typing import Any

_MOST = 1024
# Connections that were told to close keep their files until the event loop's next turn.
_CLOSING = 16


def connection_limit() -> int:
    try:
        import resource
    except ImportError:  # Windows has no such limit
        return _MOST
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST if files == resource.RLIM_INFINITY else min(_MOST, files // 2)


class Listener(socket.socket):
    """Past its limit, each new connection ends the oldest that is not waiting for an answer.

    It works below HTTP, so that it also sees those that never finish a TLS handshake.
    """

    def __init__(self, bound: socket.socket) -> None:
        super().__init__(fileno=bound.detach())
        self._limit = connection_limit()
        self._open: dict[tuple[str, int], socket.socket] = {}
        self._ended: list[socket.socket] = []
        self._answering: set[tuple[str, int]] = set()

    def accept(self) -> tuple[socket.socket, Any]:
        self._ended = [connection for connection in self._ended if connection.fileno() >= 0]
        if len(self._open) >= self._limit:
            self._open = {peer: connection for peer, connection in self._open.items() if connection.fileno() >= 0}
        idle = next((peer for peer in self._open if peer not in self._answering), None)
        if len(self._ended) >= _CLOSING or (idle is None and len(self._open) >= self._limit):
            raise BlockingIOError
        connection, address = super().accept()
        if idle and len(self._open) >= self._limit:
            self._ended.append(oldest := self._open.pop(idle))
            with suppress(OSError):
                oldest.shutdown(socket.SHUT_RDWR)
        self._open.pop(address[:2], None)
        self._open[address[:2]] = connection
        return connection, address

    def watching(self, app: Any) -> Any:
        """Wraps an ASGI app, to learn which connections have sent a whole request."""

        async def watched(scope: Any, receive: Any, send: Any) -> None:
            peer = tuple(scope.get("client") or ())

            async def noting() -> Any:
                message = await receive()
                if message["type"] == "http.request" and not message.get("more_body"):
                    self._answering.add(peer)
                return message

            try:
                await app(scope, noting, send)
            finally:
                self._answering.discard(peer)

        return watched
