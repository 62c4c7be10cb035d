"""An epoch with its validation, on one core, beside PyTorch's fused LSTM. Microseconds per training frame.

The sides take turns, so that a drifting machine slows all of them alike.
"""

import argparse
import itertools
import os
import time
from pathlib import Path

import numpy as np
import torch
from common import cores, pin, print_machine
from shapes import SHAPES, shaped_like
from torch_epoch import torch_epoch

from odyssey.cells.own import Source
from odyssey.datasets.catalogue import load_data
from odyssey.datasets.choice import DataChoice
from odyssey.search.planning import plan
from odyssey.search.study import parse_study
from odyssey.space import Range
from odyssey.training.environment import training_environment
from odyssey.training.feed import Feed
from odyssey.training.population import Form, Population
from odyssey.zoo import LSTMS

# The middle of each tenth of the paper's distribution.
WIDTHS = [Range(low=20, high=200, scale="log").at((n + 0.5) / 10) for n in range(10)]
EXAMPLE = "my_cells.py:MyCell"
SETTINGS = {"learning_rate": 1e-4, "momentum": 0.9, "input_noise": 0.3}


def find_cell(reference, _):
    if reference != EXAMPLE:
        return Source.read(reference, Path())
    page = (Path(__file__).parents[1] / "docs" / "own-cell.md").read_text(encoding="utf-8")
    return Source("MyCell", (("my_cells.py", page.split("```python\n")[1].split("```")[0]),))


def odyssey_epoch(feed, trial):
    learner, epochs = Population([trial.member], feed, Form(trial.width)), itertools.count(1)

    def run():
        learner.train_epoch(next(epochs))
        return learner.score(feed.valid)[0]

    return run


def median_seconds(sides, repeats):
    times = np.empty((repeats + 1, len(sides)))
    for repeat, (column, side) in itertools.product(range(repeats + 1), enumerate(sides)):
        began = time.perf_counter()
        metric = side()
        times[repeat, column] = time.perf_counter() - began
        assert np.isfinite(metric)
    return np.median(times[1:], axis=0)  # the first round compiles


def use_one_core():
    pin(cores()[:1])
    os.environ.update(training_environment(), JAX_PLATFORMS="cpu")  # XLA reads these at its first computation
    torch.set_num_threads(1)
    print_machine("torch")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data", default="jsb", help="a data set; timit and iam are random data of their shapes"
    )
    parser.add_argument("--variants", nargs="+", default=list(LSTMS), help=f"{EXAMPLE} is the manual's")
    parser.add_argument("--widths", nargs="+", type=int, default=WIDTHS)
    parser.add_argument("--batch-size", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    use_one_core()
    data = shaped_like(options.data) if options.data in SHAPES else load_data(DataChoice(name=options.data))
    params = SETTINGS | {"batch_size": options.batch_size, "bidirectional": options.data in SHAPES}
    params["hidden_size"] = {"each": options.widths}
    table = {"name": "epoch", "trials": 1, "variants": options.variants, "params": params}
    study = parse_study(table, find_cell)
    trials, names = plan(study, data), [variant.name for variant in study.variants]
    feed, frames = Feed(data), data.training_frames

    def show(label, values, digits=1):
        print(f"{label:>12}", *(f"{value:8.{digits}f}" for value in values), flush=True)

    print(f"{'width':>12}", *(f"{name:>8}" for name in ["PyTorch", *names, "ratio"]))
    table = []
    for width in options.widths:
        own = [trial for trial in trials if trial.settings.hidden_size == width]
        sides = [torch_epoch(data, own[0].settings), *(odyssey_epoch(feed, trial) for trial in own)]
        table.append(1e6 * median_seconds(sides, options.repeats) / frames)
        show(width, [*table[-1], table[-1][0] / table[-1][1]])
    sums = np.sum(table, axis=0)
    show("sum", sums)
    show("speed-up", sums[0] / sums, 2)
    show(f"time / {names[0]}'s", sums / sums[1], 2)


if __name__ == "__main__":
    main()
