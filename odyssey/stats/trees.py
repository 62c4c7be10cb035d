"""Scikit-learn's tree ensembles as sums of products: each leaf is a box, a product of intervals."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import qmc
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from threadpoolctl import ThreadpoolController

from odyssey.stats.models import Axis, SumOfProducts

MOST_ROUNDS = 120
_FOREST_SIZE = 100
_POINTS_FOR_TOTALS = 2**11
# Made once scikit-learn's OpenMP is loaded. Its threads spin, and are 50 times slower beside a busy core.
_one_thread = ThreadpoolController().wrap(limits=1)


class Splits(NamedTuple):
    """The nodes of one tree or several. A leaf has a negative feature."""

    feature: np.ndarray
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray


class Ensemble:
    """Trees split on order, so categories are put in the order of their means."""

    @_one_thread
    def __init__(self, axes: list[Axis], codes: np.ndarray, y: np.ndarray, regressor: Any) -> None:
        self.axes, self._ranks = axes, []
        self._mean, self._deviation = y.mean(), y.std() or 1.0
        y = (y - self._mean) / self._deviation
        for axis, column in zip(axes, codes.T, strict=True):
            size = len(axis.weights)
            means = np.bincount(column, y, size) / np.maximum(np.bincount(column, minlength=size), 1)
            self._ranks.append(np.arange(size) if axis.ordered else means.argsort().argsort())
        self._regressor = regressor.fit(self._inputs(codes), y)

    @_one_thread
    def predict(self, codes: np.ndarray) -> np.ndarray:
        return self._mean + self._deviation * self._regressor.predict(self._inputs(codes))

    def _inputs(self, codes: np.ndarray) -> np.ndarray:
        return np.column_stack([ranks[column] for ranks, column in zip(self._ranks, codes.T, strict=True)])

    def _boxes(self, splits: Splits, roots: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        """Which nodes of each axis lie in each leaf, and the leaves' values."""
        nodes, leaves = roots, []
        ends = np.tile([[-np.inf], [np.inf]], (len(roots), 1, len(self.axes)))
        while len(nodes):
            leaf = splits.feature[nodes] < 0
            leaves.append((nodes[leaf], ends[leaf]))
            nodes, left, right = nodes[~leaf], ends[~leaf], ends[~leaf]
            rows, feature = np.arange(len(nodes)), splits.feature[nodes]
            left[rows, 1, feature] = right[rows, 0, feature] = splits.threshold[nodes]
            nodes, ends = np.r_[splits.left[nodes], splits.right[nodes]], np.r_[left, right]
        nodes, ends = map(np.concatenate, zip(*leaves, strict=True))
        inside = [
            (ends[:, 0, d] < r[:, None]) & (r[:, None] <= ends[:, 1, d]) for d, r in enumerate(self._ranks)
        ]
        return [factor.astype(float) for factor in inside], self._deviation * splits.value[nodes]


class Boosted(Ensemble):
    def __init__(self, axes: list[Axis], codes: np.ndarray, y: np.ndarray, rounds: int) -> None:
        regressor = HistGradientBoostingRegressor(
            learning_rate=0.15,
            max_iter=rounds,
            max_leaf_nodes=int(np.clip(np.sqrt(len(y)) / 3, 5, 48)),
            min_samples_leaf=int(np.clip(len(y) / 100, 3, 10)),
            early_stopping=False,
            random_state=0,
        )
        super().__init__(axes, codes, y, regressor)

    @_one_thread
    def predict_by_round(self, codes: np.ndarray) -> np.ndarray:
        stages = self._regressor.staged_predict(self._inputs(codes))
        return self._mean + self._deviation * np.array(list(stages))

    def model(self) -> SumOfProducts:
        # Scikit-learn has no public view of these trees. A test compares the result with its predictions.
        trees = [predictor.nodes for (predictor,) in self._regressor._predictors]
        sizes = np.array([len(tree) for tree in trees])
        roots, nodes = sizes.cumsum() - sizes, np.concatenate(trees)
        left, right = (nodes[side] + roots.repeat(sizes) for side in ("left", "right"))
        feature = np.where(nodes["is_leaf"], -1, nodes["feature_idx"])
        factors, values = self._boxes(
            Splits(feature, nodes["num_threshold"], left, right, nodes["value"]), roots
        )
        # Each tree's leaves cover the space once.
        return SumOfProducts(self.axes, factors, values + self._mean / len(trees))


class Forest(Ensemble):
    """The paper's surrogate: fully grown trees on bootstrap samples."""

    def __init__(self, axes: list[Axis], codes: np.ndarray, y: np.ndarray) -> None:
        super().__init__(axes, codes, y, RandomForestRegressor(_FOREST_SIZE, random_state=0))

    def models(self) -> Iterator[SumOfProducts]:
        uniform = qmc.Sobol(2 * len(self.axes), rng=0).random(_POINTS_FOR_TOTALS).T
        draws = [a.weights.cumsum()[:-1].searchsorted(u) for a, u in zip(self.axes * 2, uniform, strict=True)]
        first, second = (self._inputs(codes) for codes in np.split(np.column_stack(draws), 2, axis=1))
        redrawn = [np.where(alone, second, first) for alone in np.eye(len(self.axes), dtype=bool)]
        for estimator in self._regressor.estimators_:
            tree = estimator.tree_
            splits = Splits(
                tree.feature, tree.threshold, tree.children_left, tree.children_right, tree.value.ravel()
            )
            factors, values = self._boxes(splits, np.array([0]))
            base, *others = self._deviation * estimator.predict(np.vstack([first, *redrawn])).reshape(
                -1, len(first)
            )
            yield _Tree(self.axes, factors, values + self._mean, ((others - base) ** 2).mean(1) / 2)


class _Tree(SumOfProducts):
    """Too many leaves to sum over their pairs. They are disjoint, so only the totals need sampling."""

    def __init__(
        self, axes: list[Axis], factors: list[np.ndarray], values: np.ndarray, totals: np.ndarray
    ) -> None:
        super().__init__(axes, factors, values)
        self._totals = totals

    def variances(self) -> tuple[float, np.ndarray]:
        return float(self._means.prod(0) @ (self.weights - self.effect(())) ** 2), self._totals
