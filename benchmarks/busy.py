"""How much the tuned kernels slow beside one busy process a core."""

import os
import subprocess
import sys

import gotp
from gotp.engine.decoding import Writer, make_decoding
from gotp.research.fidelity import sample_tokens

from .common import alternate, describe_machine, report

if __name__ == "__main__":
    describe_machine()
    model = gotp.load_model()
    tokens = sample_tokens(model.files, 128)
    work = {
        "128 tokens": lambda: model.residuals(tokens),
        "Generating 24 tokens": lambda: Writer(model, [tokens[:8]], make_decoding(24)).write(()),
    }
    idle = alternate(*work.values(), seconds=6)
    others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        busy = alternate(*work.values(), seconds=12)
    finally:
        for process in others:
            process.kill()
    for name, alone, crowded in zip(work, idle, busy):
        report(name, f"{crowded / alone:6.2f}×   {crowded * 1000:9.1f} ms against {alone * 1000:9.1f} ms")
