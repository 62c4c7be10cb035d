"""Importance against closed forms, and what must not change it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import shares, uniform_table

import odyssey
from odyssey import OdysseyError

ISHIGAMI = {"a": 0.3139, "b": 0.4424, "c": 0, "a x b": 0, "a x c": 0.2437, "b x c": 0}


def table_of(function, n, seed=0, names="abc"):
    columns = uniform_table(n, seed, names)
    return pd.DataFrame(columns | {"loss": function(*columns.values())})


def ishigami(*unit):
    a, b, c = (np.pi * (2 * u - 1) for u in unit)
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def test_ishigami():
    found = odyssey.importance(table_of(ishigami, 200), maximize=True)
    assert shares(found) == pytest.approx(ISHIGAMI, abs=0.02)
    assert found.total == pytest.approx({"a": 0.5576, "b": 0.4424, "c": 0.2437}, abs=0.02)
    curve, pair = found.marginals["b"], found.pairs[0]
    assert curve.mean == pytest.approx(7 * np.sin(2 * np.pi * np.array(curve.values)) ** 2, abs=0.3)
    a, c = np.pi * (2 * np.array(pair.values) - 1)
    assert pair.params == ["a", "c"]
    for table, true in [
        (pair.interaction, 0.1 * np.outer(np.sin(a), c**4 - np.pi**4 / 5)),
        (pair.marginal, 3.5 + np.outer(np.sin(a), 1 + 0.1 * c**4)),
    ]:
        assert np.mean((table - true) ** 2) < 0.03 * true.var()


@pytest.mark.parametrize(("method", "tolerance"), [("trees", 0.04), ("paper", 0.1)])
def test_the_other_surrogates(method, tolerance):
    found = odyssey.importance(table_of(ishigami, 1200), method=method)
    assert found.method == method
    assert shares(found) == pytest.approx(ISHIGAMI, abs=tolerance)


def test_trees_are_chosen_for_steps():
    found = odyssey.importance(table_of(lambda a, b, c: 1.0 * (a > 0.5) * (b > 0.5), 600))
    assert found.method == "trees"
    assert [shares(found)[name] for name in ("a", "b", "a x b")] == pytest.approx([1 / 3] * 3, abs=0.02)


def test_higher_orders_and_the_remainder():
    table = table_of(lambda a, b, c: 6 * (2 * a - 1) * (2 * b - 1) * (2 * c - 1) + 4 * a, 80)
    assert odyssey.importance(table).remainder == pytest.approx(0.5, abs=0.02)
    assert shares(odyssey.importance(table, order=3))["a x b x c"] == pytest.approx(0.5, abs=0.02)


def test_intervals_and_bands_hold_the_truth_and_shrink_with_more_trials():
    def analyse(n, seed):
        noise = np.random.default_rng(seed + 100).normal(0, 0.2, n)
        found = odyssey.importance(table_of(lambda a, b: 2 * a + b + noise, n, seed, "ab"), method="gp")
        term, curve = found.terms[0], found.marginals["a"]
        true = 2 * np.array(curve.values) + 0.5
        return (
            term.low < 0.8 < term.high,
            np.mean((curve.low < true) & (true < curve.high)),
            term.high - term.low,
        )

    few = np.mean([analyse(50, seed) for seed in range(20)], 0)
    assert min(few[:2]) >= 0.85
    assert analyse(200, 0)[2] < 0.65 * few[2]


def test_a_conditional_setting():
    """Where it is used, it has a variance of 1. So it has 1/4 alone, and 1/4 with its parent."""
    a, b, _ = uniform_table(120).values()
    deep = a > 0.5
    table = {"layers": 1 + deep, "width": np.where(deep, b, np.nan), "loss": deep * (1 + 12**0.5 * (b - 0.5))}
    found = odyssey.importance(table)
    assert shares(found) == pytest.approx(
        {"layers": 1 / 3, "width": 1 / 3, "layers x width": 1 / 3}, abs=0.04
    )
    assert "depends on layers" in found.settings["width"]


def test_a_blank_that_nothing_explains_is_a_level():
    depth, size = np.meshgrid([1, 2, np.nan], [10, 20])
    loss = np.isnan(depth) + size / 10
    found = odyssey.importance({"depth": depth.ravel(), "size": size.ravel(), "loss": loss.ravel()})
    assert shares(found)["depth"] == pytest.approx((2 / 9) / (2 / 9 + 1 / 4))
    assert found.marginals["depth"].values == [1, 2, None]


def test_categories_have_equal_weight_however_they_were_drawn():
    a, b, _ = uniform_table(150).values()
    found = odyssey.importance(
        {"kind": np.where(a < 0.1, "rare", "usual"), "b": b, "loss": (a < 0.1) + 3**0.5 * b}
    )
    assert shares(found)["kind"] == pytest.approx(0.5, abs=0.02)


def test_what_changes_nothing():
    noise = np.random.default_rng(1).normal(0, 0.1, 70)
    table = table_of(lambda a, b, c: 3 * a**2 + b * c + noise, 70)
    table.loc[3, "loss"], table.loc[4, "loss"] = np.nan, 1e5
    rate = table.assign(a=10 ** (-4 * table.a - 1))
    expected = odyssey.importance(rate)
    assert (expected.bad_trials.no_result, expected.bad_trials.blown_up) == (1, 1)
    for same in (
        odyssey.importance(rate.sample(frac=1, random_state=0)),
        odyssey.importance(pa.table(rate), log="a"),
        odyssey.importance(rate.assign(a=np.log10(rate.a))),
        odyssey.importance(rate.assign(loss=-rate.loss), maximize=True),
        odyssey.importance(rate.assign(constant=7, empty=None, name=[f"run {n}" for n in range(70)])),
    ):
        assert (same.terms, same.r2) == (expected.terms, expected.r2)


def test_column_order_changes_nothing():
    table = table_of(lambda a, b, c: np.floor(3 * a) + b * c, 60)
    found, turned = (odyssey.importance(t) for t in (table, table.iloc[:, ::-1]))
    assert found.total == turned.total


def test_log_and_rank_scales_and_the_best_fraction():
    table = table_of(lambda a, b, c: np.exp(4 * a + 2 * b), 100)
    assert shares(odyssey.importance(table, scale="log"))["a"] == pytest.approx(0.8, abs=0.01)
    ranked = [
        odyssey.importance(t, scale="rank").terms for t in (table, table.assign(loss=np.log(table.loss)))
    ]
    assert ranked[0] == ranked[1]
    with pytest.raises(OdysseyError, match="above 0"):
        odyssey.importance(table.assign(loss=table.loss - 9), scale="log")
    table = table_of(lambda a, b, c: 4 * (a > 0.5) + b, 120)
    assert odyssey.importance(table).terms[0].name == "a"
    assert shares(odyssey.importance(table, best=0.35))["b"] > 0.95


def test_a_frame_with_a_named_index_and_numbered_columns():
    table = table_of(lambda a, b, c: a, 20).set_index("a").set_axis([0, 1, 2], axis=1)
    assert odyssey.importance(table, objective=2).terms[0].name == "a"


def test_one_row_and_no_rows():
    for rows in (1, 0):
        found = odyssey.importance(table_of(ishigami, 5)[:rows])
        assert (found.n_trials, found.terms) == (rows, [])
        assert "it takes 8 draws" in found.notes[-1]


def test_settings_that_were_varied_together_are_named():
    table = table_of(lambda a, b, c: a + c, 60)
    assert "cannot be told apart: a and b." in " ".join(odyssey.importance(table.assign(b=table.a**2)).notes)


def test_limits():
    with pytest.raises(OdysseyError, match="the limit is 100"):
        odyssey.importance(table_of(lambda *x: x[0], 20, names=[f"x{d}" for d in range(101)]))
    with pytest.raises(OdysseyError, match="Lower --order"):
        odyssey.importance(table_of(lambda *x: x[0], 20, names=[f"x{d}" for d in range(30)]), order=4)
