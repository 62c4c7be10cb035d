"""Fit surrogates, and choose one by how well it predicts trials that it has not seen."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from odyssey.stats.models import Axis, Grid, Model
from odyssey.stats.process import MOST_FOR_KERNEL, Process, likeliest_kernel

NAMES = {
    "grid": "the means of the complete grid's cells",
    "gp": "a Gaussian process",
    "trees": "boosted trees",
    "paper": "the paper's forest",
}
_FOLDS = 5
_ENOUGH_HELD_OUT = 1000
# Above this, trees have nothing left to gain.
_NEAR_PERFECT = 0.99


class Fit(NamedTuple):
    method: str
    models: Callable[[], Iterable[Model]]  # a forest's trees, too large to keep; or else one
    held: np.ndarray  # the trials that were held out
    errors: np.ndarray  # and what their predictions lacked
    r2: float
    process: Process | None = None  # knows how much variance a fit to these trials misses
    gain: float = 0.0  # how much less this fit misses than that process


def repeats_on_grid(axes: list[Axis], codes: np.ndarray) -> int:
    """How often each combination of nodes was tried, if all were tried equally often; or else 0."""
    cells = math.prod(len(axis.weights) for axis in axes)
    if len(codes) % cells or (len(axes) == 1 and len(codes) == cells):
        return 0
    counts = np.unique(codes, axis=0, return_counts=True)[1]
    return len(codes) // cells if len(counts) == cells and not np.ptp(counts) else 0


def fit(axes: list[Axis], codes: np.ndarray, y: np.ndarray, groups: np.ndarray, method: str) -> Fit:
    """The trials must be in random order, and their groups numbered at random."""

    def judged(
        method: str, models: Callable[[], Iterable[Model]], held: np.ndarray, predicted: np.ndarray
    ) -> Fit:
        errors = y[held] - predicted
        return Fit(method, models, held, errors, 1 - (errors**2).mean() / ((y[held] - y.mean()) ** 2).mean())

    if method == "auto" and (repeats := repeats_on_grid(axes, codes)):
        grid = Grid(axes, codes, y)
        means = grid.predict(codes)
        others = (repeats * means - y) / (repeats - 1) if repeats > 1 else means
        return judged("grid", lambda: [grid], np.arange(len(y)), others)

    folds = [groups % _FOLDS == fold for fold in range(_FOLDS)]
    folds = folds[: np.cumsum([fold.sum() for fold in folds]).searchsorted(_ENOUGH_HELD_OUT) + 1]
    held = np.concatenate([fold.nonzero()[0] for fold in folds])
    if method == "paper":
        from odyssey.stats.trees import Forest  # scikit-learn takes a second to import

        predicted = [Forest(axes, codes[~fold], y[~fold]).predict(codes[fold]) for fold in folds]
        return judged("paper", Forest(axes, codes, y).models, held, np.concatenate(predicted))

    process, guesses = _held_out_process(axes, codes, y, folds)
    smooth = judged("gp", lambda: [process], held, guesses)._replace(process=process)
    if method == "gp" or (method == "auto" and smooth.r2 > _NEAR_PERFECT):
        return smooth

    from odyssey.stats.trees import MOST_ROUNDS, Boosted

    stages = np.hstack(
        [Boosted(axes, codes[~f], y[~f], MOST_ROUNDS).predict_by_round(codes[f]) for f in folds]
    )
    best = int(((stages - y[held]) ** 2).sum(1).argmin())
    rough = judged("trees", list, held, stages[best])
    gains = smooth.errors**2 - rough.errors**2
    # Trees must win by a standard error: their best round was picked on these same trials.
    if method == "auto" and gains.mean() <= gains.std() / np.sqrt(len(gains)):
        return smooth
    boosted = Boosted(axes, codes, y, best + 1).model()
    return rough._replace(models=lambda: [boosted], process=process, gain=gains.mean())


def _held_out_process(
    axes: list[Axis], codes: np.ndarray, y: np.ndarray, folds: list[np.ndarray]
) -> tuple[Process, np.ndarray]:
    """A process fitted to all trials, and each fold's predictions by one that saw none of it.

    That goes for the kernel too: one learned on all trials would flatter the fit to pure noise.
    """
    spare = ~np.any(folds, axis=0)
    shared = spare.sum() >= MOST_FOR_KERNEL
    kernel = likeliest_kernel(axes, codes[spare], y[spare]) if shared else likeliest_kernel(axes, codes, y)
    predicted = []
    for fold in folds:
        seen = axes, codes[~fold], y[~fold]
        predicted.append(Process(*seen, kernel if shared else likeliest_kernel(*seen)).predict(codes[fold]))
    return Process(axes, codes, y, kernel), np.concatenate(predicted)
