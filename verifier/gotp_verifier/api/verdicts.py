"""Verdicts as JSON objects (spec/schemas/verdict.schema.json), each with a sentence for people."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from ..audit.findings import Findings
from ..audit.reports import describe_report
from ..audit.transcript import Judged
from ..reading.parts import never_seen
from ..sources.packs import made_with_another_template
from ..support.errors import VerificationError
from ..support.text import code_points
from ..trust.claims import Receipted, Reproduced
from ..trust.keyring import Signed
from ..wire import cbor
from ..wire.statements import AuditReport

Json = dict[str, Any]
_LAST_DATE = 2**37


def failure(error: VerificationError) -> Json:
    return {"verdict": error.verdict, "reason": error.reason, "message": str(error)}


def _accepted(verdict: str, signed: Signed[Any], message: str) -> Json:
    signer, time = signed.signer.id.hex(), signed.context.time
    return {"verdict": verdict, "reason": None, "message": message, "signer": signer, "claimed_time": time}


def of_signature(signed: Signed[Any]) -> Json:
    message = f"the key {signed.signer.id.hex()[:12]} signed this; nothing was replayed, so it is only that key's word"
    return _accepted("signature-only", signed, message) | {"kernels": None}


def of_statement(signed: Signed[Any]) -> Json:
    found, statement = of_signature(signed), signed.payload
    if isinstance(statement, AuditReport):
        said = describe_report(statement)
    else:
        expiry = datetime.fromtimestamp(min(statement.expires, _LAST_DATE), UTC)
        said = f"it revokes {len(statement.keys)} of the keys, in a list that is good until {expiry:%Y-%m-%d}"
    return found | {"message": f"{found['message']}: {said}", "statement": cbor.to_json(statement)}


def of_receipt(result: Receipted) -> Json:
    signed, turns = result.signed, result.turns
    shown = sum(turn["text"] is not None for turn in turns)
    unproved = (
        "the readings are" if signed.payload.reply is None else "the readings, and which model wrote the reply, are"
    )
    message = (
        f"the key {signed.signer.id.hex()[:12]} signed this conversation, and cannot deny the messages that you hold"
        f" ({shown} of {len(turns)}). Nothing was replayed, so {unproved} only that key's word"
    )
    counts = {"messages": len(turns), "opened": shown}
    return _accepted("signature-only", signed, message) | {"kernels": None, "receipt": counts}


def of_attestation(result: Reproduced) -> Json:
    signed, disclosure, generated = result.signed, result.disclosure, result.signed.payload.reply is not None
    did = "wrote this reply and gives these readings" if generated else "gives these readings"
    message = (
        f"{signed.payload.model_name} {did}, at every layer, bit for bit ({result.kernels} kernels);"
        f" signed by {signed.signer.id.hex()[:12]}"
    )
    template = signed.payload.template
    found: Json = {"generated": generated, "version": signed.payload.version, "template": template and template.hex()}
    if signed.payload.version == 1:
        message += ". It is of version 1, so the pack's markers laid it out, and no chat template"
    elif made_with_another_template(result.reading.packs, template):
        message += ". It was laid out with another chat template than its pack was made with"
    if missed := never_seen(disclosure.unseen, disclosure.unshown):
        message += f". The model never saw: {missed}"
    notes = {"unseen": code_points(disclosure.unseen), "unshown": list(disclosure.unshown)}
    found |= {name: listed for name, listed in notes.items() if listed}
    return _accepted("reproduced", signed, message) | found | {"reading": result.reading.to_json()}


def with_matching_reply(found: Json) -> Json:
    return found | {"message": f"{found['message']}. The reply is the one that you gave", "reply_matches": True}


def of_transcript(rounds: list[Judged], kernels: str) -> Json:
    said = [
        {
            "judge": verdict.signer.id.hex(),
            "judged": verdict.context.audience,
            "accepted": not verdict.payload.breaches,
            "readings": [reply.reading.to_json() for reply in replies],
        }
        for replies, verdict in rounds
    ]
    told = (
        f"{one['judge']!s:.12} {'accepted' if one['accepted'] else 'refused'} {one['judged']!s:.12}" for one in said
    )
    message = f"every reply replays bit for bit ({kernels} kernels); {', '.join(told)}"
    return _accepted("reproduced", rounds[0].verdict, message) | {"rounds": said}


def of_findings(findings: Findings, kernels: str) -> Json:
    error, head = findings.error(), findings.head
    message = f"{head.origin} at {head.size:,} entries ({kernels} kernels): {findings.account()}"
    if findings.extends:
        message += f" It continues your checkpoints at {', '.join(map(str, findings.extends))} entries."
    if findings.rotations:
        message += f" Key rotations followed: {findings.rotations}."
    return {
        **(failure(error) if error else {"verdict": "reproduced", "reason": None, "message": message}),
        "signer": findings.operator.hex(),
        "kernels": kernels,
        "log": {"origin": head.origin, "size": head.size, "root": head.root.hex(), "extends": findings.extends},
        "drawn": findings.drawn,
        "reproduced": findings.reproduced,
        "bound": findings.bound,
        "whole": findings.whole,
        "drift_tested": findings.drift_tested,
        "drift": findings.drift_sentence(),
        "alarms": len(findings.alarms),
        "moved": [
            asdict(moved) | {"pack": baseline.pack.hex(), "side": baseline.side}
            for moved, (baseline, _) in zip(findings.moved, findings.alarms)
        ],
        "failures": [{"index": index, **failure(fault)} for index, fault in findings.failures],
    }
