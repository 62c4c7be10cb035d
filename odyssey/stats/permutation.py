"""A permutation test of the whole procedure: select each side's best by validation, then compare means."""

import math
from typing import NamedTuple

import numpy as np

_PERMUTATIONS = 9999
_MOST_ENTRIES = 2 * 10**7
_BISECTIONS = 14


class Sample(NamedTuple):
    """One variant's trials. Lower is better. Ties in `selection` go to the earlier trial."""

    selection: np.ndarray
    outcome: np.ndarray

    def best(self, fraction: float) -> np.ndarray:
        """The positions of the best trials."""
        return np.argsort(self.selection, kind="stable")[: _count(len(self.selection), fraction)]


class Difference(NamedTuple):
    difference: float
    low: float
    high: float
    p: float
    equivalent: bool  # shown to lie within the margin


def least_p(sizes: tuple[int, int], paired: bool) -> float:
    """The actual deal is always among the most extreme, and so is its mirror image if it has one."""
    deals: int = 2 ** sizes[0] if paired else math.comb(sum(sizes), sizes[0])
    return (1 + (sizes[0] == sizes[1])) / deals


class Permutations:
    """Ways to deal two samples' trials out again: swaps within pairs, or shuffles of all."""

    def __init__(self, sizes: tuple[int, int], paired: bool, alpha: float) -> None:
        self.alpha, self.paired, self._sizes = alpha, paired, sizes
        rng = np.random.default_rng(0)
        # Enough, even for large samples, that a few are more extreme than the threshold.
        count = max(math.ceil(10 / alpha), min(_PERMUTATIONS, _MOST_ENTRIES // sum(sizes)))
        actual = np.arange(sum(sizes)) >= sizes[0]
        if paired:
            swapped = rng.integers(2, size=(count, sizes[0]), dtype=bool)
            dealt = np.hstack([swapped, ~swapped])
        else:
            dealt = rng.permuted(np.tile(actual, (count, 1)), axis=1)
        # Which trials go to the second side, as (trials, deals). The first deal is the actual one.
        self._second = np.ascontiguousarray(np.vstack([actual, dealt]).T)
        self._precedence = np.concatenate([np.arange(size) / size for size in sizes])

    def test(self, baseline: Sample, other: Sample, fraction: float, margin: float = 0) -> Difference:
        """Compare the means of the best `fraction`. The interval holds every shift that the test accepts.

        Where there are too few trials to reject any shift, it ends at the outcomes' range from the estimate.
        """
        selection, outcome = (np.concatenate(pair) for pair in zip(baseline, other, strict=True))
        outcome, shifted = outcome - outcome.mean(), self._second[:, 0].astype(float)
        span = float(np.ptp(outcome))
        # A shift in the outcome comes with one in validation, which may have other units.
        slope = selection @ outcome / (outcome @ outcome or 1)
        whole = self._differences_of_means(np.array([outcome, shifted])) if fraction == 1 else None

        def p(shift: float) -> float:
            if whole is not None:
                differences = whole[0] - shift * whole[1]
            else:
                moved = selection - shift * slope * shifted, outcome - shift * shifted
                differences = self._differences_of_best(*moved, fraction)
            return float((abs(differences) >= abs(differences[0]) - 1e-9 * (span + abs(shift))).mean())

        estimate = float(
            other.outcome[other.best(fraction)].mean() - baseline.outcome[baseline.best(fraction)].mean()
        )
        at_zero = p(0)

        def end(outside: float) -> float:
            inside = estimate
            # Whatever the test says of no difference, the interval says too.
            if estimate * outside <= 0:
                inside, outside = (0, outside) if at_zero > self.alpha else (inside, 0)
            for _ in range(_BISECTIONS):
                middle = (inside + outside) / 2
                inside, outside = (middle, outside) if p(middle) > self.alpha else (inside, middle)
            return (inside + outside) / 2

        low, high = end(estimate - span), end(estimate + span)
        equivalent = -margin < low and high < margin and max(p(-margin), p(margin)) <= self.alpha
        return Difference(estimate, low, high, at_zero, equivalent)

    def _differences_of_means(self, rows: np.ndarray) -> np.ndarray:
        first, second = self._sizes
        sums = np.hstack([rows @ deals for deals in np.array_split(self._second, 16, axis=1)])
        return sums / second - (rows.sum(1, keepdims=True) - sums) / first

    def _differences_of_best(self, selection: np.ndarray, outcome: np.ndarray, fraction: float) -> np.ndarray:
        """Walk down the joint ranking in all deals at once, until each side has its best."""
        wanted = np.array([[_count(size, fraction)] for size in self._sizes], np.int32)
        lacking, sums = wanted.repeat(self._second.shape[1], 1), np.zeros((2, self._second.shape[1]))
        for trial in np.lexsort([self._precedence, selection]):
            taken = np.array([~self._second[trial], self._second[trial]]) & (lacking > 0)
            if not taken.any() and not lacking.any():
                break
            lacking -= taken
            sums += taken * outcome[trial]
        return sums[1] / wanted[1] - sums[0] / wanted[0]


def _count(size: int, fraction: float) -> int:
    return math.ceil(round(size * fraction, 9))
