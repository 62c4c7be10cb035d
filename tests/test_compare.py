"""The variant tests against SciPy, enumeration and simulation."""

import math
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from helpers import append, made_up_store, new_store, result
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import odyssey
from odyssey import OdysseyError
from odyssey.analysis.trials import trials_of
from odyssey.reporting.variant_blocks import _subsets
from odyssey.search.trials import rows as stored_rows
from odyssey.sources.opening import open_results
from odyssey.stats.budget import expected_best
from odyssey.stats.permutation import Permutations, Sample


def study(shifts, n=100, paired=True, seed=0):
    rng = np.random.default_rng(seed)
    quality = 9 + 3 * rng.random((1 if paired else len(shifts), n)) ** 2 + np.c_[list(shifts.values())]
    valid, test = quality + rng.normal(0, 0.02, (2, len(shifts), n))
    table = {"variant": np.repeat(list(shifts), n), "valid": valid.ravel(), "test": test.ravel()}
    return pd.DataFrame(table | ({"draw": np.tile(np.arange(n), len(shifts))} if paired else {}))


def rows(table, subset="top", **options):
    found = odyssey.compare(table, objective="test", **options)
    return {row.variant: row for row in found.rows if row.subset == subset}


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("fraction", [1, 0.3])
def test_p_is_scipys_for_the_whole_procedure(paired, fraction):
    selection, noise = np.random.default_rng(0).normal(size=(2, 20))
    outcome = selection + 0.5 * noise + 0.5 * (np.arange(20) >= 10)

    def statistic(*sides):
        first, second = (
            outcome[side[np.argsort(selection[side])[: int(10 * fraction)]]].mean() for side in sides
        )
        return abs(second - first)

    sides = np.arange(10), np.arange(10, 20)
    kind = "samples" if paired else "independent"
    peer = stats.permutation_test(sides, statistic, permutation_type=kind, alternative="greater", rng=0)
    found = Permutations((10, 10), paired, 0.05).test(
        *(Sample(selection[s], outcome[s]) for s in sides), fraction
    )
    assert (abs(found.difference), found.p) == pytest.approx((peer.statistic, peer.pvalue), abs=0.02)


def test_on_all_trials_it_agrees_with_t_tests_corrected_for_the_variants():
    table = study({"V": 0, "A": 0.005, "B": 0.3})
    first, second, _ = table.test.to_numpy().reshape(3, -1)
    row, peer = rows(table, "all")["A"], stats.ttest_rel(second, first)
    assert (row.low, row.high) == pytest.approx(peer.confidence_interval(0.975), abs=3e-4)
    assert row.p == pytest.approx(min(2 * peer.pvalue, 1), abs=0.02)
    welch = stats.ttest_ind(table.test[200:], first, equal_var=False)
    row = rows(table, "all")["B"]
    assert (row.welch_t, row.welch_p) == pytest.approx((welch.statistic, 2 * welch.pvalue))


@pytest.mark.parametrize("paired", [True, False])
def test_false_alarms_stay_near_five_per_cent(paired):
    found = [rows(study({"V": 0, "twin": 0}, 60, paired, seed))["twin"] for seed in range(200)]
    assert {row.paired for row in found} == {paired}
    assert 0.015 <= np.mean([row.p <= 0.05 for row in found]) <= 0.09
    assert all((row.p <= 0.05) == (not row.low <= 0 <= row.high) for row in found)


def test_verdicts():
    table = study({"V": 0, "same": 0, "bad": 0.3, "good": -0.3})
    found = rows(table)
    assert {name: row.verdict for name, row in found.items()} == {
        "same": "equivalent",
        "bad": "worse",
        "good": "better",
    }
    assert (found["bad"].n, found["bad"].low < 0.3 < found["bad"].high) == (10, True)
    assert rows(table, margin=0.001)["same"].verdict == "undecided"
    negated = rows(table.assign(valid=-table.valid, test=-table.test), maximize=True)["bad"]
    assert (negated.verdict, negated.p, negated.low) == ("worse", found["bad"].p, -found["bad"].high)
    assert rows(table.sample(frac=1, random_state=0)) == found


def test_a_few_trials_prove_no_equivalence():
    assert rows(study({"V": 0, "same": 0}, n=3), "all", margin=100)["same"].verdict == "undecided"


def test_nothing_is_selected_on_the_test_metric():
    table = study({"V": 0, "A": 0})
    assert rows(table.assign(valid=-table.test))["A"].mean == pytest.approx(
        table.test[100:].nlargest(10).mean()
    )
    assert rows(table.assign(valid=1.0).sort_values("test"))["A"].mean > table.test.quantile(0.3)
    assert rows(table.drop(columns="valid")) == {}
    with pytest.raises(OdysseyError, match="never selected on a test metric"):
        rows(table, select="test")


def test_bad_trials_count_against_their_variant():
    table = study({"V": 0, "A": 0})
    table.loc[100:114, "test"], table.loc[115:120, "test"] = np.nan, 1700
    found = odyssey.compare(table, objective="test")
    row = found.rows[-1]
    assert (row.subset, row.n, row.verdict) == ("all", 100, "worse")
    assert row.mean < 12 < row.untreated_mean
    assert [(own.no_result, own.blown_up) for own in found.variants] == [(0, 0), (15, 6)]


def seeds(n, **means):
    noise = np.random.default_rng(0).normal(0, 0.002, n * len(means))
    table = {"variant": np.repeat(list(means), n), "seed": np.tile(range(n), len(means))}
    return pd.DataFrame(table | {"test": np.repeat(list(means.values()), n) + noise})


def test_capping_earns_no_verdict():
    table = seeds(20, V=1, flaky=0.98)
    table.loc[32:, "test"] = 500
    row = rows(table, "all")["flaky"]
    assert (row.verdict, row.n_bad, row.within_margin) == ("undecided", 8, False)
    assert rows(table, "all", baseline="flaky")["V"].verdict == "undecided"


def test_crashing_on_bad_draws_earns_no_verdict():
    table = study({"V": 0, "A": 0}, paired=False)
    table["status"] = np.where((table.variant == "A") & (table.test > 9.8), "failed", "ok")
    found = odyssey.compare(table, objective="test")
    assert (found.rows[-1].p < 0.05, found.rows[-1].verdict) == (True, "undecided")
    assert "trials of A crashed or were pruned, against 0 of 100 of V" in found.cautions[0]


def test_a_variant_that_is_steadily_far_worse_has_not_blown_up():
    table = seeds(10, V=0.1, same=0.1, broken=2.3)
    assert rows(table, "all")["broken"].difference == pytest.approx(2.2, abs=0.01)
    assert odyssey.importance(table).total["variant"] > 0.99


def test_five_seeds_are_too_few_for_pairs():
    table = seeds(5, V=0.2, A=0.1)
    assert rows(table, "all")["A"].verdict == "better"
    assert odyssey.compare(table, pair="seed").cautions == ["A has too few trials for any verdict."]


@given(st.integers(0, 1000), st.integers(1, 7))
def test_the_expected_best_is_the_mean_over_all_smaller_searches(seed, budget):
    sample = Sample(*np.random.default_rng(seed).normal(size=(2, 7)))
    picks = [min(chosen, key=lambda n: sample.selection[n]) for chosen in combinations(range(7), budget)]
    assert expected_best(sample, budget) == pytest.approx(sample.outcome[picks].mean())


def test_a_store_is_compared_within_each_level(tmp_path):
    def surface(trial):
        return 9 + math.sin(trial.number) + (trial.variant == "NP" and trial.levels["batch_size"] == 8)

    store = made_up_store(
        tmp_path, surface, variants=["V", "NP"], trials=12, params={"batch_size": {"each": [1, 8]}}
    )
    found = odyssey.compare(store, where="NOT (variant = 'NP' AND trial = 11)")
    every = [
        (row.level, row.verdict, row.n, row.paired, row.n_params) for row in found.rows if row.subset == "all"
    ]
    assert every == [
        ({"batch_size": 1}, "equivalent", 11, True, 100),
        ({"batch_size": 8}, "worse", 11, True, 100),
    ]
    by_size = odyssey.compare(store, by="batch_size", where="variant = 'NP'").rows[-1]
    assert (by_size.variant, by_size.difference, by_size.paired) == ("8", pytest.approx(1), True)
    assert [row.level for row in odyssey.compare(store, by="batch_size").rows[::2]] == [
        {"variant": v} for v in ("NP", "V")
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"baseline": "W"}, "Unknown baseline 'W'"),
        ({"pair": "variant"}, "V has variant V twice"),
        ({"margin": -1}, "from 0 up"),
        ({"by": "valid"}, "the limit for --by is 100"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(OdysseyError, match=message):
        rows(study({"V": 0, "A": 0}), **options)


def test_crashes_at_one_level_withhold_no_verdict_at_another(tmp_path):
    params = {"input_noise": {"low": 0.0, "high": 1.0}, "depth": {"each": [1, 2]}}
    writer, trials = new_store(tmp_path, variants=["V", "NP"], trials=40, paired=False, params=params)
    for trial in trials:
        crashed = trial.key[:2] == ("NP", 2) and trial.number >= 10
        metric = 5 + trial.settings.input_noise - 2 * (trial.variant == "NP")
        append(writer, *stored_rows("s", trial, "out of memory" if crashed else result(metric)))
    verdicts = {
        row.level["depth"]: row.verdict for row in odyssey.compare(tmp_path).rows if row.subset == "all"
    }
    assert verdicts == {1: "better", 2: "undecided"}


def test_the_reports_boxes_break_ties_as_the_tests_do():
    table = {
        "variant": ["V"] * 40 + ["NP"] * 40,
        "valid_loss": np.ones(80),
        "test_loss": np.arange(80.0),
        "x": np.arange(80) % 7,
    }
    found = odyssey.compare(table, objective="test_loss")
    boxes = _subsets(trials_of(open_results(table), "test_loss", False, None), found, ["V", "NP"])["top"]
    assert [boxes[name].mean() for name in ("V", "NP")] == [found.rows[0].baseline_mean, found.rows[0].mean]
