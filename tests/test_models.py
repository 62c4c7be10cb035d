"""Models reproduce their stored metrics from raw data; sampling; and repeats."""

import json
import shutil

import jax
import mido
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from helpers import cli, train
from rapidfuzz.distance import Levenshtein
from scipy import stats

import odyssey
from odyssey import OdysseyError
from odyssey.models.file import write_model
from odyssey.models.model import Model
from odyssey.search.keeper import card_of
from odyssey.search.manifest import manifest
from odyssey.search.origins import study_and_data
from odyssey.search.planning import plan
from odyssey.training.feed import Feed

RNG = np.random.default_rng(0)
X = [RNG.normal(1e4, 50, (length, 2)) for length in RNG.integers(6, 12, 30)]
SPLIT = ["train"] * 18 + ["valid"] * 4 + ["test"] * 8
SERIES = pd.DataFrame({"t": range(200), "level": 1e7 + np.arange(200) + 9 * np.sin(np.arange(200))})


def exported(tmp_path, data, **params):
    """A trial's model and its test metric, by way of a file but without a worker."""
    table = {"trials": 1, "variants": ["FGR"], "stop": {"max_epochs": 3}}
    study, dataset = study_and_data(
        table | {"params": {"hidden_size": 5, "learning_rate": 0.05} | params}, data
    )
    (trial,) = plan(study, dataset)
    result = train(trial.cell, trial.settings, study.stop, Feed(dataset), trial.seeds)
    card = card_of(trial, result, manifest(study, dataset), dataset)
    write_model(tmp_path / "model.safetensors", card, result.weights)
    return odyssey.load(tmp_path / "model.safetensors"), pytest.approx(result.test_metric, rel=1e-4)


def test_regression(tmp_path):
    y = np.array([[x[0, 0] * 3, x[:, 1].sum()] for x in X])
    model, metric = exported(
        tmp_path, {"task": "regression", "x": X, "y": y, "split": SPLIT}, bidirectional=True, depth=2
    )
    assert np.sqrt(np.mean((model.predict(X[22:]) - y[22:]) ** 2)) == metric
    slopes = jax.grad(lambda inputs: model.logits(inputs).sum())(model.encode(X[0]))
    assert slopes.shape == X[0].shape
    assert slopes.all()
    with pytest.raises(OdysseyError, match=r"shape \(frames, 2\), not \(4, 3\)"):
        model.predict(np.zeros((4, 3)))
    with pytest.raises(OdysseyError, match="Only a model of text, music or translation"):
        odyssey.sample(model)


def test_framewise_labels(tmp_path):
    y = [np.where(x[:, 0] > 1e4, "high", "low") for x in X]
    model, metric = exported(tmp_path, {"task": "framewise", "x": X, "y": y, "split": SPLIT})
    assert np.mean(np.concatenate(model.predict(X[22:])) != np.concatenate(y[22:])) == metric


def test_transcripts(tmp_path):
    y = ["".join(RNG.choice(["a", "b"], 2)) for _ in X]
    model, metric = exported(
        tmp_path, {"task": "ctc", "x": X, "y": y, "split": SPLIT}, init_std=1.0, learning_rate=1e-3
    )
    assert any(predicted := model.predict(X[22:]))
    assert sum(map(Levenshtein.distance, predicted, y[22:])) / 16 == metric


def test_a_forecast_in_its_own_units(tmp_path):
    model, metric = exported(tmp_path, {"task": "forecast", "table": SERIES, "time": "t", "target": "level"})
    predicted = model.predict(SERIES[::-1])
    with pytest.raises(OdysseyError, match="no column 't'"):
        model.predict(SERIES.rename(columns={"t": "day"}))
    assert np.sqrt(np.mean((predicted[169:-1] - SERIES.level[170:]) ** 2)) == metric
    np.testing.assert_allclose(
        model.predict(SERIES.level[:100].to_numpy()), predicted[:100], atol=1e-3, rtol=0
    )


def test_music_and_its_midi(real_data, tmp_path):
    model, metric = exported(tmp_path, {"name": "jsb"}, learning_rate=0.003)
    pieces = odyssey.data({"data": {"name": "jsb"}}).dataset.test
    on = np.concatenate(model([np.pad(piece.inputs, [(0, 0), (22, 12)]) for piece in pieces]))
    assert (
        -np.log(np.where(np.concatenate([piece.target for piece in pieces]), on, 1 - on)).sum(axis=1).mean()
        == metric
    )

    song = mido.MidiFile(odyssey.sample(model, prompt="60 64, 60", length=198, out=tmp_path / "a.mid"))
    assert song.length == pytest.approx(100)  # 200 beats
    opening = [(message.type, message.note, message.time) for message in song.tracks[0][:3]]
    assert opening == [("note_on", 60, 0), ("note_on", 64, 0), ("note_off", 64, 480)]
    ticks = np.cumsum([message.time for message in song.tracks[0]])
    held = sum(
        {"note_on": -1, "note_off": 1}.get(m.type, 0) * t for m, t in zip(song.tracks[0], ticks, strict=True)
    )
    assert held / ticks[-1] == pytest.approx(3.9, abs=0.6)  # four voices


def test_hello(tmp_path):
    (tmp_path / "hello.txt").write_text("hello")
    files = dict.fromkeys(("path", "valid", "test"), tmp_path / "hello.txt")
    params = {"hidden_size": 8, "optimizer": "adam", "learning_rate": 0.1}
    run = odyssey.run(
        {"trials": 1, "variants": ["V"], "params": params}, data=files, out=tmp_path / "out", quiet=True
    )
    assert cli("sample", run.folder, "--prompt", "h", "--length", "4").stdout == "hello\n"
    model = odyssey.load(run)
    chances = model("hell")[range(4), [model.card.codec.labels.index(letter) for letter in "ello"]]
    assert -np.log2(chances).mean() == pytest.approx(run.status.variants[0]["test_metric"], abs=1e-6)
    hot = [odyssey.sample(model, temperature=50, length=30, seed=seed) for seed in (0, 0, 1)]
    assert hot[0] == hot[1] != hot[2]
    with pytest.raises(OdysseyError, match="'x' is not in the training text"):
        odyssey.sample(model, prompt="hex")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    np.savez(folder / "a.npz", x=np.array([x[:6] for x in X]), y=[x[5, 0] for x in X], split=SPLIT)
    (folder / "a.toml").write_text(
        'trials = 4\nvariants = ["V", {name = "a/b", base = "V"}]\n'
        'data = {path = "a.npz", task = "regression"}\n'
        "stop.max_epochs = 4\n[params]\nhidden_size = 4\nlearning_rate = {low = 0.01, high = 0.2}\n"
        "bidirectional = {each = [false, true]}"
    )
    return odyssey.run(folder / "a.toml", out=folder / "out", quiet=True)


def test_the_best_weights_are_kept_and_any_other_trial_is_trained_again(run, tmp_path):
    kept = [odyssey.load(path).card.valid_metric for path in (run.folder / "models").iterdir()]
    best = odyssey.query(run, "SELECT min(valid_metric) FROM trials GROUP BY variant, bidirectional")[0]
    assert sorted(kept) == sorted(best.to_pylist())
    assert odyssey.load(run).card.valid_metric == min(kept)
    sql = "SELECT * FROM trials WHERE variant = 'V' AND bidirectional ORDER BY valid_metric DESC"
    worst, file = odyssey.query(run, sql).to_pylist()[0], tmp_path / "m.safetensors"
    done = cli(
        "export",
        "model",
        run.folder,
        file,
        "--variant",
        "v",
        "--trial",
        worst["trial"],
        "--level",
        "bidirectional=true",
    )
    assert "again" in done.stderr
    model, arrays = odyssey.load(file), safetensors.numpy.load_file(file)
    assert isinstance(model, Model)
    assert sum(array.size for array in arrays.values()) == worst["n_params"]
    errors = model.predict([x[:6] for x in X[22:]]) - [x[5, 0] for x in X[22:]]
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(worst["test_metric"], rel=1e-5)

    with pytest.raises(OdysseyError, match="trial 9 is not in the store"):
        odyssey.load(run, trial=9)
    with pytest.raises(OdysseyError, match="is not a sample"):
        odyssey.sample(run, out=file)
    with pytest.raises(OdysseyError, match="is not a model"):
        odyssey.export_model(run, run.folder / "study.json")
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(OdysseyError, match="damaged"):
        odyssey.load(file)


def test_repeats_resume_and_stay_out_of_the_search(run, tmp_path, monkeypatch):
    store = shutil.copytree(run.folder, tmp_path / "store")
    searched = odyssey.query(store, "FROM trials"), odyssey.compare(store).to_dict()
    odyssey.repeat(store, seeds=2, variants="V", quiet=True)
    first = odyssey.query(store, "FROM repeats")
    rows = json.loads(cli("repeat", store, "--seeds", "3", "--format", "json").stdout)
    assert odyssey.query(store, "FROM repeats WHERE variant = 'V' AND seed < 2") == first
    assert (odyssey.query(store, "FROM trials"), odyssey.compare(store).to_dict()) == searched
    assert [(row["variant"], row["bidirectional"], row["n"]) for row in rows] == [
        (variant, level, 3) for variant in ("V", "a/b") for level in (False, True)
    ]
    scores = odyssey.query(store, "SELECT test_metric FROM repeats WHERE variant = 'V' AND bidirectional")[
        0
    ].to_pylist()
    assert len({*scores, rows[1]["search"]}) == 4
    assert (rows[1]["low"], rows[1]["high"]) == pytest.approx(
        stats.ttest_1samp(scores, 0).confidence_interval()
    )

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    with pytest.raises(OdysseyError, match=r"a\.npz, which is not to be found.*--study"):
        odyssey.repeat(store, seeds=4)
    with pytest.raises(OdysseyError, match=r"is not what .* was trained on"):
        odyssey.repeat(store, seeds=4, data={"x": X, "y": range(30)})
    assert (
        odyssey.repeat(store, seeds=4, variants="V", study=run.folder.parent / "a.toml", quiet=True)[0]["n"]
        == 4
    )
