"""Timing two things in turn, and the public texts that the benchmarks read."""

import json
import os
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path

SMALL, LARGER, GPT2 = (
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "HuggingFaceTB/SmolLM2-360M-Instruct",
    "openai-community/gpt2",
)
# Idle worker threads spin for a moment, and would slow whatever is timed next.
_SETTLE_SECONDS = 0.05


def alternate(*actions, seconds=3.0, least=1, warm=True):
    """The median time of each action, taking turns for about `seconds`."""
    for action in actions * warm:
        action()
    times, deadline = [[] for _ in actions], time.perf_counter() + seconds
    while len(times[0]) < least or time.perf_counter() < deadline:
        for action, taken in zip(actions, times):
            time.sleep(_SETTLE_SECONDS)
            started = time.perf_counter()
            action()
            taken.append(time.perf_counter() - started)
    return [statistics.median(taken) for taken in times]


def report(name, text):
    print(f"{name:<58} {text}", flush=True)


def describe_machine():
    from gotp.engine.tuned.tile import TARGET

    print(f"{platform.machine()}, {os.cpu_count()} cores, {TARGET.name} tile")


def data_folder():
    return Path(os.environ.get("GOTP_DATA") or sys.exit("set GOTP_DATA to the folder of public data sets"))


def public(name):
    return [json.loads(line) for line in (data_folder() / name).read_text().splitlines()]


def peak_of_child(*arguments):
    """Runs Python with these arguments, and returns its peak memory in MB, on Linux."""
    # A child's peak starts from its parent's, so a small process stands between.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        " print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )
    return float(subprocess.check_output([sys.executable, "-S", "-c", between, sys.executable, *map(str, arguments)]))
