"""One suite for every relative of the LSTM: its equations, its gradients, padding, populations and export."""

import math
from dataclasses import replace

import equations
import jax
import numpy as np
import pytest
import torch
from helpers import VARIANTS, make_accelerator_form
from torch.nn.functional import cross_entropy, one_hot

import odyssey
from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import Dataset, Example
from odyssey.datasets.translation import Pair, translation_set
from odyssey.models.file import write_model
from odyssey.models.running import run
from odyssey.networks import base
from odyssey.networks.weights import names, parts
from odyssey.search.keeper import card_of
from odyssey.search.planning import plan
from odyssey.search.study import parse_study
from odyssey.training import feed as feeding
from odyssey.training.feed import Feed
from odyssey.training.population import Form
from odyssey.training.settings import Stop
from odyssey.training.stint import Stint, run_stint
from odyssey.zoo import DESCRIPTIONS

RATE = 0.5
rng = np.random.default_rng(0)


def labelled(task, lengths):
    def example(length):
        target = rng.integers(3, size=length if task == "framewise" else ()).astype(np.int32)
        return Example(rng.normal(size=(length, 3)).astype(np.float32), target)

    splits = [list(map(example, lengths)) for _ in range(3)]
    return Dataset(task, 3, *splits, Codec(features=list("abc"), labels=[0, 1, 2]))


FRAMES, IMAGES = labelled("framewise", [7, 2, 1, 3, 2]), labelled("classification", [5] * 4)
TEXTS = [("abc", "xy"), ("b", "yxzz"), ("cabb", "z"), ("ba", "zxy")]
PAIRS = translation_set([Pair([*s], [*t], split) for s, t in TEXTS for split in range(3)], True, [])

CASES = [
    ("RNN", FRAMES, {"depth": 2}),
    ("IRNN", FRAMES, {"identity_scale": 0.7, "input_scale": 1.0}),
    ("GRU", FRAMES, {"reset": "before"}),
    ("GRU", PAIRS, {"reset": "after"}),
    ("RHN", FRAMES, {"recurrence_depth": 3, "carry": "free", "gate_bias": -0.5}),
    ("DT-RNN", FRAMES, {}),
    ("DTS-RNN", FRAMES, {"recurrence_depth": 3}),
    ("JANET", FRAMES, {"chrono": 5}),
    ("minGRU", FRAMES, {}),
    ("minLSTM", FRAMES, {}),
    ("sLSTM", FRAMES, {}),
    ("plain", IMAGES, {"depth": 3}),
    (
        "highway",
        IMAGES,
        {"depth": 100, "widen": "zeros", "hidden_size": 15, "activation": "tanh", "gate_bias": -5},
    ),
    ("residual", IMAGES, {"depth": 4, "branch_scale": 0.5}),
    ("Grid1D", IMAGES, {"depth": 3}),
    ("Grid2D", PAIRS, {"depth": 3, "priority": "none"}),
    ("Grid2D", FRAMES, {"depth": 2, "priority": "time", "tied": False, "depth_memory": False}),
    ("Grid3D", IMAGES, {"depth": 4}),
    ("MDLSTM", IMAGES, {"depth": 2, "tied": True}),
    ("Reencoder", PAIRS, {}),
]


def test_every_relative_is_in_the_suite():
    assert {case[0] for case in CASES} == set(DESCRIPTIONS) - set(VARIANTS)


def by_equations(name, weights, example, settings, data):
    """Its logits and targets, where they are scored."""
    inputs = torch.tensor(example.inputs)
    inputs = one_hot(inputs.long(), data.inputs) if data.codec.symbols else inputs
    targets = torch.tensor(example.target).long().reshape(-1)
    return equations.logits(name, weights, inputs.double(), settings)[targets >= 0], targets[targets >= 0]


@pytest.mark.parametrize(("name", "data", "own"), CASES, ids=[case[0] for case in CASES])
def test_the_shared_suite(name, data, own, tmp_path, monkeypatch):
    monkeypatch.setattr(feeding, "length_buckets", lambda lengths, longest: (longest,))
    monkeypatch.setattr(base, "_MANY_SYMBOLS", 0)  # so that the pairs' symbols are looked up
    params = {"hidden_size": 4, "learning_rate": RATE, "momentum": 0.0, "batch_size": 8, "init_std": 0.4}
    study = parse_study({"name": "zoo", "trials": 2, "variants": [name], "params": params | own})
    (trial, other), feed, stop = plan(study, data), Feed(data), Stop(max_epochs=1)
    settings = trial.settings.to_dict() | trial.own
    (result,) = run_stint(Stint([trial.member], Form(trial.shape.width), stop), feed)

    # The loss and its gradient, as the one update shows it, against plain autodiff of the equations.
    first = parts(trial.member.born(trial.shape)[0])[1]
    weights = {
        n: torch.tensor(np.float64(w), requires_grad=True)
        for n, w in zip(names(first), jax.tree.leaves(first), strict=True)
    }
    scored = [by_equations(name, weights, example, settings, data) for example in data.train]
    loss = cross_entropy(*map(torch.cat, zip(*scored, strict=True)), reduction="sum")
    (loss / len(data.train)).backward()
    assert result.best.train_loss == pytest.approx(loss.item() / feed.predictions, rel=1e-5)
    assert result.weights.keys() == weights.keys()
    for key, before in weights.items():
        assert before.grad.abs().max() > 1e-5, key
        moved = (before.detach().numpy() - result.weights[key]) / RATE
        np.testing.assert_allclose(moved, before.grad, atol=5e-6, rtol=1e-3, err_msg=key)

    # Padded, beside a wider member, as an accelerator would run it.
    wider = other.member._replace(settings=replace(other.settings, hidden_size=17, learning_rate=0.1))
    together = run_stint(Stint([wider, trial.member], make_accelerator_form(20, 2), stop), feed)[1]
    assert together.n_params == result.n_params
    assert together.best[:3] == pytest.approx(result.best[:3], rel=1e-4)
    for key, expected in result.weights.items():
        np.testing.assert_allclose(together.weights[key], expected, atol=1e-5, err_msg=key)

    # From a file.
    card = card_of(trial, result, {"study": study.to_dict()}, data)
    write_model(tmp_path / "model.safetensors", card, result.weights)
    model, example = odyssey.load(tmp_path / "model.safetensors"), data.test[0]
    trained = {key: torch.tensor(np.float64(array)) for key, array in result.weights.items()}
    expected = by_equations(name, trained, example, settings, data)[0]
    found = np.atleast_2d(run(model, example.inputs)[0])[-len(expected) :]
    np.testing.assert_allclose(found, expected, atol=2e-5, rtol=1e-4)
    assert math.isfinite(card.test_metric)
