"""Checks the vectors' forward passes on this CPU's reference and tuned kernels: python -m tools.digests [MACHINE]"""

import hashlib
import platform
import sys

from gotp import load_model
from gotp.conformance.runner import VECTORS, load_cases
from gotp.engine.tuned.tile import TARGET

if sys.argv[1:] not in ([], [platform.machine()]):
    sys.exit(f"expected to run on {sys.argv[1]}, but this is {platform.machine()}")
cases = [case for case in load_cases("forward") if "layers" in case["expect"]]
for kernels in ("reference", "fast"):
    for case in cases:
        stream = load_model(VECTORS / case["input"]["model"]["path"], kernels).residuals(case["input"]["tokens"])
        if [hashlib.sha256(layer.tobytes()).hexdigest() for layer in stream] != case["expect"]["layers"]:
            sys.exit(f"{case['name']} differs on the {kernels} kernels")
print(f"{platform.machine()}, {TARGET.name} tile: {len(cases)} forward passes match on both sets of kernels")
