"""The `gotp` command. Nothing here loads a model or a compiler until a command needs one."""

import atexit
import gc
from typing import Annotated, Any

import typer

from gotp_verifier.cli.terminal import application, run, say
from gotp_verifier.cli.verify import verify_command
from gotp_verifier.model.arithmetic import ARITHMETICS

from .. import __version__
from . import (
    attest,
    audit,
    conformance,
    demo,
    demo_exchange,
    exchange,
    keys,
    lab,
    log,
    model,
    pack,
    receipt,
    show,
    steer,
)
from .options import resumable_verifier


def _print_version(wanted: bool) -> None:
    if wanted:
        say(f"gotp {__version__}, arithmetic {', '.join(ARITHMETICS)}")
        raise typer.Exit


def _options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def make_app() -> typer.Typer:
    app = application(help="Signed readings of a language model's insides that anyone can reproduce bit for bit.")
    app.callback()(_options)
    demos = typer.Typer()
    demos.callback(invoke_without_command=True)(demo.demo)
    demos.command("exchange")(demo_exchange.demo_exchange)
    verify = verify_command(resumable_verifier, "fast")
    panels: dict[str, tuple[list[Any], dict[str, typer.Typer]]] = {
        "Attest and verify": (
            [keys.keygen, attest.attest, attest.generate, attest.read, show.show, receipt.receipt, verify],
            {"demo": demos, "model": model.app},
        ),
        "Keep and audit a log": ([audit.audit, audit.drift, audit.diff], {"log": log.app, "key": keys.app}),
        "Meet other agents": ([exchange.serve, exchange.exchange], {"policy": exchange.policy_app}),
        "Probes and research": ([pack.train, steer.steer], {"pack": pack.app, "lab": lab.app}),
        "Implement GoTP": ([conformance.conformance], {}),
    }
    for panel, (commands, groups) in panels.items():
        for command in commands:
            app.command(rich_help_panel=panel)(command)
        for name, group in groups.items():
            app.add_typer(group, name=name, rich_help_panel=panel)
    return app


def main() -> None:
    # Importing the compiler makes many objects that live to the end, and collecting among them is wasted time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    run(make_app())
