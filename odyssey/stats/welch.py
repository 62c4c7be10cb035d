"""The paper's test."""

import numpy as np
from scipy.special import stdtr


def welch(baseline: np.ndarray, other: np.ndarray) -> tuple[float | None, float | None]:
    """Welch's t and its two-sided p, on the finite values. None where they are too few, or all alike."""
    first, second = sides = [values[np.isfinite(values)] for values in (baseline, other)]
    if min(map(len, sides)) < 2 or not any(map(np.ptp, sides)):
        return None, None
    unit = max(map(np.ptp, sides))  # a blow-up's square may overflow
    errors = np.array([(side / unit).var(ddof=1) / len(side) for side in sides])
    t = (second.mean() - first.mean()) / unit / np.sqrt(errors.sum())
    freedom = errors.sum() ** 2 / (errors**2 / [len(side) - 1 for side in sides]).sum()
    return float(t), float(2 * stdtr(freedom, -abs(t)))
