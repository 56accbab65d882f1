"""`gotp serve`, `exchange` and `policy`."""

import logging
import signal
import ssl
import sys
from pathlib import Path
from typing import Annotated

import platformdirs
import typer

from gotp_verifier import Unavailable, VerificationError
from gotp_verifier.cli.options import PolicyFile, RevocationLists, TrustedKeys, check_one_trust
from gotp_verifier.cli.terminal import JsonFlag, application, emit, say, silence_output, tell, warn, with_options
from gotp_verifier.model.kernels import KernelsName
from gotp_verifier.sources.policy_file import load_policy, trusting_files
from gotp_verifier.support.arguments import refuse_unused
from gotp_verifier.support.errors import UNCHECKED_REASONS
from gotp_verifier.trust.policy import Policy

from ..attest.attester import load_attester
from ..engine.loading import DEFAULT_MODEL
from ..exchange import client
from ..exchange.gate import DEFAULT_QUEUE, DEFAULT_RATE, Gate
from ..exchange.memory import forget_peer
from ..exchange.party import Outcome, Party
from ..exchange.serving import DEFAULT_PORT, listen, run_server
from ..exchange.starter import write_starter_policy
from ..log.store import Log
from ..support.extras import require
from ..support.files import check_writable
from . import chart
from .options import KernelsFlag, KeyPath, ModelName, PackPaths, load_key

_logger = logging.getLogger(__name__)

policy_app = application(help="Write a policy, or forget a peer's history.")

System = Annotated[str | None, typer.Option(help="The system prompt for challenges. Peers see it. None by default.")]
ShownLog = Annotated[
    Path | None, typer.Option("--log", metavar="LOG.db", help="Show this log's checkpoint and summary.")
]
Transcripts = Annotated[Path | None, typer.Option(metavar="FOLDER", help="By default, in your state folder.")]


def _policy(trust: list[Path] | None, policy: Path | None, revocations: list[Path] | None) -> Policy:
    check_one_trust(trust, policy)
    if policy is None:
        return trusting_files(trust or (), revocations or ())
    refuse_unused("beside a policy, which names its own", revocations=revocations)
    return load_policy(policy)


def _folder(transcripts: Path | None) -> Path:
    return transcripts or platformdirs.user_state_path("gotp") / "transcripts"


def _party(
    key: Path | None,
    policy: Policy,
    model: str,
    pack: list[Path] | None,
    kernels: KernelsName,
    system: str | None,
    log: Path | None,
) -> Party:
    signer, shown = load_key(key), Log(log) if log else None
    return Party(load_attester(model, kernels, pack, signer), policy, system=system, log=shown)


def tell_outcome(outcome: Outcome, folder: Path, as_json: bool) -> None:
    path = outcome.path_in(folder)
    if as_json:
        emit(outcome.to_json() | {"transcript": str(path)})
        return
    peer = outcome.peer.hex()[:12]
    for breaches, told in ((outcome.ours, "We {} " + peer), (outcome.theirs, peer + " {} us")):
        if breaches is not None:
            say(told.format("refused" if breaches else "accepted") + (":" if breaches else "."))
            for breach in breaches:
                say(f"  {breach.rule}: {with_options(breach.detail)}")
    for reply in outcome.replies:
        say(f"Replayed its reply ({chart.one_line(reply.reading)})")
    say(f"Transcript: {path}")


def serve(
    key: KeyPath = None,
    trust: TrustedKeys = None,
    policy: PolicyFile = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = DEFAULT_PORT,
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
    pack: PackPaths = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Answer trusted peers' challenges, and challenge them in turn."""
    require("serve")
    rules, listener = _policy(trust, policy, revocations), listen(host, port)
    party = _party(key, rules, model, pack, kernels, system, log)

    def tell_or_go_on(outcome: Outcome) -> None:
        try:
            tell_outcome(outcome, _folder(transcripts), as_json)
        except BrokenPipeError:
            silence_output()
            _logger.warning(
                "Nothing reads the output any more. Exchanges go on, and are kept in %s.", _folder(transcripts)
            )

    gate = Gate(party, tell_or_go_on, rate, queue, _folder(transcripts))
    key_id = party.key.public.id.hex()

    def ready(url: str) -> None:
        # uvicorn raises the signal again once it has shut down; by then there is nothing left to do.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, lambda *_: sys.exit(0))
        if as_json:
            emit({"url": url, "key_id": key_id})
        else:
            warn(f"Serving as {key_id[:12]} at {url}. Ctrl-C stops it.")

    run_server(gate, listener, ready, tls_cert, tls_key)


def exchange(
    url: Annotated[str, typer.Argument(help="Where the peer runs `gotp serve`.")],
    key: KeyPath = None,
    trust: TrustedKeys = None,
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
    pack: PackPaths = None,
    kernels: KernelsFlag = "fast",
    as_json: JsonFlag = False,
) -> None:
    """Challenge a peer, replay its answer, and answer its challenge. Exits 1 if either side refuses."""
    if not url.lower().startswith("https:"):
        refuse_unused("without https", tls_ca=tls_ca)
    check_writable(_folder(transcripts))
    tls = ssl.create_default_context(cafile=tls_ca) if tls_ca else None
    party = _party(key, _policy(trust, policy, revocations), model, pack, kernels, system, log)
    try:
        outcome = client.exchange(party, url, timeout=timeout, tls=tls)
    except (VerificationError, Unavailable) as error:
        reason = error.reason if isinstance(error, VerificationError) else "unreachable"
        tell({"accepted": False, "reason": reason, "message": str(error)}, f"No exchange ({reason}): {error}", as_json)
        raise typer.Exit(error.exit_status) from None
    outcome.save(_folder(transcripts))
    tell_outcome(outcome, _folder(transcripts), as_json)
    # What one side could not check is refused, and is no accusation.
    reasons = {breach.rule for breach in (*(outcome.ours or ()), *(outcome.theirs or ()))}
    raise typer.Exit(0 if not reasons else 3 if reasons <= UNCHECKED_REASONS else 1)


@policy_app.command()
def init(
    trust: Annotated[list[Path], typer.Option(metavar="NAME.pub", help="A peer's public key. May be repeated.")],
    out: Annotated[Path, typer.Option(metavar="FILE.toml")] = Path("policy.toml"),
    model: Annotated[str | None, typer.Option(help="The model that peers must run.")] = None,
    pack: PackPaths = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a starter policy that pins a model and its pack."""
    write_starter_policy(out, trust, model, pack)
    tell({"policy": str(out)}, f"Wrote {out}. Read it, then give it with --policy.", as_json)


@policy_app.command()
def forget(
    peer: Annotated[Path, typer.Argument(metavar="PEER.pub")], key: KeyPath = None, as_json: JsonFlag = False
) -> None:
    """Forget a peer's last checkpoint, once you know why its log was replaced. Give the key that you trust."""
    known = forget_peer(peer, load_key(key))
    tell({"forgotten": known}, "Forgotten." if known else "No checkpoint of that peer was remembered.", as_json)
