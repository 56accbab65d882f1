"""`gotp serve`, `exchange` and `policy`."""

import os
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from gotp_verifier import InputError, PublicKey, Unavailable, VerificationError
from gotp_verifier.cli import PolicyFile, RevocationLists, Trust, load_trust
from gotp_verifier.terminal import JsonFlag, application, emit, say, warn
from gotp_verifier.trust.policy import Policy

from ..attest.attester import Attester
from ..attest.keys import SigningKey, now
from ..exchange import client
from ..exchange.gate import DEFAULT_QUEUE, DEFAULT_RATE, Gate
from ..exchange.memory import Memory, default_path
from ..exchange.party import Outcome, Party
from ..exchange.starter import starter_policy
from ..extras import require
from ..files import PUBLIC, write_new
from ..kernels import DEFAULT_MODEL, KernelsName, load_model
from ..log.view import LogView
from . import chart
from .options import KernelsFlag, KeyPath, ModelName, PackPath
from .pack import find_pack

policy_app = application(help="Write a policy, or forget a peer's history.")

System = Annotated[str | None, typer.Option(help="The system prompt for challenges. Peers see it. None by default.")]
ShownLog = Annotated[
    Path | None, typer.Option("--log", metavar="LOG.db", help="Show this log's checkpoint and summary.")
]
Transcripts = Annotated[Path | None, typer.Option(metavar="FOLDER", help="By default, in your state folder.")]
_SHUTDOWN_SECONDS = 30


def _policy(trust: list[Path] | None, policy: Path | None, revocations: list[Path] | None) -> Policy:
    keyring, loaded = load_trust(trust, policy, None, revocations, now())
    return loaded or replace(Policy.trusting(*map(PublicKey.load, trust or ())), keyring=keyring)


def _party(
    key: Path | None,
    policy: Policy,
    model: str,
    pack: Path | None,
    kernels: KernelsName,
    system: str | None,
    log: Path | None,
) -> Party:
    signer, shown = SigningKey.load(key), LogView(log) if log else None
    return Party(Attester(load_model(model, kernels), pack, signer), policy, system=system, log=shown)


def tell_outcome(outcome: Outcome, folder: Path | None, as_json: bool) -> None:
    path = outcome.save(folder or platformdirs.user_state_path("gotp") / "transcripts")
    if as_json:
        emit(outcome.to_json() | {"transcript": str(path)})
        return
    peer = outcome.peer.hex()[:12]
    for breaches, told in ((outcome.ours, "We {} " + peer), (outcome.theirs, peer + " {} us")):
        if breaches is not None:
            say(told.format("refused" if breaches else "accepted") + (":" if breaches else "."))
            for breach in breaches:
                say(f"  {breach.rule}: {breach.detail}")
    for reply in outcome.replies:
        say(f"Replayed its reply ({chart.one_line(reply.reading)})")
    say(f"Transcript: {path}")


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"cannot listen on {host} port {port} ({error.strerror}); choose another with --port"
        ) from None


def run_server(
    gate: Gate, listener: socket.socket, ready: Callable[[str], None], cert: Path | None = None, key: Path | None = None
) -> None:
    import uvicorn

    from ..exchange.server import create_app

    host, port = listener.getsockname()[:2]
    url = f"http{'s' * bool(cert)}://{f'[{host}]' if ':' in host else host}:{port}"
    config = uvicorn.Config(
        create_app(gate),
        log_level="warning",
        ssl_certfile=cert,
        ssl_keyfile=key,
        server_header=False,
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
    )
    config.load()
    ready(url)
    # uvicorn raises the signal again once it has shut down; by then there is nothing left to do.
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: sys.exit(0))
    uvicorn.Server(config).run([listener])


def serve(
    key: KeyPath = None,
    trust: Trust = None,
    policy: PolicyFile = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
    host: Annotated[str, typer.Option(help="Off loopback, give --tls-cert too.")] = "127.0.0.1",
    tls_cert: Annotated[Path | None, typer.Option(metavar="FILE.pem", exists=True)] = None,
    tls_key: Annotated[Path | None, typer.Option(metavar="FILE.pem", exists=True)] = None,
    rate: Annotated[int, typer.Option(min=1, help="Exchanges a minute for each peer.")] = DEFAULT_RATE,
    queue: Annotated[int, typer.Option(min=1, help="Requests that may wait for the model.")] = DEFAULT_QUEUE,
    system: System = None,
    log: ShownLog = None,
    transcripts: Transcripts = None,
    revocations: RevocationLists = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPath = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Answer trusted peers' challenges, and challenge them in turn."""
    require("serve")
    if tls_key and not tls_cert:
        raise InputError("--tls-key needs --tls-cert")
    rules, listener = _policy(trust, policy, revocations), listen(host, port)
    party = _party(key, rules, model, pack, kernels, system, log)
    party.agent.attester.generate("Hello", 1)  # so that the first peer does not wait for the weights to load
    gate = Gate(party, lambda outcome: tell_outcome(outcome, transcripts, as_json), rate, queue)
    key_id = party.key.public.id.hex()

    def ready(url: str) -> None:
        emit({"url": url, "key_id": key_id}) if as_json else warn(
            f"Serving as {key_id[:12]} at {url}. Ctrl-C stops it."
        )

    run_server(gate, listener, ready, tls_cert, tls_key)


def exchange(
    url: Annotated[str, typer.Argument(help="Where the peer runs `gotp serve`.")],
    key: KeyPath = None,
    trust: Trust = None,
    policy: PolicyFile = None,
    timeout: Annotated[float, typer.Option(min=0.001, help="Seconds for each request.")] = client.DEFAULT_TIMEOUT,
    tls_ca: Annotated[
        Path | None, typer.Option(metavar="FILE.pem", exists=True, help="Trust only this authority.")
    ] = None,
    system: System = None,
    log: ShownLog = None,
    transcripts: Transcripts = None,
    revocations: RevocationLists = None,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPath = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Challenge a peer, replay its answer, and answer its challenge. Exits 1 if either side refuses."""
    tls = ssl.create_default_context(cafile=tls_ca) if tls_ca else None
    party = _party(key, _policy(trust, policy, revocations), model, pack, kernels, system, log)
    try:
        outcome = client.exchange(party, url, timeout=timeout, tls=tls)
    except (VerificationError, Unavailable) as error:
        reason = error.reason if isinstance(error, VerificationError) else "unreachable"
        emit({"accepted": False, "reason": reason, "message": str(error)}) if as_json else say(
            f"No exchange ({reason}): {error}"
        )
        raise typer.Exit(error.exit_status) from None
    tell_outcome(outcome, transcripts, as_json)
    raise typer.Exit(0 if outcome.accepted else 1)


@policy_app.command()
def init(
    trust: Annotated[list[Path], typer.Option(metavar="NAME.pub", help="A peer's public key. May be repeated.")],
    out: Annotated[Path, typer.Option(metavar="FILE.toml")] = Path("policy.toml"),
    model: Annotated[str | None, typer.Option(help="The model that peers must run.")] = None,
    pack: PackPath = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a starter policy that pins a model and its pack."""
    keys = {PublicKey.load(path): os.path.relpath(path, out.parent) for path in trust}
    text = starter_policy(
        list(keys.values()), find_pack(pack, model), os.path.relpath(pack, out.parent) if pack else None
    )
    write_new(out, text.encode(), PUBLIC)
    emit({"policy": str(out)}) if as_json else say(f"Wrote {out}. Read it, then give it with --policy.")


@policy_app.command()
def forget(
    peer: Annotated[Path, typer.Argument(metavar="PEER.pub")], key: KeyPath = None, as_json: JsonFlag = False
) -> None:
    """Forget a peer's last checkpoint, once you know why its log was replaced. Give the key that you trust."""
    known = Memory(default_path(SigningKey.load(key))).drop("checkpoint", PublicKey.load(peer).id)
    emit({"forgotten": known}) if as_json else say(
        "Forgotten." if known else "No checkpoint of that peer was remembered."
    )
