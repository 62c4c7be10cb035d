"""A Gaussian process whose kernel is a product over the axes of (1 + k_d).

Each k_d averages to zero along its axis (Durrande et al. 2013), so the process splits into
independent ANOVA terms, and small interactions are likelier than large ones. Each is a smooth
kernel plus a rough one, so that an axis can have kinks and steps.
"""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, cholesky, lapack, solve_triangular
from scipy.optimize import minimize

from odyssey.stats.models import Axis, SumOfProducts, Term, in_blocks, products

# An exact fit is cubic in the trials. With these two limits the cost is linear.
MOST_FOR_KERNEL = 300
_MOST_CENTRES = 600
_JITTER = 1e-8

# The logarithms of an axis's smooth variance, its length scale, and its rough variance.
_BOUNDS = [(-14, 5), (-3.5, 1.5), (-14, 5)]
_PRIOR_MEAN, _PRIOR_DEVIATION = np.array([-3, -1, -5]), np.array([4, 1, 4])


class Kernel(NamedTuple):
    tables: list[np.ndarray]  # k_d between the nodes of each axis
    noise: float
    scale: float  # multiplies both, for a standardised y


class Evidence:
    """Minus the log posterior of a kernel's parameters per trial, with the overall scale solved for.

    Scikit-learn's regressor would need a (trials, trials, parameters) array for the gradient.
    """

    def __init__(self, axes: list[Axis], codes: np.ndarray, y: np.ndarray) -> None:
        self._axes, self._y = axes, (y - y.mean()) / (y.std() or 1)
        self._distances = [abs(axis.positions[:, None] - axis.positions) for axis in axes]
        rough = [_centred(np.exp(-far), axis) for far, axis in zip(self._distances, axes, strict=True)]
        self._rough = [table / _trace(table, axis) for table, axis in zip(rough, axes, strict=True)]
        self._entries = [c[:, None] * len(a.weights) + c for c, a in zip(codes.T, axes, strict=True)]

    def __call__(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        n, own = len(self._y), theta[:-1].reshape(-1, 3)
        slopes = [self._slopes(d, *np.exp(logs)) for d, logs in enumerate(own)]
        tables = [smooth + rough for smooth, _, rough in slopes]
        factors = [(1 + table).take(at) for table, at in zip(tables, self._entries, strict=True)]
        signal, noise = reduce(np.multiply, factors), np.exp(theta[-1])
        root = cholesky(signal + np.diag(noise + _JITTER * signal.diagonal()), check_finite=False)
        upper = lapack.dpotri(root)[0]
        inverse = upper + upper.T - np.diag(upper.diagonal())
        alpha = inverse @ self._y
        scale = self._y @ alpha / n + 1e-300
        self.kernel = Kernel(tables, noise, scale)

        pull = (inverse - np.outer(alpha, alpha / scale)) / 2  # the loss's gradient by the covariance
        by_noise = noise * pull.trace()
        pull[np.diag_indices(n)] *= 1 + _JITTER
        pull *= signal
        gradient = []
        for factor, at, (smooth, length, rough) in zip(factors, self._entries, slopes, strict=True):
            by_table = np.bincount(at.ravel(), (pull / factor).ravel(), smooth.size)
            gradient.append([by_table @ slope.ravel() for slope in (smooth, length, rough)])
        strain = (own - _PRIOR_MEAN) / _PRIOR_DEVIATION
        loss = n / 2 * np.log(scale) + np.log(root.diagonal()).sum() + (strain**2).sum() / 2
        return loss / n, np.append(gradient + strain / _PRIOR_DEVIATION, by_noise) / n

    def _slopes(self, d: int, smooth: float, length: float, rough: float) -> list[np.ndarray]:
        """The derivatives of k_d by the logarithms of its parameters. The first and last add up to it."""
        axis, squared = self._axes[d], np.minimum(self._distances[d] / length, 10) ** 2
        bell = np.exp(-squared / 2)
        table, slope = _centred(bell, axis), _centred(bell * squared, axis)
        size = _trace(table, axis)
        slope -= table * (_trace(slope, axis) / size)
        return [smooth / size * table, smooth / size * slope, rough * self._rough[d]]


def likeliest_kernel(axes: list[Axis], codes: np.ndarray, y: np.ndarray) -> Kernel:
    """Learned on the first trials, which must be in random order."""
    evidence = Evidence(axes, codes[:MOST_FOR_KERNEL], y[:MOST_FOR_KERNEL])
    start = np.log([*[1 / len(axes), 0.25, 0.1 / len(axes)] * len(axes), 0.1])
    bounds = [*_BOUNDS * len(axes), (-16, 8)]
    options = {"ftol": 1e-4, "maxfun": 80, "maxcor": 30}
    evidence(minimize(evidence, start, method="L-BFGS-B", jac=True, bounds=bounds, options=options).x)
    return evidence.kernel


class Process(SumOfProducts):
    """The posterior mean, with a product centred on each of the first trials."""

    def __init__(self, axes: list[Axis], codes: np.ndarray, y: np.ndarray, kernel: Kernel) -> None:
        centres = np.unique(codes[:_MOST_CENTRES], axis=0)
        factors = [1 + table.take(column, 1) for table, column in zip(kernel.tables, centres.T, strict=True)]
        between = products(factors, centres)
        root = cholesky(between + np.diag(_JITTER * between.diagonal()), lower=True)
        # In this basis the prior is a plain ridge penalty.
        self._whitening = solve_triangular(root, np.eye(len(root)), lower=True).T
        gram, moment = np.zeros_like(root), np.zeros(len(root))
        for rows in in_blocks(np.arange(len(y)), len(root)):
            features = products(factors, codes[rows]) @ self._whitening
            gram += features.T @ features
            moment += features.T @ (y[rows] - y.mean())
        # What the centres cannot express acts as more noise.
        prior = np.prod([1 + t.diagonal()[c] for t, c in zip(kernel.tables, codes.T, strict=True)], axis=0)
        self._noise = kernel.noise + max(prior.mean() - gram.trace() / len(y), _JITTER * prior.mean())
        self._root = cholesky(gram + self._noise * np.eye(len(root))), False
        self._kernel, self._scale = kernel, kernel.scale * y.var()
        weights = self._whitening @ cho_solve(self._root, moment)
        constant = [np.column_stack([factor, np.ones(len(factor))]) for factor in factors]
        super().__init__(axes, constant, np.append(weights, y.mean()))

    def missed(self, terms: list[Term]) -> tuple[np.ndarray, float, np.ndarray]:
        """The variance that the posterior mean is expected to lack: by term, in all, and by total effect."""
        traces = np.array([_trace(t, axis) for t, axis in zip(self._kernel.tables, self.axes, strict=True)])
        centred = [factor[:, :-1] - 1 for factor in self.factors]
        moments = [(c.T * axis.weights) @ c for c, axis in zip(centred, self.axes, strict=True)]
        prior, whole = np.prod(1 + traces), reduce(np.multiply, (1 + moment for moment in moments))

        def left(before: float, moment: np.ndarray) -> float:
            return self._scale * max(before - np.vdot(self._learned, moment), 0)

        by_term = [left(traces[list(t)].prod(), reduce(np.multiply, (moments[d] for d in t))) for t in terms]
        totals = [
            left(prior * t / (1 + t), whole * m / (1 + m)) for t, m in zip(traces, moments, strict=True)
        ]
        return np.array(by_term), left(prior - 1, whole - 1), np.array(totals)

    def doubt(self, d: int) -> np.ndarray:
        """The posterior variance of an axis's marginal, at each node."""
        factor = self.factors[d][:, :-1]
        explained = ((factor @ self._learned) * factor).sum(1)
        return self._scale * np.maximum(1 + self._kernel.tables[d].diagonal() - explained, 0)

    @cached_property
    def _learned(self) -> np.ndarray:
        """The trials lower the covariance of a and b by k(a, centres) @ this @ k(centres, b)."""
        unsure = self._noise * cho_solve(self._root, self._whitening.T)
        return self._whitening @ (self._whitening.T - unsure)


def _centred(table: np.ndarray, axis: Axis) -> np.ndarray:
    means = table @ axis.weights
    return table - means - (means - means @ axis.weights)[:, None]


def _trace(table: np.ndarray, axis: Axis) -> float:
    return float(table.diagonal() @ axis.weights)
