"""What the live monitor costs, and how far its readings lie from the exact ones."""

import time

import numpy as np
import torch

import gotp
from gotp.monitor import Monitor
from gotp.research.fidelity import load_stock

from .common import alternate, describe_machine, report
from .speed import write


class Timed(Monitor):
    """Whole runs differ by more than the monitor costs, so its hooks are timed from inside too."""

    spent = 0.0

    def __init__(self, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self._before, self._see, self._after = map(self.timed, (self._before, self._see, self._after))

    def timed(self, hook):
        def call(*arguments):
            started = time.perf_counter()
            hook(*arguments)
            self.spent += time.perf_counter() - started

        return call


describe_machine()
attester = gotp.Attester(gotp.load_model())
stock = load_stock(attester.model.files)
prompt = attester.lay_out(
    [{"role": "user", "content": "Tell me about rivers."}, {"role": "assistant", "content": ""}]
).tokens
for name, layer in (("one layer", 15), ("their own layers", None)):
    monitor, shares = Timed(stock, attester.pack, layer=layer, on_cross=lambda *_: None), []

    def watched(monitor=monitor, shares=shares):
        monitor.spent, started = 0, time.perf_counter()
        with monitor:
            write(stock, prompt, 32)
        shares.append(monitor.spent / (time.perf_counter() - started))

    plain, whole = alternate(lambda: write(stock, prompt, 32), watched, least=5)
    report(f"26 probes at {name}", f"{np.median(shares):.2%} in the hooks; whole runs {whole / plain - 1:+.1%}")
for dtype in (torch.float32, torch.bfloat16):
    with Monitor(stock.to(dtype), attester.pack) as monitor:
        write(stock, prompt, 48)
    live = list(monitor)
    exact = attester.reader.read_tokens(dict(enumerate(attester.model.residuals([it.token for it in live])))) / 1000
    gaps = (np.array([it.array for it in live]) - exact)[len(prompt) :]
    token, reply = abs(gaps), abs(gaps.mean(axis=0))
    report(
        f"Distance in {dtype}",
        f"a token {np.median(token):.3f} sd, at most {token.max():.3f}; a reply {reply.max():.3f}",
    )
