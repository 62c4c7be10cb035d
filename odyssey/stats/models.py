"""Functions whose ANOVA is exact: a complete table, and a sum of products.

Each setting is reduced to at most a few hundred nodes with known probabilities, so every integral
is a finite sum. A `term` is a tuple of axes, and `codes` are (trials, axes) node numbers.
"""

from abc import ABC, abstractmethod
from functools import reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np

Term = tuple[int, ...]

# Positions this far apart say nothing of each other.
UNRELATED = 50.0
_ENTRIES_PER_BLOCK = 2**18


class Axis(NamedTuple):
    weights: np.ndarray  # each node's probability
    positions: np.ndarray  # ordered nodes lie in [0, 1]; others are UNRELATED apart

    @property
    def ordered(self) -> bool:
        return bool(self.positions[1] - self.positions[0] < UNRELATED)


class Model(ABC):
    axes: list[Axis]

    @abstractmethod
    def predict(self, codes: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def effect(self, term: Term) -> np.ndarray:
        """What the term adds to all smaller ones, at each combination of its nodes. () gives the mean."""

    @abstractmethod
    def variances(self) -> tuple[float, np.ndarray]:
        """The function's variance, and the part in which each axis has a hand."""

    def part(self, term: Term, codes: np.ndarray) -> tuple[float, np.ndarray]:
        """The variance of a term's effect, and its values at `codes`."""
        effect = self.effect(term)
        return float((self._probabilities(term) * effect**2).sum()), effect[*codes[:, term].T]

    def _probabilities(self, term: Term) -> np.ndarray:
        return reduce(np.multiply.outer, (self.axes[d].weights for d in term))


class Grid(Model):
    """The mean of each cell of a complete grid: classical ANOVA."""

    def __init__(self, axes: list[Axis], codes: np.ndarray, y: np.ndarray) -> None:
        self.axes, shape = axes, [len(axis.weights) for axis in axes]
        cells = np.ravel_multi_index(tuple(codes.T), shape)
        self._table = (np.bincount(cells, y) / np.bincount(cells)).reshape(shape)

    def predict(self, codes: np.ndarray) -> np.ndarray:
        return self._table[*codes.T]

    def effect(self, term: Term) -> np.ndarray:
        table = self._table
        for d in sorted(range(len(self.axes)), key=term.__contains__):
            table = table - self._mean(table, d) if d in term else self._mean(table, d)
        return table.squeeze()

    def variances(self) -> tuple[float, np.ndarray]:
        everything = tuple(range(len(self.axes)))
        probabilities = self._probabilities(everything)
        means = [self.effect(()), *(self._mean(self._table, d) for d in everything)]
        whole, *totals = ((probabilities * (self._table - mean) ** 2).sum() for mean in means)
        return float(whole), np.array(totals)

    def _mean(self, table: np.ndarray, d: int) -> np.ndarray:
        return np.average(table, d, self.axes[d].weights, keepdims=True)


class SumOfProducts(Model):
    """f(codes) = sum over j of weights[j] * product over d of factors[d][codes[d], j]."""

    def __init__(self, axes: list[Axis], factors: list[np.ndarray], weights: np.ndarray) -> None:
        self.axes, self.factors, self.weights = axes, factors, weights
        self._means = np.array([axis.weights @ factor for axis, factor in zip(axes, factors, strict=True)])
        self._varies = np.array([np.ptp(factor, axis=0) > 0 for factor in factors])

    def predict(self, codes: np.ndarray) -> np.ndarray:
        blocks = in_blocks(codes, len(self.weights))
        return np.concatenate([products(self.factors, block) @ self.weights for block in blocks])

    def effect(self, term: Term) -> np.ndarray:
        weights, centred = self._restricted(term)
        if len(term) < 2:
            return centred[0] @ weights if term else np.array(weights.sum())
        first, second = centred
        return (first * weights) @ second.T

    def part(self, term: Term, codes: np.ndarray) -> tuple[float, np.ndarray]:
        if len(term) <= 2:
            return super().part(term, codes)
        weights, centred = self._restricted(term)
        if not len(weights):
            return 0.0, np.zeros(len(codes))
        alone = SumOfProducts([self.axes[d] for d in term], centred, weights)
        return alone.variances()[0], alone.predict(codes[:, term])

    def variances(self) -> tuple[float, np.ndarray]:
        """Sums over pairs of products, a few rows at a time, of the upper triangle only."""
        size, square, without = len(self.weights), 0.0, np.zeros(len(self.axes))
        for rows in in_blocks(np.arange(size), size):
            here, onwards = slice(rows[0], rows[-1] + 1), slice(rows[0], None)
            doubled = self.weights[onwards] * np.where(np.arange(rows[0], size) > rows[-1], 2, 1)
            moments = [
                (factor[:, here].T * axis.weights) @ factor[:, onwards]
                for axis, factor in zip(self.axes, self.factors, strict=True)
            ]
            after = [np.ones_like(moments[0])]
            for moment in moments[:0:-1]:
                after.append(after[-1] * moment)
            before = np.ones_like(moments[0])
            for d, (moment, mean) in enumerate(zip(moments, self._means, strict=True)):
                without[d] += (self.weights * mean)[here] @ (before * after.pop()) @ (doubled * mean[onwards])
                before *= moment
            square += self.weights[here] @ before @ doubled
        return float(square - self.effect(()) ** 2), square - without

    def _restricted(self, term: Term) -> tuple[np.ndarray, list[np.ndarray]]:
        """The products that vary along all of the term's axes, with the other axes averaged out."""
        kept = self._varies[list(term)].all(0)
        weights = self.weights[kept] * np.delete(self._means[:, kept], term, axis=0).prod(0)
        return weights, [self.factors[d][:, kept] - self._means[d, kept] for d in term]


def terms_up_to(order: int, dimensions: int) -> list[Term]:
    return [term for size in range(1, order + 1) for term in combinations(range(dimensions), size)]


def products(factors: list[np.ndarray], codes: np.ndarray) -> np.ndarray:
    """Each product at each of `codes`, as (trials, products)."""
    result = factors[0][codes[:, 0]]
    for factor, column in zip(factors[1:], codes.T[1:], strict=True):
        result *= factor[column]
    return result


def in_blocks(rows: np.ndarray, width: int) -> list[np.ndarray]:
    """Split `rows`, so that working on `width` numbers for each row stays within the cache."""
    step = max(16, _ENTRIES_PER_BLOCK // width)
    return np.split(rows, range(step, len(rows), step))
