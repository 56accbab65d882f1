"""The two commands' entry points. They stand outside both packages, so that they run before any slow import."""

import importlib
import sys
import traceback


def _launch(name: str) -> None:
    try:
        main = importlib.import_module(name).main
        main()
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception:
        # A broken installation. Python's own status would be 1, which here means "rejected".
        traceback.print_exc()
        sys.exit(70)


def gotp() -> None:
    _launch("gotp.cli")


def gotp_verify() -> None:
    _launch("gotp_verifier.cli")
