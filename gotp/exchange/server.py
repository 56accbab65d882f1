"""The exchange as a FastAPI app, to run alone or to mount in another."""

import asyncio
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gotp_verifier import GotpError, Rejected
from gotp_verifier.support import limits

from .client import EXCHANGE_PATH, HELLO_PATH, MEDIA_TYPE
from .gate import Busy, Gate, problem

HEALTH_PATH = "/health"
_BODY_SECONDS = 10


def _problem_response(members: dict[str, Any], headers: Any = None) -> Response:
    body = {"type": "about:blank", "title": HTTPStatus(members["status"]).phrase, **members}
    return JSONResponse(body, members["status"], headers, "application/problem+json")


async def _body(request: Request) -> bytes:
    data = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                data += chunk
                if len(data) > limits.MAX_PACKET_BYTES:
                    raise Rejected("too-large", f"a packet may have at most {limits.MAX_PACKET_BYTES:,} bytes")
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"a packet must arrive whole within {_BODY_SECONDS} s") from None
    return bytes(data)


def create_app(gate: Gate) -> FastAPI:
    """Serve the exchange from an ASGI app. It needs the `serve` extra.

    Args:
        gate: Our side, with its limits.

    Returns:
        A FastAPI app, to run alone or to mount in another.
    """
    app = FastAPI(openapi_url=None, redirect_slashes=False)

    @app.get(HEALTH_PATH)
    async def health() -> dict[str, Any]:
        return {"status": "ok", "waiting": gate.waiting}

    @app.get(HELLO_PATH)
    async def hello() -> Response:
        return Response(gate.party.hello(), media_type=MEDIA_TYPE)

    @app.post(EXCHANGE_PATH)
    async def exchange(request: Request) -> Response:
        return Response(await gate.respond(await _body(request)), media_type=MEDIA_TYPE)

    @app.exception_handler(GotpError)
    async def refused(_: Request, error: GotpError) -> Response:
        return _problem_response(
            problem(error), {"retry-after": str(error.retry_after)} if isinstance(error, Busy) else None
        )

    @app.exception_handler(HTTPException)
    async def misdirected(_: Request, error: HTTPException) -> Response:
        return _problem_response({"status": error.status_code, "detail": error.detail}, error.headers)

    return app
