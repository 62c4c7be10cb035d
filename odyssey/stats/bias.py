"""Signs that two variants' trials are not a fair basis for comparing them."""

import math

import numpy as np

# Lenient, because it only ever withholds a verdict.
_LOPSIDED = 0.15


def lopsided(first: tuple[int, int], second: tuple[int, int]) -> bool:
    """Whether the first of two (bad, all) counts has too many bad ones for chance, by Fisher's test."""
    bad, size, other = first[0] + second[0], first[1], second[1]
    if first[0] * other <= second[0] * size:
        return False
    from scipy.stats import hypergeom  # slow to import, and seldom needed

    return bool(hypergeom.sf(first[0] - 1, size + other, bad, size) < _LOPSIDED)


def improves_in_order(order: np.ndarray, losses: np.ndarray) -> bool:
    """Whether Spearman's correlation is three standard errors below zero."""
    if len(losses) < 10 or not (np.ptp(losses) > 0 and np.ptp(order) > 0):
        return False
    return bool(np.corrcoef(ranks(order), ranks(losses))[0, 1] * math.sqrt(len(losses) - 1) < -3)


def ranks(values: np.ndarray) -> np.ndarray:
    """From 0 to 1. Ties share their mean rank."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[places] / len(values)
