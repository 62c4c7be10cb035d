"""A user's cell: what is checked, what is padded, and what becomes of its source."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROLLS, Learner

import odyssey
from odyssey import OdysseyError
from odyssey.datasets.catalogue import load_data
from odyssey.search.manifest import extended, manifest
from odyssey.search.origins import remember, restore
from odyssey.search.planning import plan
from odyssey.search.study_file import load_study
from odyssey.search.trials import rows
from odyssey.store.reader import Store
from odyssey.store.writer import Writer
from odyssey.training.feed import Feed

CELL = """
import jax, jax.numpy as jnp
from flax import nnx
from odyssey import Cell

class Mine(Cell):
    def __init__(self, inputs, width, init, leak=0.5, mixes=False):
        self.W = nnx.Param(init(inputs + width, 2 * width))
        self.gain = nnx.Param(jnp.zeros(width))
        self.fixed, self.even = jnp.full(width, 0.3), jnp.arange(width) % 2 == 0
        self.leak, self.mixes = leak, mixes

    def initial_state(self):
        return jnp.zeros_like(self.fixed)

    def __call__(self, h, x):
        z, gate = jnp.split(jnp.concatenate([x, h]) @ self.W[...], 2)
        if self.mixes:
            z += self.gain[...] * jax.nn.standardize(z)
        h = self.leak * h + jax.nn.sigmoid(gate) * jnp.tanh(z + jnp.where(self.even, self.fixed, 0))
        return h, h
"""


def study(folder, source=CELL, variants=("cell.py:Mine",), **params):
    (folder / "cell.py").write_text(source)
    (folder / "study.toml").write_text("trials = 1\n[stop]\nmax_epochs = 1")
    changes = {"variants": list(variants), "params": {"hidden_size": 6, "learning_rate": 0.1} | params}
    return load_study(folder / "study.toml", changes=changes)


@pytest.mark.parametrize(("name", "paddable"), [("GRU", True), ("NormalisedLSTM", False), ("Awkward", True)])
def test_the_hard_cases_are_told_apart(tmp_path, name, paddable):
    source = Path(__file__).with_name("other_cells.py").read_text()
    (trial,) = plan(study(tmp_path, source, [f"cell.py:{name}"]), ROLLS)
    assert (trial.variant, trial.kind.paddable, trial.width) == (name, paddable, 16 if paddable else 6)


def test_mixing_that_starts_at_zero_is_found_and_fixed_arrays_stay_fixed(tmp_path):
    variants = ["V", "cell.py:Mine", {"name": "mixed", "base": "cell.py:Mine", "mixes": True}]
    vanilla, plain, mixed = plan(study(tmp_path, variants=variants, depth=2, weight_decay=0.1), ROLLS)
    assert (plain.width, mixed.width) == (16, 6)
    assert [rows("s", trial, "")[0].get("mixes") for trial in (vanilla, plain, mixed)] == [None, False, True]
    learner = Learner(plain.cell, plain.settings, Feed(ROLLS), plain.seeds)
    before = learner.named(learner.weights)
    learner.train_epoch(1)
    after = learner.named(learner.weights)
    assert learner.n_params(0) == 11 * 12 + 12 * 12 + 2 * 6 + 6 * 5 + 5
    assert (after["layers.1.0.W"] != before["layers.1.0.W"]).all()
    np.testing.assert_array_equal(after["layers.0.0.fixed"], np.float32(0.3))


def test_a_learned_state_a_default_bias_and_a_budget_for_even_widths(tmp_path):
    source = CELL.replace("jnp.zeros_like(self.fixed)", "self.gain").replace(
        "False):", "False, forget_bias=1):\n        assert width % 4 == 0"
    )
    study(tmp_path, source)
    changes = {"variants": ["cell.py:Mine"], "params.param_budget": 400}
    (trial,) = plan(load_study(tmp_path / "study.toml", changes=changes), ROLLS)
    assert (trial.settings.hidden_size, trial.settings.forget_bias) == (8, 1.0)  # 12 would take 485
    assert study(tmp_path, source, forget_bias=0.0).variants[0].params.get("forget_bias") is None


def test_an_edited_cell_under_a_new_name_does_not_replace_the_old(tmp_path):
    stored, folder = None, tmp_path / "store"
    for name, source in (("old", CELL), ("new", CELL.replace("tanh", "sin"))):
        own = study(tmp_path, source, [{"name": name, "base": "cell.py:Mine"}])
        stored = extended(stored, manifest(own, load_data(own.data)), folder)
        remember(own, "")
    Writer(folder, stored)
    old, new = restore(Store(folder), ["old", "new"], None, None)[0].variants
    assert ["tanh" in variant.cell.cell.files[0][1] for variant in (old, new)] == [True, False]


def test_a_cell_that_makes_nan_of_padding_still_learns(tmp_path):
    source = CELL.replace("[x, h]", "[x / jnp.linalg.norm(x), h]")
    noisy = study(tmp_path, source, depth=2, input_noise=0.1)
    (trial,) = plan(noisy, ROLLS)
    learner = Learner(trial.cell, trial.settings, Feed(ROLLS), trial.seeds)
    learner.train_epoch(1)
    assert np.isfinite(learner.train_epoch(2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Mine", "class Main", "Unknown cell 'Mine'. Did you mean 'Main'"),
        ("(Cell)", "(nnx.Module)", "must be a subclass of odyssey.Cell"),
        ("import jax,", "import jaks,", "cannot be imported. At cell.py, line 2: ModuleNotFoundError"),
        ("def __call__", "def def", r"not valid Python.*line 16"),
        ("[x, h]", "[x, x]", "At cell.py, line 17: TypeError: dot_general"),
        ("return h, h", "return h", "must return the next state and the output"),
        ("return h, h", "return h, h[1:]", r"must be of shape \(6,\), not \[5\]"),
        ("return h, h", "return (h, h), h", "state starts as"),
        ("nnx.Param", "jnp.asarray", "Wrap each weight in nnx.Param"),
        ("= leak, mixes", "= init.rng.uniform(), mixes", "keeps a random draw as a Python value"),
        ("= leak, mixes", "= leak, []", "self.mixes is a list"),
        ("def initial_state", "def first_state", "needs a method initial_state"),
        ("leak", "dropout", "'dropout', a name that Odyssey uses itself"),
    ],
)
def test_a_mistake_in_a_cell_is_named(tmp_path, old, new, message):
    with pytest.raises(OdysseyError, match=message):
        plan(study(tmp_path, CELL.replace(old, new)), ROLLS)


def test_its_source_is_its_identity_and_is_never_run_from_a_store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / "cache"))
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "front.py").write_text("from .parts import squash")
    (tmp_path / "lib" / "parts.py").write_text("from jax.numpy import tanh as squash")
    late = CELL.replace("        z, gate =", "        from lib.front import squash; z, gate =")
    study(tmp_path, late.replace("jnp.tanh", "squash"))
    own = {"name": "leaky", "base": "cell.py:Mine", "leak": {"low": 0.1, "high": 0.9}}
    options = {"out": tmp_path / "out", "variants": [own], "set": {"params.hidden_size": 4}, "quiet": True}
    run = odyssey.run(tmp_path / "study.toml", **options)
    assert 0.1 < odyssey.query(run, "SELECT leak FROM trials")[0][0].as_py() < 0.9
    assert str(tmp_path) not in (run.folder / "study.json").read_text()
    images = np.random.default_rng(0).integers(16, size=(3, 16, 4))
    expected = odyssey.load(run)(images)

    shutil.rmtree(cache)
    with pytest.raises(OdysseyError, match="code is run only if you name it"):
        odyssey.load(run)
    np.testing.assert_array_equal(odyssey.load(run, cell=f"{tmp_path}/cell.py:Mine")(images), expected)
    (tmp_path / "lib" / "parts.py").write_text("from jax.numpy import sin as squash")
    with pytest.raises(OdysseyError, match=r"the source of cell\.py:Mine has changed"):
        odyssey.run(tmp_path / "study.toml", **options)
    with pytest.raises(OdysseyError, match="as it was in training"):
        odyssey.load(run, cell=f"{tmp_path}/cell.py:Mine")


def test_a_cells_own_setting_can_be_an_axis(tmp_path):
    trials = plan(study(tmp_path, variants=["V", "cell.py:Mine"], leak={"each": [0, 0.9]}), ROLLS)
    assert [dict(trial.cell.options).get("leak") for trial in trials] == [None, None, 0, 0.9]
