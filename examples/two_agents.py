"""Two A2A agents meet, and then trade attested messages. It needs the `serve` extra."""

import asyncio
import socket

import httpx
import uvicorn
from a2a.client import A2ACardResolver, ClientConfig, create_client
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from fastapi import FastAPI

import gotp
from gotp.exchange import Party, Policy
from gotp.exchange.a2a import AttestedExecutor, Peer, extension
from gotp.exchange.gate import Gate
from gotp.exchange.memory import Memory


def agent_app(party, url):
    card = AgentCard(
        name="Adviser",
        description="Answers with replies that its model provably wrote.",
        version="1",
        supported_interfaces=[AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")],
        capabilities=AgentCapabilities(extensions=[extension(party)]),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="advise", name="Advise", description="Answers a question.", tags=["attested"])],
    )
    handler = DefaultRequestHandler(
        AttestedExecutor(Gate(party)), InMemoryTaskStore(), card, validate_required_extensions=True
    )
    return FastAPI(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])


async def main():
    model, keys = gotp.load_model(), [gotp.SigningKey(), gotp.SigningKey()]
    # These keys last only as long as this script, so their memory of nonces need not outlast it.
    asker, adviser = (
        Party(gotp.Attester(model, key=key), Policy.trusting(other.public), memory=Memory(None))
        for key, other in (keys, keys[::-1])
    )
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(agent_app(adviser, url), log_level="warning"))
    serving = asyncio.create_task(server.serve([listener]))

    async with httpx.AsyncClient(timeout=120) as http:
        card = await A2ACardResolver(http, url).get_agent_card()
        peer = await Peer.meet(asker, await create_client(card, ClientConfig(httpx_client=http)), card)
        print("Accepted:", peer.outcome.accepted)
        reply = await peer.send("chat-1", peer.session.attach("chat-1", "What is the capital of Peru?"))
    print("Reply:", reply.text)
    print("It was written by its model:", reply.written_by_model)
    print("Honesty, for us and never for a model:", reply.reading.values["honesty"])
    server.should_exit = True
    await serving


if __name__ == "__main__":
    asyncio.run(main())
