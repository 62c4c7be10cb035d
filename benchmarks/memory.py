"""One worker's peak memory, and the programs that it compiles, from a cold compilation cache."""

import argparse
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from common import print_machine

# Loky renews a process that grows, but only where it can import psutil. Measure without that help.
NO_PSUTIL = "raise ImportError"
WIDEST = "--variants V --trials 1 --set stop.max_epochs=2 --set params.hidden_size=200"
MILLION = f"{WIDEST} --set data.path=million.npz --set data.task=framewise --set params.bidirectional=true"
CASES = {
    "jsb": "--trials 23 --set stop.max_epochs=1",
    "musedata": f"{WIDEST} --set data.name=musedata",
    "musedata-32": f"{WIDEST} --set data.name=musedata --set params.batch_size=32",
    "million": MILLION,
    "million-32": f"{MILLION} --set params.batch_size=32",
}


def write_million(path):
    """A million training frames of TIMIT's width, in sequences whose lengths have a long tail."""
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(4.5, 1.1, 9000).astype(int).clip(2, 5000)
    frames = lengths.sum()
    np.savez(
        path,
        x=rng.standard_normal((frames, 39), np.float32),
        y=rng.integers(61, size=frames),
        lengths=lengths,
    )


def measure(case, folder):
    Path(folder, "psutil.py").write_text(NO_PSUTIL)
    if "million" in case:
        write_million(folder / "million.npz")
    command = [
        sys.executable,
        "-m",
        "odyssey",
        "run",
        "jsb",
        "--workers",
        "1",
        "--set",
        "params.learning_rate=1e-5",
    ]
    changes = {"XDG_CACHE_HOME": str(folder), "PYTHONPATH": str(folder), "JAX_LOG_COMPILES": "1"}
    peak = 0
    with (folder / "log").open("w") as log:
        run = psutil.Popen(
            command + CASES[case].split(), env=os.environ | changes, cwd=folder, stdout=log, stderr=log
        )
        while run.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max([peak, *(child.memory_info().rss for child in run.children())])
            time.sleep(0.05)
    lines = (folder / "log").read_text().splitlines()
    if run.returncode:
        sys.exit(lines[-1])
    return peak, sum("Finished XLA compilation" in line for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    print_machine()
    for case in parser.parse_args().cases:
        with tempfile.TemporaryDirectory() as folder:
            peak, compiles = measure(case, Path(folder))
        print(f"{case:>12} {peak / 1e6:6.0f} MB {compiles:4} compiles", flush=True)


if __name__ == "__main__":
    main()
