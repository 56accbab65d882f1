"""Coverage-guided fuzzing of one decoder: pip install atheris; python -m tools.fuzz DECODER [SECONDS]"""

import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["gotp_verifier", "tools"]):
    from .decoders import attempt, samples

name, seconds = sys.argv[1], (sys.argv[2:] or ["300"])[0]
with tempfile.TemporaryDirectory() as corpus:
    for index, sample in enumerate(samples(name)):
        Path(corpus, str(index)).write_bytes(sample)
    atheris.Setup(
        [sys.argv[0], corpus, f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=1024"],
        lambda data: attempt(name, data),
    )
    atheris.Fuzz()
