"""Functional ANOVA (Hutter, Hoos and Leyton-Brown 2014) of a surrogate, under the sampled measure."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from odyssey.stats.models import Axis, Model, Term, terms_up_to
from odyssey.stats.surrogates import Fit, fit

FEWEST_GROUPS = 8
_MOST_PAIRS = 10
_RESAMPLES = 1000
_MOST_RESAMPLED_GROUPS = 2000
_BAND_WINDOW = 0.08
# Both set by simulation, for a coverage of 95%: a sample tends to lack the rare large errors.
_WIDENING = 1.2
_MISSED_RANGE = -0.5, 2.5  # times the expected


class Share(NamedTuple):
    """A fraction of the variance, and its 95% interval."""

    share: float
    low: float
    high: float


class Decomposition(NamedTuple):
    method: str
    r2: float
    informative: bool  # the surrogate predicts better than chance
    terms: dict[Term, Share]
    totals: list[float]  # each axis with all of its interactions
    effects: dict[Term, np.ndarray]  # of the mean, the axes, and the largest pairs in order
    bands: list[np.ndarray]  # half the width of each marginal's 95% band


def fanova(
    axes: list[Axis],
    codes: np.ndarray,
    y: np.ndarray,
    groups: np.ndarray,
    method: str = "auto",
    order: int = 2,
) -> Decomposition:
    """Share out the variance of `y`. Trials of one group are held out, and resampled, together.

    A code of -1 says that the trial had no use for that setting.
    """
    rng, terms = np.random.default_rng(0), terms_up_to(order, len(axes))
    codes, y, groups = _shuffled(axes, codes, y, groups, rng)
    mean, deviation = y.mean(), np.ptp(y) * (y / np.ptp(y)).std()  # a blow-up's square may overflow
    # On matrices this small, threads only get in each other's way.
    with threadpool_limits(1):
        found = fit(axes, codes, (y - mean) / deviation, groups, method)
        errors = _Errors(found, codes, groups)
        tables = [_shares(model, terms, found, errors, rng) for model in found.models()]
        shares, totals, spreads = (np.array(column) for column in zip(*tables, strict=True))
        share = shares.mean(0)
        pairs = [terms[n] for n in np.argsort(-share, kind="stable") if len(terms[n]) == 2]
        wanted = [(), *terms_up_to(1, len(axes)), *pairs[:_MOST_PAIRS]]
        effects = zip(*([model.effect(term) for term in wanted] for model in found.models()), strict=True)
        means = {term: deviation * np.mean(each, 0) for term, each in zip(wanted, effects, strict=True)}
        doubts = [errors.doubt(d, axis) for d, axis in enumerate(axes)]
        if found.process:
            doubts = [np.maximum(own, found.process.doubt(d)) for d, own in enumerate(doubts)]
    # A forest's intervals are the spread of its trees.
    low, high = np.quantile(shares if found.method == "paper" else spreads[0], [0.025, 0.975], axis=0)
    ends = np.clip([share, np.minimum(low, share), np.maximum(high, share)], 0, 1).T.tolist()
    # By chance alone, n times a squared correlation passes 4 in one case out of twenty.
    chance = max(0.02, 4 / len(np.unique(groups[found.held])))
    return Decomposition(
        found.method,
        float(found.r2),
        bool(found.r2 == 1 or found.r2 > chance),
        {term: Share(*row) for term, row in zip(terms, ends, strict=True)},
        totals.mean(0).clip(0, 1).tolist(),
        means | {(): means[()] + mean},
        [1.96 * deviation * np.sqrt(variance) for variance in doubts],
    )


def _shuffled(
    axes: list[Axis], codes: np.ndarray, y: np.ndarray, groups: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The trials in a random order, and their groups with random numbers, whatever order they came in."""
    order = np.lexsort([groups, y, *codes.T])[rng.permutation(len(y))]
    codes = codes[order]
    _, first, numbers = np.unique(groups[order], return_index=True, return_inverse=True)
    # A trial that had no use for a setting is one that drew a value and ignored it.
    for column, axis in zip(codes.T, axes, strict=True):
        column[column < 0] = rng.choice(len(axis.weights), (column < 0).sum(), p=axis.weights)
    return codes, y[order], first.argsort().argsort()[numbers]


class _Errors:
    """The held-out errors, which stand for those of the fit to all trials."""

    def __init__(self, found: Fit, codes: np.ndarray, groups: np.ndarray) -> None:
        numbers = np.unique(groups[found.held], return_inverse=True)[1]
        kept = numbers < _MOST_RESAMPLED_GROUPS
        self.codes, self._share = codes[found.held[kept]], kept.sum() / len(codes)
        self._usual = (found.errors**2).mean()
        self._by_group = csr_array((found.errors[kept], (numbers[kept], np.arange(kept.sum()))))

    def resampled_means(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """What the mean of error times each column of `values` might have been, less what it was."""
        sums = self._by_group @ values
        weights = rng.standard_normal((_RESAMPLES, len(sums)))
        return weights @ (sums - sums.mean(0)) * np.sqrt(self._share) / len(values)

    def doubt(self, d: int, axis: Axis) -> np.ndarray:
        """The variance of the mean error near each node."""
        nearness = np.exp(
            -0.5 * ((axis.positions[self.codes[:, d], None] - axis.positions) / _BAND_WINDOW) ** 2
        )
        near = nearness.sum(0)
        # One more error of the usual size, so that a node with few trials near it does not seem certain.
        squares = ((self._by_group @ nearness) ** 2).sum(0) + self._usual
        return squares * self._share / np.maximum(near**2, self._share)


def _shares(
    model: Model, terms: list[Term], found: Fit, errors: _Errors, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms' shares, the axes' total shares, and resamples of the former.

    If the truth is the model plus e, a term's variance is the model's, plus 2 mean(effect * e), plus
    e's own. The second is resampled from the held-out errors. The third is what the process expects
    to have missed, which is known only roughly.
    """
    whole, totals = model.variances()
    variances, values = zip(*(model.part(term, errors.codes) for term in terms), strict=True)
    # The higher orders count as one more term.
    known = np.array([*variances, max(whole - sum(variances), 1e-300)])
    if found.method == "paper":
        return known[:-1] / known.sum(), totals / known.sum(), np.empty(0)
    missed, missed_totals = np.zeros_like(known), np.zeros_like(totals)
    if found.process:
        by_term, in_all, by_total = found.process.missed(terms)
        likely = np.clip(in_all - found.gain, 0, (found.errors**2).mean()) / (in_all or 1)
        missed, missed_totals = likely * np.append(by_term, max(in_all - by_term.sum(), 0)), likely * by_total
    higher = model.predict(errors.codes) - model.effect(()) - sum(values)
    resampled = known + 2 * _WIDENING * errors.resampled_means(np.column_stack([*values, higher]), rng)
    resampled = np.maximum(resampled + missed * rng.uniform(*_MISSED_RANGE, (_RESAMPLES, 1)), 1e-300)
    best = known + missed
    spread = resampled[:, :-1] / resampled.sum(1, keepdims=True)
    return best[:-1] / best.sum(), (totals + missed_totals) / best.sum(), spread
