"""The statistics under functional ANOVA, each against something independent."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.stats.contingency import association, crosstab
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import PairwiseKernel
from threadpoolctl import threadpool_info

from odyssey.space import Range
from odyssey.stats import measures
from odyssey.stats.blowups import tame
from odyssey.stats.models import Axis, Grid, SumOfProducts, terms_up_to
from odyssey.stats.process import Evidence, Process, likeliest_kernel
from odyssey.stats.trees import Boosted, Forest

seeds = st.integers(0, 1000)


def even_axes(*sizes):
    return [Axis(np.full(size, 1 / size), np.linspace(0, 1, size)) for size in sizes]


def all_codes(axes):
    return np.indices([len(axis.weights) for axis in axes]).reshape(len(axes), -1).T


def sample(n=60):
    rng = np.random.default_rng(0)
    axes = [*even_axes(12, 9), measures.categories(np.arange(4)).axis]
    codes = rng.permutation(all_codes(axes))[:n]
    return axes, codes, np.sin(codes[:, 0] / 3) * codes[:, 1] + codes[:, 2] % 2 + rng.normal(0, 0.3, n)


@given(seeds)
def test_both_models_match_the_classical_anova_of_the_full_grid(seed):
    rng, axes = np.random.default_rng(seed), even_axes(2, 3, 4)
    factors, weights = [rng.normal(size=(size, 40)) for size in (2, 3, 4)], rng.normal(size=40)
    f, codes = np.einsum("j,aj,bj,cj->abc", weights, *factors), all_codes(axes)
    first, last = f.mean((1, 2)).var(), f.mean((0, 1)).var()
    for model in SumOfProducts(axes, factors, weights), Grid(axes, codes, f.ravel()):
        parts = {term: model.part(term, codes)[0] for term in terms_up_to(3, 3)}
        whole, totals = model.variances()
        assert [parts[0,], parts[0, 2]] == pytest.approx([first, f.mean(1).var() - first - last])
        assert [whole, sum(parts.values())] == pytest.approx([f.var(), f.var()])
        assert totals == pytest.approx([f.var(d).mean() for d in range(3)])


def test_a_node_of_double_weight_is_as_two_nodes():
    factors = [np.random.default_rng(d).normal(size=(3, 5)) for d in range(2)]
    weighted = SumOfProducts([Axis(np.array([0.5, 0.25, 0.25]), np.arange(3))] * 2, factors, np.ones(5))
    doubled = SumOfProducts(even_axes(4, 4), [factor[[0, 0, 1, 2]] for factor in factors], np.ones(5))
    assert np.hstack(weighted.variances()) == pytest.approx(np.hstack(doubled.variances()))


def test_the_process_predicts_what_scikit_learns_does():
    axes, codes, y = sample()
    kernel = likeliest_kernel(axes, codes, y)

    def covariance(a, b, **_):
        return np.prod([1 + table[int(i), int(j)] for table, i, j in zip(kernel.tables, a, b, strict=True)])

    peer = GaussianProcessRegressor(PairwiseKernel(metric=covariance), alpha=kernel.noise, optimizer=None)
    new = all_codes(axes)[::17]
    expected = peer.fit(codes, y - y.mean()).predict(new) + y.mean()
    assert Process(axes, codes, y, kernel).predict(new) == pytest.approx(expected, abs=1e-3)


def test_the_gradient_of_the_evidence():
    evidence, theta = Evidence(*sample()), np.random.default_rng(0).normal(-1, 0.5, 10)
    assert evidence(theta)[1] == pytest.approx(approx_fprime(theta, lambda t: evidence(t)[0], 1e-7), abs=1e-5)


def test_trees_as_sums_of_products_predict_what_scikit_learn_does():
    axes, codes, y = sample(200)
    boosted, forest, new = Boosted(axes, codes, y, 20), Forest(axes, codes, y), all_codes(axes)
    assert boosted.model().predict(new) == pytest.approx(boosted.predict(new))
    trees = list(forest.models())
    assert np.mean([tree.predict(new) for tree in trees], 0) == pytest.approx(forest.predict(new))
    exact = Grid(axes, new, trees[0].predict(new)).variances()
    assert np.hstack(trees[0].variances()) == pytest.approx(np.hstack(exact), rel=0.05)


def test_boosting_runs_on_one_thread(monkeypatch):
    """Beside a running study, OpenMP's spinning threads turn seconds into minutes."""
    threads, fit = [], HistGradientBoostingRegressor.fit

    def counting(*arguments):
        threads.extend(pool["num_threads"] for pool in threadpool_info() if "scikit" in pool["filepath"])
        return fit(*arguments)

    monkeypatch.setattr(HistGradientBoostingRegressor, "fit", counting)
    Boosted(*sample(), 2)
    assert set(threads) == {1}


@pytest.mark.parametrize(
    "truth",
    [
        Range(low=-1.0, high=3.0),
        Range(low=1e-6, high=1e-2, scale="log"),
        Range(low=0.0, high=0.99, scale="log-complement"),
        Range(low=20, high=200, scale="log"),
    ],
)
def test_the_sampled_distribution_is_inferred(truth):
    values = np.array([truth.at(u) for u in np.random.default_rng(0).random(200)], float)
    found = measures.infer(values, 200)
    assert (found.scale, found.even, "integers" in found.description) == (truth.scale, True, truth.integer)
    assert found.axis.weights.sum() == pytest.approx(1)
    assert found.axis.weights @ truth.quantile(np.array(found.values)) == pytest.approx(0.5, abs=0.02)


def test_an_uneven_sample_is_its_own_measure():
    values = np.random.default_rng(0).normal(size=400)
    found = measures.infer(values, 400)
    assert not found.even
    assert found.axis.weights @ np.square(found.values) == pytest.approx(values.var(), rel=0.1)


def test_association_is_cramers_v():
    first, noise = np.random.default_rng(0).integers(4, size=(2, 20_000))
    second = np.where(noise == 0, 0, first)
    assert measures.association(first, second) == pytest.approx(
        association(crosstab(first, second)[1]), abs=1e-3
    )


@given(seeds, st.floats(0.1, 3))
def test_a_heavy_tail_stays(seed, deviation):
    tail = np.random.default_rng(seed).lognormal(0, deviation, 200)
    assert (tame(tail).losses == tail).all()


def test_blow_ups_are_capped():
    tamed = tame(np.array([8.5, 9, 9.5, 10, 10.5, 12, 40, 1700, np.nan]))
    assert tamed.losses.tolist() == [8.5, 9, 9.5, 10, 10.5, 12, 12, 12, 12]
    assert (tamed.diverged.sum(), tamed.blown_up.sum()) == (1, 2)
