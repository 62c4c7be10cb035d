"""Small cells, data sets and stores for the tests."""

import subprocess
import sys
from functools import partial

import numpy as np

import odyssey
from odyssey.cells.init import Init
from odyssey.datasets.sequences import Dataset, Example
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.search.manifest import manifest
from odyssey.search.planning import plan
from odyssey.search.study import parse_study
from odyssey.search.trials import rows
from odyssey.store.writer import Writer
from odyssey.training.population import Form, Population
from odyssey.training.settings import Settings
from odyssey.training.stint import Stint, run_stint
from odyssey.training.trial import Epoch, Member, Result, compiled_width
from odyssey.zoo import LSTMS, built_in

VARIANTS = list(LSTMS)
COMMAND = [sys.executable, "-m", "odyssey"]

TINY_STUDY = """
name = "tiny"
trials = 3
variants = ["V", "NFG"]

[stop]
max_epochs = 3

[params]
hidden_size = { low = 4, high = 16 }
learning_rate = { low = 0.01, high = 0.3, scale = "log" }
input_noise = 0.1
batch_size = 16
"""

PAPER_RANGES = {
    "hidden_size": {"low": 20, "high": 200, "scale": "log"},
    "learning_rate": {"low": 1e-6, "high": 1e-2, "scale": "log"},
    "momentum": {"low": 0.0, "high": 0.99, "scale": "log-complement"},
    "input_noise": {"low": 0.0, "high": 1.0},
}


def cli(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)


run_bare = partial(odyssey.run, report=False, quiet=True)


def builder(variant, **settings):
    declared = built_in(variant)
    return declared.blueprint.given(Settings().to_dict() | declared.defaults | settings)


def alone(cell, settings, feed):
    return Form(compiled_width(cell, settings.hidden_size, feed.training_frames))


def make_accelerator_form(width, slot_count, platform="tpu"):
    """Return the form that an accelerator without kernels gets. It also runs on the CPU."""
    backend = XlaLoop(is_accelerator=True)
    return Form(width, slot_count, 1, platform, backend, backend)


def train(cell, settings, stop, feed, seeds):
    return run_stint(Stint([Member(cell, settings, seeds)], alone(cell, settings, feed), stop), feed)[0]


class Learner(Population):
    """A population of one, which answers for that one."""

    def __init__(self, cell, settings, feed, seeds):
        super().__init__([Member(cell, settings, seeds)], feed, alone(cell, settings, feed))
        self.settings = settings

    def train_epoch(self, epoch):
        return super().train_epoch(epoch)[0]

    def score(self, *arguments):
        return super().score(*arguments)[0]

    def named(self, weights):
        return super().named(0, weights)


def init(seed=0, std=0.5):
    return Init(np.random.default_rng(seed), std=std)


def piano_rolls(lengths, keys=5, seed=0):
    """Random rolls, some of whose frames are silent. Every split has the given lengths."""
    rng = np.random.default_rng(seed)

    def split():
        rolls = [(rng.random((length + 1, keys)) < 0.25).astype(np.uint8) for length in lengths]
        return [Example(roll[:-1], roll[1:]) for roll in rolls]

    return Dataset("next-frame", keys, split(), split(), split())


ROLLS = piano_rolls([3, 4])


def shares(found):
    return {term.name: term.share for term in found.terms}


def uniform_table(n, seed=0, names="abc"):
    return dict(zip(names, np.random.default_rng(seed).random((len(names), n)), strict=True))


def result(metric, epochs=2):
    """A trial's result; it diverged if `metric` is None."""
    history = [Epoch(number + 1, metric, metric, 0.1) for number in range(epochs)]
    return Result(metric is None, 100, history, None if metric is None else history[-1], metric, 0.2)


def append(writer, row, epochs):
    writer.append([row], epochs)


def new_store(folder, **table):
    """An empty store's writer, and its study's trials."""
    study = parse_study({"name": "made-up", "variants": ["V"], "params": PAPER_RANGES} | table)
    folder.mkdir(parents=True, exist_ok=True)
    return Writer(folder, manifest(study, ROLLS)), plan(study, ROLLS)


def made_up_store(folder, surface, **table):
    """A store whose metric is `surface(trial)`, with no training."""
    writer, trials = new_store(folder, **table)
    for trial in trials:
        append(writer, *rows(table.get("name", "made-up"), trial, result(surface(trial))))
    writer.compact()
    return folder
