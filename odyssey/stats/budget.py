"""What a smaller search would have found."""

import numpy as np

from odyssey.stats.permutation import Sample


def budgets(trials: int) -> list[int]:
    """1, 2, 5, 10, 20 and so on, ending at `trials`."""
    round_numbers = (digit * 10**power for power in range(len(str(trials))) for digit in (1, 2, 5))
    return [*(budget for budget in round_numbers if budget < trials), trials]


def expected_best(sample: Sample, budget: int) -> float:
    """The mean outcome of the trial that validation picks, over all ways to draw `budget` of the trials."""
    n = len(sample.outcome)
    # The chance that every one of the best i trials is left out, for i from 0 to n.
    missed = np.r_[1, np.cumprod(np.maximum(1 - budget / np.arange(n, 0, -1), 0))]
    _, ties = np.unique(sample.selection, return_inverse=True)
    outcomes = (np.bincount(ties, sample.outcome) / np.bincount(ties))[np.sort(ties)]
    return float(-np.diff(missed) @ outcomes)
