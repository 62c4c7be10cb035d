"""The analysis of stores whose truth is known."""

import math

import pytest
from helpers import PAPER_RANGES, made_up_store, new_store, shares

import odyssey
from odyssey import OdysseyError


def test_shares_are_taken_on_the_sampled_scales(tmp_path):
    def surface(trial):
        """Each term is linear in its setting's quantile, so their variances are as 9 : 4 : 1."""
        s = trial.settings
        return 3 * math.log10(s.learning_rate) / 4 + math.log10(1 - s.momentum) + math.log10(s.hidden_size)

    store = made_up_store(tmp_path, surface, trials=50)
    found = odyssey.importance(store)
    expected = {"learning_rate": 9 / 14, "momentum": 4 / 14, "hidden_size": 1 / 14, "input_noise": 0}
    assert {name: shares(found)[name] for name in expected} == pytest.approx(expected, abs=0.01)
    assert found.total == pytest.approx(expected, abs=0.01)
    assert (found.n_trials, found.r2) == (50, pytest.approx(1, abs=0.01))
    assert shares(odyssey.importance(store, params="momentum")) == {"momentum": shares(found)["momentum"]}
    # Half of the rate's axis is left, with a quarter of its variance.
    upper = odyssey.importance(store, where="learning_rate > 1e-4")
    assert shares(upper)["learning_rate"] == pytest.approx(2.25 / 7.25, abs=0.06)


def test_variants_categories_and_a_setting_that_one_variant_lacks(tmp_path):
    def surface(trial):
        bias = 0 if trial.variant == "NFG" else trial.settings.forget_bias * math.sqrt(3)
        return bias + (trial.variant == "NFG") + (trial.settings.optimizer == "adam")

    params = {"forget_bias": {"low": -1, "high": 1}, "optimizer": {"choices": ["nesterov", "adam"]}}
    found = odyssey.importance(made_up_store(tmp_path, surface, variants=["V", "NFG"], params=params))
    for term in ("variant", "optimizer", "forget_bias", "variant x forget_bias"):
        assert shares(found)[term] == pytest.approx(0.25, abs=0.02)


def test_the_setting_that_causes_every_divergence_leads(tmp_path):
    def surface(trial):
        return None if trial.settings.learning_rate > 1e-4 else trial.settings.input_noise

    found = odyssey.importance(made_up_store(tmp_path, surface, trials=80))
    diverged = odyssey.status(tmp_path).count("diverged")
    assert found.terms[0].params == ["learning_rate"]
    assert found.bad_trials.no_result == diverged
    assert f"{diverged} diverged or have no result" in " ".join(found.notes)
    assert found.untreated.terms[0].params == ["input_noise"]


def test_each_variant_apart_and_another_objective(tmp_path):
    def surface(trial):
        return trial.settings.input_noise if trial.variant == "V" else math.log(trial.settings.learning_rate)

    store = made_up_store(tmp_path, surface, variants=["V", "NP"], trials=30)
    found = odyssey.importance(store, by="variant", objective="valid_metric")
    assert {name: own.terms[0].name for name, own in found.by.items()} == {
        "V": "input_noise",
        "NP": "learning_rate",
    }


def test_paired_trials_are_held_out_together(tmp_path):
    """Each draw has a luck of its own, which its twin in another variant would give away."""
    store = made_up_store(
        tmp_path, lambda t: math.sin(1e3 * t.number**2), variants=["V", "NP", "NFG"], trials=40
    )
    assert not odyssey.importance(store).terms


def test_a_variant_with_its_own_range_takes_the_credit_for_it(tmp_path):
    variants = ["V", {"name": "noisy", "base": "V", "input_noise": {"low": 1.0, "high": 2.0}}]
    found = odyssey.importance(
        made_up_store(tmp_path, lambda t: t.settings.input_noise, variants=variants, trials=30)
    )
    assert shares(found)["variant"] == pytest.approx(0.75, abs=0.02)
    assert "counts towards 'variant'" in " ".join(found.notes)


def test_an_empty_store(tmp_path):
    new_store(tmp_path)
    found = odyssey.importance(tmp_path, by="variant", best=0.5, scale="rank")
    assert (found.n_trials, found.terms) == (0, [])
    assert odyssey.compare(tmp_path).rows == []


@pytest.mark.parametrize(
    ("table", "surface", "reason"),
    [
        ({"trials": 3}, lambda t: float(t.number), "it takes 8 draws"),
        ({"params": {}}, lambda t: float(t.number), "no setting varies"),
        ({"params": PAPER_RANGES}, lambda t: 1.0, "does not vary"),
        ({}, lambda t: None, "no trial has a result"),
    ],
)
def test_it_says_why_nothing_is_ranked(tmp_path, table, surface, reason):
    found = odyssey.importance(made_up_store(tmp_path, surface, **table))
    assert not found.terms
    assert reason in found.notes[-1]


def test_mistakes_are_named(tmp_path):
    store = made_up_store(tmp_path, lambda t: 1.0, trials=1)
    for options, message in [
        ({"objective": "test_metrik"}, "Did you mean 'test_metric'"),
        ({"params": "moment"}, "Did you mean 'momentum'"),
        ({"where": "varient = 'V'"}, "varient"),
        ({"objective": "status"}, "must hold numbers"),
        ({"method": "forest"}, "Valid: auto"),
        ({"scale": "ranks"}, "Did you mean 'rank'"),
        ({"best": 25}, "a fraction"),
        ({"log": "optimizer"}, "not all numbers above 0"),
    ]:
        with pytest.raises(OdysseyError, match=message):
            odyssey.importance(store, **options)
    assert odyssey.importance(store, where="false").n_trials == 0
