"""`python -m gotp.conformance` is our own verifier as an entrypoint."""

import json
import sys

from .adapter import answer

json.dump(answer(json.load(sys.stdin)), sys.stdout)
