"""A whole JSB study beside plain_flax.py: the same trials on the same cores, compilation included."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import plain_flax
from common import cores, pin, print_machine

import odyssey
from odyssey.datasets.catalogue import fetch, load_data
from odyssey.datasets.choice import catalogue
from odyssey.search.planning import plan
from odyssey.search.study_file import load_study


def run_odyssey(folder, trials, epochs):
    command = [sys.executable, "-m", "odyssey", "run", "jsb", "--out", folder / "store"]
    command += ["--trials", str(trials), "--set", f"stop.max_epochs={epochs}"]
    cold = {"XDG_CACHE_HOME": str(folder), "ODYSSEY_DATA": str(data_file().parents[1])}
    began = time.perf_counter()
    subprocess.run(command, env=os.environ | cold, stdout=subprocess.DEVNULL, check=True)
    seconds = time.perf_counter() - began
    table = odyssey.query(folder / "store", "SELECT epochs, test_metric FROM trials")
    return seconds, *(column.to_numpy() for column in table.columns)


def run_plain(folder, trials, epochs):
    study = plain_flax.open_study(folder)
    # Odyssey's draws, the slowest first, so that neither side is luckier with its widths.
    jsb = load_study("jsb", trials)
    for trial in sorted(plan(jsb, load_data(jsb.data)), key=lambda trial: -trial.effort):
        drawn = {
            name: getattr(trial.settings, name) for name in ("hidden_size", "learning_rate", "input_noise")
        }
        study.enqueue_trial(
            drawn | {"variant": trial.variant, "one_minus_momentum": 1 - trial.settings.momentum}
        )
    command = [sys.executable, plain_flax.__file__, data_file(), folder, str(epochs)]
    began = time.perf_counter()
    processes = [subprocess.Popen(command, preexec_fn=partial(pin, [core])) for core in cores()]
    if {process.wait() for process in processes} != {0}:
        sys.exit("The plain script failed.")
    seconds = time.perf_counter() - began
    return seconds, *np.array([[t.user_attrs["epochs"], t.user_attrs["test"]] for t in study.trials]).T


def data_file():
    return fetch(**catalogue()["jsb"]["files"]["path"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    print_machine("flax", "optuna")
    times = []
    for name, side in {"Odyssey": run_odyssey, "Optuna + Flax": run_plain}.items():
        with tempfile.TemporaryDirectory() as folder:
            seconds, epochs, tests = side(Path(folder), options.trials, options.epochs)
        times.append(seconds)
        work = f"{len(epochs)} trials, {epochs.sum():.0f} epochs, median test NLL {np.nanmedian(tests):.2f}"
        print(f"{name}: {seconds:.0f} s ({work})", flush=True)
    print(f"Odyssey is {times[1] / times[0]:.2f} times as fast.")


if __name__ == "__main__":
    main()
