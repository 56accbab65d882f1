"""`python -m gotp_verifier` is `gotp-verify`."""

from .cli.verify import main

main()
