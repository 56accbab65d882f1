"""The exchange and attested messages as an A2A extension (spec/exchange.md). All of it travels as metadata."""

import asyncio
import base64
import uuid
from collections.abc import Callable
from typing import Any, Self

from a2a.client import Client, ClientCallContext
from a2a.client.service_parameters import ServiceParametersFactory, with_a2a_extensions
from a2a.server.agent_execution import AgentExecutor, RequestContext
from a2a.server.events import EventQueue
from a2a.types import AgentCard, AgentExtension, Part, Role, SendMessageRequest
from a2a.types import Message as A2aMessage
from a2a.utils.errors import ExtensionSupportRequiredError, TaskNotCancelableError
from google.protobuf.json_format import MessageToDict

from gotp_verifier import GotpError, Rejected
from gotp_verifier.support import limits

from .client import drive, peer_error
from .gate import Gate, problem
from .party import Outcome, Party
from .session import Message, Received, Session

URI = "urn:gotp:a2a:exchange:1"

# Given the session, the conversation's id and the peer's checked message, it writes the reply.
Responder = Callable[[Session, str, Received], Message]


def extension(party: Party) -> AgentExtension:
    """For the agent card's `capabilities.extensions`."""
    params = {"hello": base64.b64encode(party.hello()).decode()}
    return AgentExtension(uri=URI, description="GoTP exchange and attested messages", required=True, params=params)


def _message(role: Any, conversation: str, text: str = "", **fields: Any) -> A2aMessage:
    carried = {
        name: base64.b64encode(value).decode() if isinstance(value, bytes) else value for name, value in fields.items()
    }
    return A2aMessage(
        message_id=str(uuid.uuid4()),
        role=role,
        context_id=conversation,
        parts=[Part(text=text)],
        extensions=[URI],
        metadata={URI: carried},
    )


def _fields(message: A2aMessage) -> dict[str, Any]:
    fields = MessageToDict(message.metadata).get(URI)
    return fields if isinstance(fields, dict) else {}


def _bytes(fields: dict[str, Any], name: str) -> bytes:
    try:
        return base64.b64decode(fields[name][: 2 * limits.MAX_PACKET_BYTES], validate=True)
    except (KeyError, TypeError, ValueError):
        raise Rejected("malformed", f"the GoTP metadata has no {name} in base64") from None


def _attested(message: A2aMessage) -> Message:
    # Any other part would reach the application without being covered by the attestation.
    if len(message.parts) != 1 or message.parts[0].WhichOneof("content") != "text":
        raise Rejected("wrong-message", "an attested message has exactly one part, and it is text")
    return Message(message.parts[0].text, _bytes(_fields(message), "attachment"))


def reply_with_model(session: Session, conversation: str, received: Received) -> Message:
    return session.write(conversation, received.text)


class AttestedExecutor(AgentExecutor):
    """Answers exchanges, and hands `respond` only messages that have passed every check."""

    def __init__(self, gate: Gate, respond: Responder = reply_with_model) -> None:
        self._gate, self._respond = gate, respond

    async def execute(self, context: RequestContext, event_queue: EventQueue) -> None:
        if URI not in context.requested_extensions:
            raise ExtensionSupportRequiredError(f"this agent needs the extension {URI}")
        conversation = context.context_id or ""
        try:
            reply = await self._reply(context.message or A2aMessage(), conversation)
        except GotpError as error:
            reply = _message(Role.ROLE_AGENT, conversation, problem=problem(error))
        await event_queue.enqueue_event(reply)

    async def _reply(self, message: A2aMessage, conversation: str) -> A2aMessage:
        gate, fields = self._gate, _fields(message)
        if "packet" in fields:
            return _message(Role.ROLE_AGENT, conversation, packet=await gate.respond(_bytes(fields, "packet")))
        session = await asyncio.to_thread(gate.party.session, _bytes(fields, "exchange"))
        finish = await asyncio.to_thread(session.admit, conversation, _attested(message))
        gate.charge(session.peer)
        reply = await gate.run(lambda: self._respond(session, conversation, finish()))
        return _message(Role.ROLE_AGENT, conversation, reply.text, attachment=reply.attachment)

    async def cancel(self, context: RequestContext, event_queue: EventQueue) -> None:
        raise TaskNotCancelableError


class Peer:
    """Another agent, reached through an a2a-sdk client."""

    def __init__(self, party: Party, client: Client, outcome: Outcome) -> None:
        self._party, self._client, self.outcome = party, client, outcome

    @classmethod
    async def meet(cls, party: Party, client: Client, card: AgentCard) -> Self:
        """Run the exchange. Look at `outcome.accepted` before going on."""
        offered = [MessageToDict(declared.params) for declared in card.capabilities.extensions if declared.uri == URI]
        conversation = str(uuid.uuid4())

        async def send(packet: bytes) -> bytes:
            return _bytes(_fields(await _call(client, _message(Role.ROLE_USER, conversation, packet=packet))), "packet")

        return cls(party, client, await drive(party, _bytes(offered[0] if offered else {}, "hello"), send))

    @property
    def session(self) -> Session:
        return self._party.session(self.outcome.id)

    async def send(self, conversation: str, message: Message) -> Received:
        """Send a message from `session.write` or `session.attach`, and return the peer's checked reply."""
        fields = {"exchange": self.outcome.id, "attachment": message.attachment}
        reply = await _call(self._client, _message(Role.ROLE_USER, conversation, message.text, **fields))
        return await asyncio.to_thread(self.session.receive, conversation, _attested(reply))


async def _call(client: Client, message: A2aMessage) -> A2aMessage:
    context = ClientCallContext(service_parameters=ServiceParametersFactory.create([with_a2a_extensions([URI])]))
    replies = [
        event.message async for event in client.send_message(SendMessageRequest(message=message), context=context)
    ]
    reply = replies[-1] if replies else A2aMessage()
    if isinstance(told := _fields(reply).get("problem"), dict):
        raise peer_error(int(told["status"]) if told.get("status") in range(400, 600) else 500, told)
    return reply
