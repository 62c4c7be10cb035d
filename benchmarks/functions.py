"""Functions on the unit cube, and their true shares."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc


class Function(NamedTuple):
    dimensions: int
    mean: Callable
    noise: float = 0.0  # its deviation, as a fraction of the function's

    def sample(self, n, seed):
        rng = np.random.default_rng(seed)
        x = rng.random((self.dimensions, n))
        y = self.mean(*x)
        return x, y + rng.normal(0, self.noise * y.std(), n)

    def shares(self):
        """Main effects and pairs, without the noise, by Sobol's pick-and-freeze on 2^18 points."""
        first, second = np.split(qmc.Sobol(2 * self.dimensions, rng=0).random(2**18).T, 2)
        y, other = self.mean(*first), self.mean(*second)

        def closed(*frozen):
            mixed = second.copy()
            mixed[list(frozen)] = first[list(frozen)]
            return np.mean((y - y.mean()) * (self.mean(*mixed) - other)) / y.var()

        mains = {(d,): closed(d) for d in range(self.dimensions)}
        pairs = {
            (a, b): closed(a, b) - mains[a,] - mains[b,] for a, b in combinations(range(self.dimensions), 2)
        }
        return mains | pairs

    def marginal(self, d, values):
        x = qmc.Sobol(self.dimensions, rng=0).random(2**12).T
        return np.array(
            [self.mean(*x[:d], np.full(x.shape[1], value), *x[d + 1 :]).mean() for value in values]
        )


def ishigami(*unit):
    a, b, c = (np.pi * (2 * u - 1) for u in unit)
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def sobol_g(*x):
    return np.prod(
        [(abs(4 * u - 2) + a) / (1 + a) for u, a in zip(x, (0, 1, 4.5, 9, 99, 99), strict=True)], 0
    )


def friedman(a, b, c, d, e, _):
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def steps(a, b, c, _):
    return 2.0 * (a > 0.3) + 1.5 * (b > 0.6) * (a > 0.5) + np.floor(4 * c) / 3


def cliff(rate, size, noise, _):
    """Better with a higher rate, up to an edge that moves with the size."""
    return np.where(rate + 0.2 * size > 0.95, 3, 3 * (1 - rate) ** 2 + 0.6 * noise - 0.5 * size)


def ripples(a, b, c, _):
    return a + 0.3 * np.sin(25 * a) + abs(b - 0.4) * (1 + 2 * c) + 0.2 * np.sign(np.sin(12 * c))


def jsb_like(rate, size, noise, momentum):
    return 8.4 + 3.6 * (1 - rate) ** 2 + 0.7 * noise * rate + 0.35 * (1 - size) + 0.05 * momentum


FUNCTIONS = {
    "Ishigami": Function(3, ishigami),
    "Sobol's g": Function(6, sobol_g),
    "Friedman, noisy": Function(6, friedman, 0.3),
    "steps": Function(4, steps),
    "cliff": Function(4, cliff, 0.1),
    "ripples": Function(4, ripples, 0.1),
    "JSB-like, noisy": Function(4, jsb_like, 0.3),
}
