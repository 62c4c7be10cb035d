"""The whole `odyssey importance` command on one core: beside optuna-fast-fanova, and on large tables."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import optuna
import pyarrow as pa
import pyarrow.csv
from accuracy import as_study
from common import cores, pin, print_machine
from functions import Function, cliff, jsb_like
from optuna_fast_fanova import FanovaImportanceEvaluator


def search(trials, settings, surface=jsb_like):
    return Function(settings, lambda *x: surface(*x[:4]) + 0.3 * x[4], 0.3).sample(trials, 0)


def time_command(label, x, y, **more):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trials.csv")
        pyarrow.csv.write_csv(
            pa.table({f"x{d}": values for d, values in enumerate(x)} | more | {"loss": y}), path
        )
        began = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen([sys.executable, "-m", "odyssey", "importance", path], **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
    if status:
        sys.exit(f"{label} failed.")
    print(f"{label:<44}{seconds:6.1f} s{usage.ru_maxrss / 1000:7.0f} MB", flush=True)
    return seconds


def main():
    pin(cores()[:1])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print_machine("optuna-fast-fanova", "scikit-learn")
    for name, surface in {"smooth": jsb_like, "cliff": cliff}.items():
        x, y = search(5400, 5, surface)
        ours, study = time_command(f"5,400 trials, 5 settings, {name}", x, y), as_study(x, y)
        began = time.perf_counter()
        FanovaImportanceEvaluator(seed=0).evaluate(study)
        theirs = time.perf_counter() - began
        print(f"{'  optuna-fast-fanova, main effects only':<44}{theirs:6.1f} s: {theirs / ours:.1f}x")
    time_command("200 trials, 5 settings", *search(200, 5))
    time_command("54,000 trials, 5 settings", *search(54_000, 5, cliff))
    time_command("5,400 trials, 30 settings", *search(5400, 30, cliff))
    for trials, settings in (5400, 5), (54_000, 30):
        x, y = search(trials, settings, cliff)
        levels = np.random.default_rng(1).integers(47, size=trials)
        label = f"{trials:,} trials, {settings} settings and 47 categories"
        time_command(label, x, y + np.sin(levels), kind=[f"kind {level}" for level in levels])


if __name__ == "__main__":
    main()
