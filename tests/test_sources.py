"""Other tuners' tables, clean and as people save them."""

import csv
import io
import re

import numpy as np
import pandas as pd
import pytest
from helpers import shares, uniform_table
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

import odyssey
from odyssey import OdysseyError
from odyssey.sources.opening import open_results

CLEAN = "rate,size,kind,loss\n0.5,1200,adam,1.25\n1e-05,16,sgd,\n0.125,2500,adam,-3.5\n"
REAL = {
    "lda_grid.csv": {"objective": "response"},
    "sklearn_gridsearch_semicolon.csv": {"objective": "mean_test_score", "maximize": True},
    "openml_adaboost_task3.csv": {"objective": "predictive_accuracy", "maximize": True},
    "optuna_mlp_conditional.csv": {},
    "raytune_speech.csv": {"objective": "val_mean_loss"},
    "mlflow_autoencoder.csv": {"objective": "metrics.val_loss"},
    "wandb_cnn_burns.csv": {
        "objective": "f1_val",
        "maximize": True,
        "params": "batch_size,conv_layers,dropout_rate",
    },
}


def read(folder, text):
    (folder / "table.csv").write_text(text, encoding="utf-8", newline="")
    return open_results(folder / "table.csv").table


def as_a_spreadsheet_saves_it(text):
    rows = list(csv.reader(io.StringIO(text), delimiter=";" if text.startswith(";") else ","))
    rows = [[re.sub(r"^(-?\d+)\.(\d+(e-?\d+)?)$", r"\1,\2", cell) for cell in row] for row in rows]
    empty, saved = [""] * len(rows[0]), io.StringIO()
    csv.writer(saved, delimiter=";").writerows(
        [["Results, May", *empty[1:]], empty, *rows[:3], empty, *rows[3:], empty]
    )
    return "\ufeff" + saved.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        as_a_spreadsheet_saves_it(CLEAN),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("loss\n", "loss\n1/step,units,,nats\n")
        .replace("1200", "1\xa0200")
        .replace("16", "\uff116"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\r"),
        "Exported,2024\n\n" + CLEAN + "Total,3716,,-2.25\n",
        "sep=|\n" + CLEAN.replace(",", "|") + "Made by hand\n",
        CLEAN.replace("1e-05", "rate,size,kind,loss\n# the second day, at noon\n1E-05"),
        CLEAN.replace("1200", '"1,200"').replace("0.5", "50%").replace("-3", "\N{MINUS SIGN}3"),
        CLEAN.replace("adam,-", "ADAM,-").replace("sgd,", "sgd,#N/A"),
        "rate;size;kind;loss\n0,5;1.200;adam;1,25\n1E-05;16;sgd\n0,125;2.500;adam;-3,5",
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    expected = {"rate": [0.5, 1e-5, 0.125], "size": [1200, 16, 2500], "kind": ["adam", "sgd", "adam"]}
    assert read(tmp_path, text).to_pydict() == expected | {"loss": [1.25, None, -3.5]}


@given(st.lists(st.floats(allow_nan=False), min_size=1, max_size=5))
def test_numbers_come_back_exactly(tmp_path_factory, values):
    text = "a,loss\n" + "".join(f"0.5,{value!r}\n" for value in values)
    for saved in text, as_a_spreadsheet_saves_it(text.replace("e+", "e")):
        assert read(tmp_path_factory.mktemp("csv"), saved)["loss"].to_pylist() == values


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;loss\n1;1,234\n2;5,678\n", "'loss', 1,234 could have decimals or thousands"),
        ("a,loss\n1,2\n1,2,5\n", "Line 3 has 3 cells"),
        ('a,loss\n1,2\n"x,3\n4,5\n', "quote on line 3"),
        ("1,2\n3,4\n", "no header"),
        ("", "no header"),
        ("a,a,loss\n1,2,3\n", "Two different columns are named 'a'"),
        ("a,loss\n1,2\n2,oops\n", "text such as 'oops'"),
        ("a,loss\n" + "".join(f"{n}.5,1\n" for n in range(20)) + "1.o,2\n", "text such as '1.o'"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(tmp_path, text, message):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(OdysseyError, match=message):
        odyssey.importance(tmp_path / "table.csv", objective="loss")


def test_other_kinds_of_file(tmp_path):
    for name, message in {"a.pkl": "never opened", "a.csv": "not UTF-8", "a.parquet": "Parquet"}.items():
        (tmp_path / name).write_bytes(CLEAN.encode("utf-16"))
        with pytest.raises(OdysseyError, match=message):
            odyssey.importance(tmp_path / name)


@pytest.mark.parametrize(
    ("prefix", "objective", "tuner"),
    [
        ("params_", "value", "Optuna"),
        ("config/", "val_loss", "Ray Tune"),
        ("params.", "metrics.val_loss", "MLflow"),
        ("param_", "mean_test_score", "scikit-learn"),
    ],
)
def test_conventions_need_no_params(tmp_path, prefix, objective, tuner):
    a, b, _ = uniform_table(40).values()
    columns = {f"{prefix}a": a, f"{prefix}b": b.astype(str), objective: 2 * a + b, "duration": 2 * a + b}
    frame = pd.DataFrame(columns | {"state": ["RUNNING"] + ["FINISHED"] * 39})
    frame.to_parquet(tmp_path / "runs.parquet")
    found = odyssey.importance(tmp_path / "runs.parquet", where="a >= 0")
    assert found.total == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.03)
    assert tuner in found.notes[0]
    assert "Left out: 1 running." in found.notes


def test_scikit_learns_own_results():
    grid = {"max_depth": [1, 2, None], "max_features": [1, "sqrt", None]}
    results = (
        GridSearchCV(DecisionTreeClassifier(random_state=0), grid)
        .fit(*load_iris(return_X_y=True))
        .cv_results_
    )
    scores = results["mean_test_score"].reshape(3, 3)
    for source in results, pd.DataFrame(results):
        assert shares(odyssey.importance(source))["max_depth"] == pytest.approx(
            scores.mean(1).var() / scores.var()
        )


def test_outcomes_are_not_taken_for_settings():
    a, b, _ = uniform_table(30).values()
    table = {"a": a, "loss_weight": b, "val_loss": a, "val_acc": 1 - a}
    with pytest.raises(OdysseyError, match=r"--objective\. It could be: val_loss, val_acc"):
        odyssey.importance(table)
    with pytest.raises(OdysseyError, match="--params: val_acc may be outcomes"):
        odyssey.importance(table, objective="val_loss")
    found = odyssey.importance(table, objective="VAL_ACC", params="A, loss_weight")
    assert found.total == pytest.approx({"a": 1, "loss_weight": 0}, abs=0.01)
    assert "sounds like a score" in found.notes[0]


@pytest.mark.parametrize("name", REAL)
def test_a_real_table_reads_the_same_from_a_spreadsheet(real_tables, tmp_path, name):
    saved = read(tmp_path, as_a_spreadsheet_saves_it((real_tables / name).read_text(encoding="utf-8")))
    assert saved.equals(open_results(real_tables / name).table)
    assert len(saved) == len(pd.read_csv(real_tables / name, sep=None, engine="python"))


def analysed(real_tables, start):
    name = next(name for name in REAL if name.startswith(start))
    return odyssey.importance(real_tables / name, **REAL[name])


def test_real_grids_are_exact(real_tables):
    lda = analysed(real_tables, "lda")
    mains = {"Col0": 0.0876, "Col1": 0.0304, "Col2": 0.5836}
    pairs = {"Col0 x Col1": 0.0068, "Col0 x Col2": 0.2296, "Col1 x Col2": 0.0586}
    assert (shares(lda), bool(lda.bad_trials)) == (pytest.approx(mains | pairs, abs=1e-4), False)
    exact = {"max_depth": 0.7046, "n_estimators": 0.1885, "max_depth x n_estimators": 0.1070}
    assert shares(analysed(real_tables, "sklearn")) == pytest.approx(exact, abs=1e-4)


def test_real_searches(real_tables):
    frame = pd.read_csv(real_tables / "openml_adaboost_task3.csv")
    for term in (mains := analysed(real_tables, "openml").mains):
        values, y = frame[term.name], frame.predictive_accuracy
        means = y.groupby(values if values.nunique() <= 10 else pd.qcut(values, 6, labels=False)).mean()
        assert term.share == pytest.approx(means.var(ddof=0) / y.var(), abs=0.03)
    leading = [term.name.rpartition("__")[2] for term in mains[:3]]
    assert (leading[0], set(leading[1:])) == ("max_depth", {"learning_rate", "algorithm"})
    assert "depends on n_layers" in analysed(real_tables, "optuna").settings["n_units_l3"]
    ray = analysed(real_tables, "raytune").settings
    assert all("log-uniform" in ray[name] for name in ("learning_rate", "weight_decay"))
    mlflow = analysed(real_tables, "mlflow")
    assert "20 failed, 3 running" in " ".join(mlflow.notes)
    assert np.isfinite(mlflow.r2)
    assert analysed(real_tables, "wandb").n_trials > 40
    with pytest.raises(OdysseyError, match="--params"):
        odyssey.importance(real_tables / "wandb_cnn_burns.csv", objective="f1_val")
