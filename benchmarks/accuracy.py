"""The error of the main effects beside that of Optuna's fANOVA, and how often the intervals hold the truth.

The settings are uniform floats and Optuna's shares are not rescaled, which is its best case.
"""

import argparse
import warnings

import numpy as np
import optuna
from common import print_machine
from functions import FUNCTIONS

import odyssey


def as_study(x, y):
    study = optuna.create_study()
    space = {f"x{d}": optuna.distributions.FloatDistribution(0, 1) for d in range(len(x))}
    study.add_trials(
        optuna.create_trial(params=dict(zip(space, point, strict=True)), distributions=space, value=value)
        for point, value in zip(x.T.tolist(), y.tolist(), strict=True)
    )
    return study


def score(function, truth, trials, seed):
    study = as_study(*function.sample(trials, seed))
    found = odyssey.importance(study)
    ours = {tuple(int(name[1:]) for name in term.params): term for term in found.terms}
    theirs = optuna.importance.FanovaImportanceEvaluator(seed=0).evaluate(study)
    mains = [term for term in truth if len(term) == 1]
    curves = [
        (function.marginal(int(name[1:]), curve.values), curve) for name, curve in found.marginals.items()
    ]
    return (
        np.mean([abs(ours[term].share - truth[term]) for term in mains]),
        np.mean([abs(theirs[f"x{term[0]}"] - truth[term]) for term in mains]),
        # An interval around a share that is truly nil is no test.
        np.mean(
            [ours[term].low <= share <= ours[term].high for term, share in truth.items() if share > 0.01]
        ),
        np.mean([(curve.low <= true) & (true <= curve.high) for true, curve in curves]),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=30)
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", FutureWarning)
    print_machine("optuna", "scikit-learn")
    print(f"{'':18}{'Odyssey':>9}{'Optuna':>9}{'ratio':>7}{'intervals':>11}{'bands':>7}")
    rows = []

    def show(name, ours, theirs, intervals, bands):
        print(
            f"{name:18}{ours:9.4f}{theirs:9.4f}{ours / theirs:7.2f}{intervals:11.0%}{bands:7.0%}", flush=True
        )

    for name, function in FUNCTIONS.items():
        truth = function.shares()
        rows.append(
            np.mean([score(function, truth, options.trials, seed) for seed in range(options.seeds)], 0)
        )
        show(name, *rows[-1])
    show("mean", *np.mean(rows, 0))


if __name__ == "__main__":
    main()
