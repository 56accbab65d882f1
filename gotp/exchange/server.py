"""The exchange as a FastAPI app, to run alone or to mount in another."""

import asyncio
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from gotp_verifier import Rejected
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
    async def health() -> Response:
        if failing := await asyncio.to_thread(gate.failing):
            return JSONResponse({"status": "failing", "failing": failing, "waiting": gate.waiting}, 503)
        return JSONResponse({"status": "ok", "waiting": gate.waiting})

    @app.get(HELLO_PATH)
    async def hello() -> Response:
        return Response(gate.party.hello(), media_type=MEDIA_TYPE)

    @app.post(EXCHANGE_PATH)
    async def exchange(request: Request) -> Response:
        try:
            return Response(await gate.respond(await _body(request)), media_type=MEDIA_TYPE)
        except HTTPException:
            raise
        except Exception as error:  # a key service or a callback may raise anything
            headers = {"retry-after": str(error.retry_after)} if isinstance(error, Busy) else None
            return _problem_response(problem(error), headers)

    @app.exception_handler(HTTPException)
    async def misdirected(_: Request, error: HTTPException) -> Response:
        return _problem_response({"status": error.status_code, "detail": error.detail}, error.headers)

    return app
