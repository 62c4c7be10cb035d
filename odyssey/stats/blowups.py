"""Keep diverged trials and huge losses in the sample, without letting them drown the rest."""

from typing import NamedTuple

import numpy as np

# Distances above the median, in units of the better half's spread, which blow-ups do not touch.
_FAR = 100
_NEAR = 3
# On a log axis, in distances of the lower quartile: a log-normal sample stays within it.
_FAR_ON_LOG_AXIS = 7
# A steady level's quartiles are this near each other, as a fraction of their distance from the rest.
_STEADY = 0.5
_ABOUT = 1.1


class Tamed(NamedTuple):
    losses: np.ndarray
    worst: float  # the value given to the trials marked below
    diverged: np.ndarray
    blown_up: np.ndarray


def tame(losses: np.ndarray, *labellings: np.ndarray, trivial: float | None = None) -> Tamed:
    """Give the bad trials the worst ordinary loss. Lower is better; a diverged trial's loss is not finite.

    Each labelling gives the trials' variants, or their levels of a setting. A level that is steadily
    far worse than the others has a real effect, and has not blown up. Nor has a trial that is merely
    about as bad as the `trivial` loss, however far that lies from the others.
    """
    finite = np.isfinite(losses)
    if not finite.any():
        return Tamed(np.full(len(losses), np.nan), np.nan, ~finite, finite)
    usual = losses[finite]
    worst, median = _worst_ordinary(np.sort(usual)), np.median(usual)
    if trivial is not None:
        worst = usual[usual <= _ABOUT * trivial].max(initial=worst)
    levels = [
        usual[own == label] for own in (x[finite] for x in labellings) for label in set(own[usual > worst])
    ]
    for level in levels:
        low, high = np.quantile(level, [0.25, 0.75])
        if len(level) >= 3 and low > worst and high - low < _STEADY * (low - median):
            worst = max(worst, _worst_ordinary(np.sort(level)))
    blown_up = finite & (losses > worst)
    return Tamed(np.where(finite & ~blown_up, losses, worst), worst, ~finite, blown_up)


def _worst_ordinary(losses: np.ndarray) -> float:
    """A heavy tail stays as it is, unless it runs on to values that are absurdly far out."""
    best, quartile, median = np.quantile(losses, [0, 0.25, 0.5])
    if best == median or len(losses) < 5:
        return float(losses[-1])
    distances = (losses - median) / (median - best)
    far = (distances > _FAR) & (losses - median > abs(median))
    if best > 0:
        far &= np.log(losses / median) > _FAR_ON_LOG_AXIS * np.log(median / quartile)
    if not far.any():
        return float(losses[-1])
    tail = np.r_[_NEAR, distances[(distances > _NEAR) & ~far]]
    apart = (tail[1:] < 1.5 * tail[:-1]).all() and distances[far][0] > 5 * tail[-1]
    return float(losses[~far if apart else distances <= _NEAR][-1])
