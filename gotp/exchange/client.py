"""Opening an exchange over HTTP, with bounds on time and size and no redirects."""

import asyncio
import json
import ssl
from collections.abc import Awaitable, Callable, Generator

from gotp_verifier import InputError, Rejected, Unavailable
from gotp_verifier.support import limits
from gotp_verifier.support.arguments import refuse_unused

from .party import Outcome, Party

HELLO_PATH, EXCHANGE_PATH = "/.well-known/gotp", "/gotp/v1/exchange"
MEDIA_TYPE = "application/cbor"
DEFAULT_TIMEOUT = 120.0


def _advance(steps: Generator[bytes, bytes, Outcome], packet: bytes | None) -> bytes | Outcome:
    try:
        return next(steps) if packet is None else steps.send(packet)
    except StopIteration as finished:
        outcome: Outcome = finished.value
        return outcome


async def drive(party: Party, hello: bytes, send: Callable[[bytes], Awaitable[bytes]]) -> Outcome:
    """Run an exchange over any transport. Model work stays off the event loop."""
    steps, received = party.initiate(hello), None
    while isinstance(step := await asyncio.to_thread(_advance, steps, received), bytes):
        received = await send(step)
    return step


def peer_error(status: int, problem: object) -> Rejected | Unavailable:
    """What the peer says is unsigned, so it is reported as its word and no more."""
    said = problem if isinstance(problem, dict) else {}
    told = f"{status} {said.get('reason', '')!s:.40}: {said.get('detail', 'no detail given')!s:.600}"
    if "reason" in said and status in (400, 403, 409, 413):
        return Rejected("peer-refused", f"the peer would not go on, and says {told}")
    advice = "try again later" if status in (429, 503) else "check the URL; redirects are never followed"
    return Unavailable(f"the peer answered {told}; {advice}")


async def exchange_async(
    party: Party, url: str, *, timeout: float = DEFAULT_TIMEOUT, tls: ssl.SSLContext | None = None
) -> Outcome:
    """As `exchange`, inside an event loop.

    Args:
        party: Our side.
        url: Where the peer serves.
        timeout: Seconds for each request, from its first byte to its last.
        tls: Which certificates to trust. By default, the system's.

    Returns:
        The outcome. Look at `accepted`: a refusal by verdict is returned, and not raised.

    Raises:
        Rejected: The peer is not trusted, sent something false, or would not go on.
        Unavailable: It cannot be reached, or is busy.
    """
    import httpx

    if not url.lower().startswith(("http://", "https://")):
        raise InputError(f"{url} is not a peer's URL; it should look like http://127.0.0.1:8642")
    if not url.lower().startswith("https"):
        refuse_unused("without https", tls=tls)
    # Loading the system's certificates takes longer than the rest of the protocol, and plain HTTP needs none.
    verify = tls or url.lower().startswith("https") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    headers = {"accept-encoding": "identity", "content-type": MEDIA_TYPE}

    async def request(path: str, body: bytes | None = None) -> bytes:
        data = bytearray()
        try:
            async with (
                asyncio.timeout(timeout),
                client.stream("POST" if body else "GET", url.rstrip("/") + path, content=body) as response,
            ):
                async for chunk in response.aiter_raw():
                    data += chunk
                    if len(data) > limits.MAX_PACKET_BYTES:
                        raise Rejected("too-large", f"the peer sent more than {limits.MAX_PACKET_BYTES:,} bytes")
        except TimeoutError:
            raise Unavailable(f"{url} did not finish answering in {timeout:g} s; try a longer `timeout`") from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise Unavailable(f"cannot reach {url} ({error}); check the URL and that `gotp serve` is running") from None
        if response.status_code == 200:
            if response.headers.get("content-type", "").startswith(("text/", "application/json")):
                raise Unavailable(f"{url} answers with a page, and is no GoTP peer; check the URL")
            return bytes(data)
        try:
            problem = json.loads(data)
        except (ValueError, RecursionError):
            problem = None
        raise peer_error(response.status_code, problem)

    async with httpx.AsyncClient(verify=verify, headers=headers, timeout=None, follow_redirects=False) as client:
        return await drive(party, await request(HELLO_PATH), lambda packet: request(EXCHANGE_PATH, packet))


def exchange(party: Party, url: str, *, timeout: float = DEFAULT_TIMEOUT, tls: ssl.SSLContext | None = None) -> Outcome:
    """Challenge a peer over HTTP, replay its answer, and answer its challenge.

    Args:
        party: Our side.
        url: Where the peer serves.
        timeout: Seconds for each request, from its first byte to its last.
        tls: Which certificates to trust. By default, the system's.

    Returns:
        The outcome. Look at `accepted`: a refusal by verdict is returned, and not raised.

    Raises:
        Rejected: The peer is not trusted, sent something false, or would not go on.
        Unavailable: It cannot be reached, or is busy.
    """
    from anyio.from_thread import start_blocking_portal

    # The loop has a thread of its own, so this works inside a notebook's loop too.
    with start_blocking_portal() as portal:
        return portal.call(lambda: exchange_async(party, url, timeout=timeout, tls=tls))
