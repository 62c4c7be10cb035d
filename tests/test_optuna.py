"""Optuna's studies in and out, and the cases that its own fANOVA gets wrong."""

import math

import numpy as np
import optuna
import pytest
from helpers import cli, made_up_store, shares
from optuna.importance import get_param_importances

import odyssey
from odyssey import OdysseyError

optuna.logging.set_verbosity(optuna.logging.ERROR)


def searched(objective, n=100, **options):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0), **options)
    study.optimize(objective, n)
    return study


def units(trial, names="abc"):
    return [trial.suggest_float(name, 0, 1) for name in names]


def evaluated(study, **options):
    return odyssey.FanovaEvaluator(**options).evaluate(study)


def test_a_rate_that_matters_in_its_lower_decades():
    def objective(trial):
        """The first part has a variance of 5/12, and the second of 1/48."""
        rate = trial.suggest_float("rate", 1e-6, 1e-2, log=True)
        return max(-4 - math.log10(rate), 0) + 0.5 * trial.suggest_float("a", 0, 1)

    study = searched(objective)
    assert get_param_importances(study, evaluator=odyssey.FanovaEvaluator())["rate"] == pytest.approx(
        20 / 21, abs=0.01
    )
    assert shares(odyssey.importance(study.trials_dataframe()))["rate"] == pytest.approx(20 / 21, abs=0.01)


def test_one_of_nine_categories_differs():
    study = searched(lambda t: (t.suggest_categorical("kind", list("ABCDEFGHI")) == "E") + units(t, "a")[0])
    assert evaluated(study)["kind"] == pytest.approx((8 / 81) / (8 / 81 + 1 / 12), abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_pure_noise(seed, caplog):
    rng = np.random.default_rng(seed)
    assert evaluated(searched(lambda t: 0 * sum(units(t)) + rng.normal(), 60)) == dict.fromkeys("abc", 0)
    assert "no better than chance" in caplog.text


def test_a_pure_interaction():
    study = searched(lambda t: math.prod(u - 0.5 for u in units(t)[:2]), 60)
    assert evaluated(study) == dict.fromkeys("abc", 0)
    assert evaluated(study, effect="total") == pytest.approx({"a": 1, "b": 1, "c": 0}, abs=0.01)
    assert shares(odyssey.importance(study))["a x b"] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("sign", [1, -1])
def test_one_parameter_causes_every_divergence(sign):
    def objective(trial):
        """Half of the trials count as 1, which gives `a` 1/16 of a variance of 5/48."""
        a, b, _ = units(trial)
        return math.nan if a > 0.5 else sign * b

    study = searched(objective, 150, direction="minimize" if sign == 1 else "maximize")
    assert evaluated(study)["a"] == pytest.approx(0.6, abs=0.06)
    assert odyssey.FanovaEvaluator().evaluate(study, ["a"], target=lambda t: t.value) == {
        "a": evaluated(study)["a"]
    }


def test_one_trial_at_a_million():
    found = odyssey.importance(searched(lambda t: units(t)[0] + 1e6 * (t.number == 7)))
    assert shares(found)["a"] > 0.9
    assert (found.bad_trials.blown_up, found.untreated.informative) == (1, False)


def test_a_constant_objective_and_a_tiny_one():
    assert evaluated(searched(lambda t: 0 * sum(units(t)) + 3, 20)) == dict.fromkeys("abc", 0)
    tiny = searched(lambda t: 1e-9 * np.dot([2, 1, 0], units(t)), 40)
    assert evaluated(tiny) == pytest.approx({"a": 0.8, "b": 0.2, "c": 0}, abs=0.01)


def test_an_adaptive_search_gets_no_verdict():
    def objective(trial):
        trial.suggest_categorical("variant", ["A", "B"])
        return sum((u - 0.3) ** 2 for u in units(trial))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, 100)
    found = odyssey.compare(study)
    assert ({row.verdict for row in found.rows}, "adaptive" in found.cautions[0]) == ({"undecided"}, True)
    assert not odyssey.compare(searched(objective)).cautions


def test_several_objectives():
    study = searched(lambda t: units(t)[:2], 30, directions=["minimize", "maximize"])
    found = odyssey.importance(study, objective="values_1")
    assert (found.maximize, found.terms[0].name) == (True, "b")
    with pytest.raises(ValueError, match="several objectives"):
        evaluated(study)


@pytest.mark.parametrize("name", ["my study?#%41.db", "study.log"])
def test_export_and_read_back(tmp_path, name):
    def surface(trial):
        return None if trial.number == 3 else math.log(trial.settings.learning_rate)

    store, storage = (
        made_up_store(tmp_path / "store", surface, variants=["V", "NP"], trials=15),
        tmp_path / name,
    )
    assert [odyssey.export_optuna(store, storage) for _ in range(2)] == [30, 0]
    before = storage.read_bytes()
    found = odyssey.importance(storage, where="state = 'COMPLETE'")
    assert (found.n_trials, found.terms[0].name) == (28, "learning_rate")
    assert storage.read_bytes() == before
    other = made_up_store(tmp_path / "other", surface, trials=2)
    with pytest.raises(OdysseyError, match="a different study named 'made-up'"):
        odyssey.export_optuna(other, storage)
    odyssey.export_optuna(other, storage, study="second")
    with pytest.raises(OdysseyError, match="Pick one with --study: made-up, second"):
        odyssey.importance(storage)
    assert odyssey.importance(storage, study="second").n_trials == 2


def test_optuna_opens_what_the_command_exports(tmp_path):
    store, url = (
        made_up_store(tmp_path / "store", lambda t: 5.0 - t.number, trials=3),
        f"sqlite:///{tmp_path}/o.db",
    )
    assert cli("export", "optuna", store, url).returncode == 0
    storage = optuna.storages.RDBStorage(url)
    best = optuna.load_study(study_name="made-up", storage=storage).best_trial
    storage.engine.dispose()
    assert (best.value, best.params["variant"], best.user_attrs["key"]) == (3, "V", ["V", 2])


def test_what_is_not_a_storage_is_left_alone(tmp_path):
    for name in ("notes.db", "train.log"):
        (tmp_path / name).write_text("epoch 1\nepoch 2\n")
        with pytest.raises(OdysseyError, match="as an Optuna storage"):
            odyssey.importance(tmp_path / name)
    with pytest.raises(OdysseyError, match="no file"):
        odyssey.importance(f"sqlite:///{tmp_path}/missing.db")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.db", "train.log"]
