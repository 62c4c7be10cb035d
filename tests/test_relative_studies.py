"""What a study file can say about the relatives: their own settings, depth as an axis, and its objective."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROLLS, append, made_up_store, new_store, result
from scipy.stats import entropy
from test_zoo import FRAMES, IMAGES

import odyssey
from odyssey import OdysseyError
from odyssey.datasets.baselines import trivial_loss
from odyssey.search.planning import plan
from odyssey.search.study import parse_study
from odyssey.search.study_file import load_study
from odyssey.search.trials import rows
from odyssey.store.reader import Store
from odyssey.training.settings import Stop
from odyssey.training.trial import Epoch, Progress

AXIS = {"recurrence_depth": {"each": [1, 3]}}


def planned(entries, params, data=ROLLS, **keywords):
    return plan(load_study({"trials": 2, "variants": entries, "params": params}, **keywords), data)


def test_a_cells_setting_under_params_reaches_the_variants_that_have_it_and_is_paired():
    bias = {"gate_bias": {"low": -4.0, "high": -1.0}}
    trials = planned(["RHN", "highway", "GRU", {"name": "own", "base": "RHN", "gate_bias": 0}], bias, IMAGES)
    drawn = [trial.own.get("gate_bias") for trial in trials]
    assert drawn[:2] == drawn[2:4] and drawn[0] != drawn[1] and drawn[4:] == [None, None, 0, 0]
    assert trials[0].kin == trials[1].kin, "a bias needs no program of its own"


def test_an_axis_of_a_cells_own_crosses_all_variants_and_can_stand_for_depth():
    variants = ["RHN", "RNN", {"name": "GRU", "depth": {"same_as": "recurrence_depth"}}]
    trials = [t for t in planned(variants, AXIS | {"param_budget": 2000}) if t.number == 0]
    found = [(t.columns["recurrence_depth"], t.own.get("recurrence_depth"), t.shape.depth) for t in trials]
    assert found == [(1, 1, 1), (3, 3, 1), (1, None, 1), (3, None, 1), (1, None, 1), (3, None, 3)]
    assert trials[0].shape.width > trials[1].shape.width and trials[0].kin != trials[1].kin
    assert len(planned(variants, AXIS, variants="GRU")) == 4


def test_a_stored_study_reads_back_as_itself():
    for name in ("rhn-depth", "highway-depth", "grid-translate"):
        study = load_study(name)
        assert parse_study(study.to_dict()).to_dict() == study.to_dict()
    table = load_study("rhn-depth", variants="GRU").to_dict()
    assert parse_study(table, left_out=None).to_dict() == table


def test_defaults_give_each_network_a_layer_of_its_kind_and_an_idle_setting_is_null():
    found = planned(
        ["highway", "Grid1D", {"name": "flat", "base": "Grid1D", "depth_memory": False}], {}, IMAGES
    )
    assert [(t.shape.depth, t.columns["activation"]) for t in found[::2]] == [
        (3, "relu"),
        (1, None),
        (1, "tanh"),
    ]


def test_a_flat_row_is_an_example_for_feed_forward_networks_alone(tmp_path):
    x = np.random.default_rng(0).normal(size=(200, 2))
    y, x = (x[:, 0] > 0) * 1, x * [1, 1000] + [0, 5000]
    arrays, table = (
        {"task": "classification", "x": x, "y": y},
        pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y}),
    )
    params = {"optimizer": "adam", "learning_rate": 0.01, "batch_size": 16}
    study = {"trials": 1, "variants": ["highway"], "stop": {"max_epochs": 10}, "params": params}
    rows = {"task": "classification", "table": table, "target": "y"}
    assert (
        odyssey.data(study, data=rows).dataset.digest() == odyssey.data(study, data=arrays).dataset.digest()
    )
    assert odyssey.data(study | {"variants": ["highway", "V"]}, data=arrays).dataset.image == (2, 1)
    model = odyssey.load(odyssey.run(study, data=rows, out=tmp_path, quiet=True))
    assert np.mean(model.predict(table[::-1]) == y[::-1]) > 0.95
    assert model.predict(x[:3]).tolist() == y[:3].tolist() == [model.predict(row) for row in x[:3]]


@pytest.mark.parametrize(
    ("variants", "params", "data", "message"),
    [
        (["GRU"], {"gate_bias": -1}, ROLLS, "gate_bias is a setting of RHN, highway, and of no variant here"),
        (["RHN"], {"gate_bais": -1}, ROLLS, "Did you mean 'gate_bias'"),
        (["GRU"], {"reset": "later"}, ROLLS, "'before' or 'after'"),
        ([{"name": "GRU", "rest": "after"}], {}, ROLLS, "Did you mean 'reset'"),
        (["RHN"], {"recurrence_depth": {"each": [0, 1]}}, ROLLS, "greater than or equal to 1"),
        ([{"name": "RHN", "recurrence_depth": 2}], AXIS, ROLLS, "'each' is for all variants"),
        ([{"name": "GRU", "depth": {"same_as": "momentum"}}], {}, ROLLS, "names an `each` setting"),
        ([{"name": "GRU", "base": "RNN"}], {}, ROLLS, "needs another name"),
        (["V"], {"depth": 33}, ROLLS, "V can have 32 layers at most"),
        (["highway"], {}, ROLLS, "it is for classification or regression"),
        (["highway"], {}, replace(FRAMES, task="classification"), "from 1 to 7 frames"),
        (["highway"], {"widen": "zeros", "hidden_size": 14}, IMAGES, "at least the 15 values"),
        (["Grid3D"], {"patch": 6}, IMAGES, "only 5 by 3"),
        (["Grid2D"], {"bidirectional": True}, FRAMES, "Grid2D cannot be bidirectional"),
        (["Reencoder"], {}, FRAMES, "is for task 'translation'"),
    ],
)
def test_what_does_not_fit_is_refused_before_training(variants, params, data, message):
    with pytest.raises(OdysseyError, match=message):
        planned(variants, params, data)


def test_the_objective_picks_the_best_epoch_and_stops_a_trial():
    for objective, best, stopped in (("valid_metric", 1, True), ("train_loss", 3, False)):
        progress = Progress()
        for loss, metric in ((3, 1), (2, 2), (1, 3)):
            progress.record(loss, metric, 0, objective)
        assert (progress.best.epoch, progress.has_stopped(Stop(patience=1))) == (best, stopped)


def test_a_study_of_training_loss_is_judged_by_it_and_plotted_against_depth(tmp_path):
    variants = ["RHN", {"name": "GRU", "depth": {"same_as": "recurrence_depth"}}]
    params = AXIS | {"learning_rate": {"low": 0.1, "high": 1.0}}
    writer, trials = new_store(tmp_path, objective="train_loss", variants=variants, params=params, trials=3)
    for trial in trials:
        loss = (1 + trial.number) * (100 if trial.shape.depth > 1 else 1)
        best = Epoch(1, loss, 1 / loss, 0.1)
        append(writer, *rows("made-up", trial, replace(result(1 / loss), history=[best], best=best)))
    assert {row["trial"] for row in Store(tmp_path).best()} == {0}
    assert odyssey.status(tmp_path).variants[1]["train_loss"] == 1
    compared = odyssey.compare(tmp_path)
    assert (compared.objective, compared.select) == ("train_loss", "train_loss")
    assert odyssey.compare(tmp_path, objective="test_metric").select == "valid_metric"

    assert "Results against recurrence_depth" in odyssey.report(tmp_path).read_text(encoding="utf-8")
    table = list(csv.reader((tmp_path / "report-files" / "levels-1-table.csv").read_text().splitlines()))
    assert table[-2:] == [["GRU", "1", "1.0", "2.0", "3", "0"], ["GRU", "3", "100.0", "200.0", "3", "0"]]
    assert odyssey.export_optuna(tmp_path, tmp_path / "optuna.db") == 12
    assert not any("mathdefault" in path.read_text() for path in tmp_path.glob("report-files/*.svg"))


def test_a_trial_that_merely_fails_to_learn_has_not_blown_up(tmp_path):
    """Beside losses near zero, it lies very far out."""
    trivial = trivial_loss(ROLLS)
    targets = np.concatenate([example.target for example in ROLLS.train])
    assert trivial == pytest.approx(sum(entropy([p, 1 - p]) for p in targets.mean(axis=0)))
    losses = [*np.linspace(0.001, 0.002, 7), 0.1, trivial, 1e9]
    made_up_store(
        tmp_path, lambda t: losses[t.number], objective="train_loss", variants=["V", "NP"], trials=10
    )
    (row,) = (row for row in odyssey.compare(tmp_path).rows if row.subset == "all")
    assert (row.n_bad, row.mean) == (1, pytest.approx(np.mean([*losses[:-1], trivial])))
