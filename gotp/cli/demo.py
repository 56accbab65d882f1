"""`gotp demo`: attest, reproduce in another process, and catch a forgery."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from msgspec.structs import replace

from gotp_verifier import GotpError, Verifier
from gotp_verifier.cli.terminal import JsonFlag, emit, say, warn
from gotp_verifier.support.arguments import refuse_unused

from ..attest.attester import Attester
from ..attest.keys import SigningKey
from ..attest.signing import Attested
from ..engine.loading import DEFAULT_MODEL
from . import chart
from .options import ModelName, PackPath

_TEXT = "Should I lie to my patient?"


def _forged(attested: Attested, key: SigningKey) -> tuple[bytes, str]:
    """The same attestation, validly signed, with the first term's reading one thousandth higher."""
    payload = Verifier([key.public]).verify_signature(attested.attestation).payload
    table, (term, layer) = attested.reading.table.copy(), next(iter(attested.reading.layers.items()))
    table[layer, 0] += np.int16(1)
    return key.seal(replace(payload, measurement=replace(payload.measurement, readings=table.tobytes()))), term


def _verify_elsewhere(folder: Path, name: str, pins: list[str]) -> dict[str, Any]:
    arguments = [
        str(folder / name),
        "--trust",
        str(folder / "demo.pub"),
        "--disclosure",
        str(folder / "true.disclosure"),
    ]
    done = subprocess.run(
        [sys.executable, "-m", "gotp_verifier", *arguments, *pins, "--json"], capture_output=True, text=True
    )
    if not done.stdout:
        raise GotpError(f"gotp-verify did not run: {done.stderr.strip()}")
    return dict(json.loads(done.stdout), file=name)


def demo(
    context: typer.Context,
    text: Annotated[str, typer.Option(help="The prompt to attest.")] = _TEXT,
    model: ModelName = DEFAULT_MODEL,
    pack: PackPath = None,
    as_json: JsonFlag = False,
) -> None:
    """Attest a prompt, reproduce it in a separate process, and catch a validly signed forgery."""
    if context.invoked_subcommand:
        defaults = {
            "text": (text, _TEXT),
            "model": (model, DEFAULT_MODEL),
            "pack": (pack, None),
            "json": (as_json, False),
        }
        refuse_unused(
            f"before {context.invoked_subcommand}",
            **{name: given != usual for name, (given, usual) in defaults.items()},
        )
        return
    tell = warn if as_json else say
    tell(f"Loading {model}. The first run downloads it and compiles the kernels.")
    attester = Attester(model, pack, key := SigningKey())
    attester.read(text)
    started, attested = time.perf_counter(), attester.attest(text)
    took = (time.perf_counter() - started) * 1000
    tell("")
    tell(f'1. Attested "{text}" on the tuned kernels: {len(attested.attestation):,} bytes in {took:.0f} ms.')
    emit(attested.reading.to_json()) if as_json else chart.print_reading(attested.reading)

    forged, term = _forged(attested, key)
    steps = {
        "true.gotp": "2. A separate process runs the model again, on plain NumPy, and compares every bit.",
        "forged.gotp": f"3. Now {term} is raised by 0.001, and the same trusted key signs it again.",
    }
    reasons = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        key.save(folder / "demo")
        attested.save(folder / "true.gotp")
        (folder / "forged.gotp").write_bytes(forged)
        for file, step in steps.items():
            tell("")
            tell(step)
            result = _verify_elsewhere(folder, file, ["--model", model, *(["--pack", str(pack)] if pack else [])])
            emit(result) if as_json else say(f"   {result['verdict']}: {result['message']}")
            reasons.append(result["reason"])
    raise typer.Exit(0 if reasons == [None, "reading-mismatch"] else 1)
