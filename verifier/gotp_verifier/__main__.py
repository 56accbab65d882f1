"""`python -m gotp_verifier` is `gotp-verify`."""

from .cli import main

main()
