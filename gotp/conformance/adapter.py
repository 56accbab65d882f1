"""Our own verifier behind the conformance contract. It only translates: every decision is the core's."""

import hashlib
import itertools
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from gotp_verifier import InputError, Pack, PublicKey, VerificationError, Verifier
from gotp_verifier.audit import bundle, drift, merkle, transcript
from gotp_verifier.model.graph import Model
from gotp_verifier.model.model_files import ModelFiles
from gotp_verifier.model.reference import ReferenceKernels
from gotp_verifier.sources.library import Library
from gotp_verifier.sources.policy_file import load_policy
from gotp_verifier.sources.replayer import LocalReplayer
from gotp_verifier.support import limits
from gotp_verifier.trust.keyring import Keyring, Trusted
from gotp_verifier.trust.policy import Policy, Refused
from gotp_verifier.wire import cbor
from gotp_verifier.wire.attestation import MessagePlace
from gotp_verifier.wire.disclosure import decode_opening
from gotp_verifier.wire.exchange import Opened
from gotp_verifier.wire.note import read_note
from gotp_verifier.wire.statements import TreeHead

from .primitives import PRIMITIVES, Given

_VALID, _REPRODUCED = {"verdict": "valid"}, {"verdict": "reproduced", "reason": None}


def _bytes(value: Any) -> bytes:
    return bytes.fromhex(value) if isinstance(value, str) else Path(value["path"]).read_bytes()


def _optional(given: Given, name: str) -> bytes | None:
    return _bytes(given[name]) if name in given else None


@lru_cache(maxsize=4)
def _model(folder: str) -> Model:
    return Model(ModelFiles(Path(folder)), ReferenceKernels())


def _policy(given: Given) -> Policy | None:
    return load_policy(given["policy"]["path"], given["now"]) if "policy" in given else None


def _keyring(given: Given) -> Keyring:
    if policy := _policy(given):
        return policy.keyring
    keys = [Trusted(PublicKey(_bytes(key)), *given.get("valid", ())) for key in given["trust"]]
    keyring = Keyring(keys, map(_bytes, given.get("revocations", ())), given.get("now", 0))
    keyring.follow((_bytes(rotation), False) for rotation in given.get("rotations", ()))
    return keyring


def _verifier(given: Given) -> Verifier:
    # The lists are loaded while they are fresh, as by a verifier that has been running.
    trust = _policy(given) or _keyring(given | {"now": 0})
    return Verifier(trust, *_model_and_packs(given), clock=lambda: given.get("now", 0))


def _model_and_packs(given: Given) -> tuple[Model | None, list[Pack]]:
    model = _model(given["model"]["path"]) if "model" in given else None
    return model, [Pack(_bytes(pack)) for pack in given.get("packs", ())]


def _signature(given: Given) -> Given:
    signed = _verifier(given).verify_signature(_bytes(given["attestation"]))
    return {"verdict": "signature-only", "signer": signed.signer.id.hex(), "time": signed.context.time}


def _forward(given: Given) -> Given:
    model = _model(given["model"]["path"])
    stream = model.residuals(given["tokens"])
    *layers, logits = (
        hashlib.sha256(array.astype("<f4").tobytes()).hexdigest() for array in (*stream, model.logits(stream[-1, -1:]))
    )
    return {"model": model.digest.hex(), "layers": layers, "logits": logits}


def _verify(given: Given) -> Given:
    # As in a verifier that has been running for long, the keys were loaded before `now`.
    verifier = _verifier(given)
    result = verifier.verify(_bytes(given["attestation"]), _optional(given, "disclosure"), reply=given.get("reply"))
    return _REPRODUCED | {"values": [value for reading in result.reading.by_pack for value in reading.fixed]}


def _receipt(given: Given) -> Given:
    result = _verifier(given).verify_receipt(
        _bytes(given["attestation"]), _optional(given, "disclosure"), reply=given.get("reply")
    )
    return {"verdict": result.verdict, "texts": [turn["text"] for turn in result.turns]}


def _inclusion(given: Given) -> Given:
    leaf, proof = merkle.leaf_hash(_bytes(given["digest"])), list(map(_bytes, given["proof"]))
    return {"holds": merkle.includes(given["size"], _bytes(given["root"]), given["index"], leaf, proof)}


def _consistency(given: Given) -> Given:
    roots, proof = (_bytes(given["old_root"]), _bytes(given["root"])), list(map(_bytes, given["proof"]))
    return {"holds": merkle.extends(given["old_size"], roots[0], given["size"], roots[1], proof)}


def _checkpoint(given: Given) -> Given:
    _keyring(given).open_note(note := read_note(_bytes(given["checkpoint"])))
    return _VALID | {"head": cbor.to_json(note.head)}


def _draws(given: Given) -> Given:
    order = bundle.draws(TreeHead("", given["size"], _bytes(given["root"])), given["seed"])
    return {"indices": list(itertools.islice(order, given["count"]))}


def _drift(given: Given) -> Given:
    builder = drift.BaselineBuilder(len(given["baseline"][0]))
    for values in given["baseline"]:
        builder.add(values)
    test = drift.DriftTest(terms := builder.freeze(), given["one_in"])
    for index, values in enumerate(given["stream"]):
        test.add(index, values)
    return {"terms": cbor.to_json(terms), "shifts": cbor.to_json(test.shifts)}


def _bundle(given: Given) -> Given:
    findings = _verifier(given).verify_bundle(
        _bytes(given["bundle"]),
        checkpoint=_optional(given, "checkpoint"),
        earlier=map(_bytes, given.get("earlier", ())),
        **{name: given[name] for name in ("seed", "sample") if name in given},
    )
    counts = {"reproduced": findings.reproduced, "recomputed": findings.recomputed, "alarms": len(findings.alarms)}
    return _REPRODUCED | counts


def _transcript(given: Given) -> Given:
    rounds = _verifier(given).verify_transcript(_bytes(given["transcript"]))
    return _REPRODUCED | {"accepted": [not judged.verdict.payload.breaches for judged in rounds]}


def _report(given: Given) -> Given:
    signed = _verifier(given).verify_statement(_bytes(given["report"]))
    return {"verdict": "signature-only", "signer": signed.signer.id.hex()}


def _peer(given: Given) -> Given:
    _keyring(given).check_current(_bytes(given["key_id"]), given["now"])
    return _VALID


def _message(given: Given) -> Given:
    verifier, attached = (
        _verifier(given),
        cbor.decode(_bytes(given["attachment"]), Opened, "attachment", limits.MAX_PACKET_BYTES),
    )
    place, parties = MessagePlace(_bytes(given["exchange"]), given["conversation"], given["position"]), given["parties"]
    replayer = LocalReplayer(Library(*_model_and_packs(given)))
    transcript.open_message(
        replayer, verifier.keyring, attached, given["text"], place, (_bytes(parties[0]), _bytes(parties[1]))
    )
    generated = verifier.verify(attached.attestation, attached.disclosure).signed.payload.reply is not None
    return _REPRODUCED | {"written_by_model": generated}


_OPERATIONS: dict[str, Callable[[Given], Given]] = {
    "key": lambda given: _VALID | {"id": PublicKey(_bytes(given["key"])).id.hex()},
    "signature": _signature,
    "disclosure": lambda given: _VALID | {"commitment": decode_opening(_bytes(given["disclosure"])).commitment().hex()},
    "pack": lambda given: _VALID | {"digest": Pack(_bytes(given["pack"])).digest.hex()},
    "forward": _forward,
    "verify": _verify,
    "receipt": _receipt,
    "prompt": lambda given: {
        "tokens": _model(given["model"]["path"]).prompt_tokens(
            given["messages"], given.get("tools"), **given.get("variables", {})
        )
    },
    "inclusion": _inclusion,
    "consistency": _consistency,
    "checkpoint": _checkpoint,
    "draws": _draws,
    "drift": _drift,
    "bundle": _bundle,
    "transcript": _transcript,
    "report": _report,
    "peer": _peer,
    "message": _message,
}


def answer(request: dict[str, Any]) -> Given:
    operation, given = request["operation"], request["input"]
    try:
        return (
            PRIMITIVES[operation](ReferenceKernels(), given)
            if operation in PRIMITIVES
            else _OPERATIONS[operation](given)
        )
    except VerificationError as error:
        rules = {"rules": sorted({breach.rule for breach in error.breaches})} if isinstance(error, Refused) else {}
        return {"verdict": error.verdict, "reason": error.reason, "message": str(error), **rules}
    except InputError as error:
        return {"verdict": "unusable", "message": str(error)}
