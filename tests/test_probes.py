"""Probes against finite differences, closed forms and the equations; and from a store to its report."""

import json

import equations
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import builder, cli, init
from jax.flatten_util import ravel_pytree
from other_cells import Awkward, NormalisedLSTM
from scipy.special import expit
from test_zoo import FRAMES, IMAGES
from torch.nn.functional import cross_entropy

import odyssey
from odyssey import Cell, OdysseyError
from odyssey.networks.base import Shape
from odyssey.networks.blueprint import Blueprint
from odyssey.networks.weights import names, parts
from odyssey.probes.dynamics import gradient_norms, spectrum, temporal_jacobian
from odyssey.probes.gates import gate_maps
from odyssey.probes.lesions import lesions
from odyssey.probes.sample import Sample, validation_sample
from odyssey.reporting import probe_figures

WIDTH = 4
CELLS = {name: builder(name) for name in ("V", "FGR", "GRU", "RHN", "sLSTM")}
CELLS |= {cell.__name__: Blueprint(cell) for cell in (Awkward, NormalisedLSTM)}


def network_of(blueprint, data, **shape):
    return jax.device_put(blueprint.build(Shape(3, WIDTH, 3, image=data.image, **shape), init()))


def sample_of(data):
    return validation_sample(data, 0, WIDTH, data is IMAGES)


def weights_of(network):
    state = parts(network)[1]
    return {name: np.float64(array) for name, array in zip(names(state), jax.tree.leaves(state), strict=True)}


@pytest.mark.parametrize("name", CELLS)
def test_jacobians_match_finite_differences(name):
    with jax.enable_x64():
        cell, x = jax.tree.map(np.float64, (CELLS[name](3, WIDTH, init()), init(1)(3)))
        step = jax.jit(lambda state: cell(state, x)[0])
        flat, unflatten = ravel_pytree(state := step(step(cell.initial_state())))
        moved = [
            [ravel_pytree(step(unflatten(flat + sign * row)))[0] for row in 1e-6 * np.eye(len(flat))]
            for sign in (1, -1)
        ]
        np.testing.assert_allclose(temporal_jacobian(cell, state, x), np.subtract(*moved) / 2e-6, atol=1e-7)


@pytest.mark.parametrize(("name", "size"), [("V", 2), ("FGR", 5), ("RHN", 1), ("Grid2D", 2)])
def test_every_eigenvalue_lies_in_a_disc(name, size):
    rows = list(spectrum(network_of(builder(name), FRAMES, depth=2), sample_of(FRAMES)))
    for layer in (1, 2):
        own = np.array(
            [[r["real"] + 1j * r["imag"], r["centre"], r["radius"]] for r in rows if r["layer"] == layer]
        )
        values, centres, radii = own.T
        assert len(values) == size * WIDTH
        assert values.sum() == pytest.approx(centres.sum(), abs=1e-6)
        assert (np.abs(values[:, None] - centres) <= radii.real + 1e-9).any(axis=1).all()


def test_a_linear_cells_gradient_falls_by_its_factor_at_each_lag_beyond_float32s_range():
    network = network_of(builder("RNN", activation="identity"), FRAMES, bidirectional=True)
    for cell, factor in zip(network.layers[0], (0.1, 2.0), strict=True):
        cell.R[...] = factor * np.linalg.qr(init()(WIDTH, WIDTH))[0]
    sample = Sample(init()(60, 2, 3), np.array([60, 5]), np.zeros((60, 2), int))
    rows = list(gradient_norms(network, sample))
    for direction, factor in (("forward", 0.1), ("backward", 2.0)):
        own = [row for row in rows if row["direction"] == direction]
        assert [row["sequences"] for row in own] == [2] * 5 + [1] * 55
        np.testing.assert_allclose(
            [r["log10_norm"] for r in own], np.arange(1, 61) * np.log10(factor), atol=1e-3
        )
    values = [abs(row["real"] + 1j * row["imag"]) for row in spectrum(network, sample)]
    np.testing.assert_allclose(values, [0.1] * WIDTH + [2] * WIDTH, rtol=1e-5)


def test_a_gradient_through_depth():
    network = network_of(builder("plain", activation="identity"), IMAGES, depth=6)
    network.layers.W[...] = np.stack([factor * np.eye(WIDTH) for factor in (1, 2, 3, 4, 5)])
    found = [10 ** row["log10_norm"] for row in gradient_norms(network, sample_of(IMAGES))]
    np.testing.assert_allclose(found, [5, 20, 60, 120, 120], rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "data", "settings", "shut"),
    [
        ("highway", IMAGES, {"depth": 3, "carry": "free"}, [("layers.b", (0, 1)), ("layers.b", (1, 1))]),
        ("residual", IMAGES, {"depth": 3, "branch_scale": 1.0}, [("layers.V", 0), ("layers.V", 1)]),
        ("RHN", FRAMES, {"depth": 1}, [(f"layers.0.0.transition.{n}.b", 1) for n in (0, 1)]),
    ],
)
def test_lesions_match_the_equations(name, data, settings, shut):
    blueprint = builder(name, **settings)
    network, settings = (
        network_of(blueprint, data, depth=settings["depth"]),
        dict(blueprint.options) | settings,
    )

    def loss(key=None, place=None):
        weights = {path: torch.tensor(array) for path, array in weights_of(network).items()}
        if key:
            weights[key][place] = -1e9 if key.endswith("b") else 0
        own = [
            equations.logits(
                name, weights, torch.tensor(e.inputs).double(), settings | {"hidden_size": WIDTH}
            )
            for e in data.train
        ]
        return cross_entropy(
            torch.cat(own), torch.tensor(np.hstack([e.target for e in data.train])).long()
        ).item()

    expected = [loss(), *(loss(*lesion) for lesion in shut)]
    assert len(set(np.round(expected, 4))) == 3
    np.testing.assert_allclose([row["loss"] for row in lesions(network, data)], expected, rtol=1e-5)


def test_gate_maps_match_the_equations():
    network = network_of(builder("highway"), IMAGES, depth=3)
    w, rows = weights_of(network), list(gate_maps(network, sample_of(IMAGES), "abc"))
    x, classes = (
        np.stack([e.inputs.ravel() for e in IMAGES.valid]),
        np.array([e.target for e in IMAGES.valid]),
    )
    x = np.maximum(x @ w["entry.W"] + w["entry.b"], 0)
    for layer, (W, b) in enumerate(zip(w["layers.W"], w["layers.b"], strict=True), 2):
        T = expit(x @ W[:, 1] + b[1])
        x = np.maximum(x @ W[:, 0] + b[0], 0) * T + x * (1 - T)
        expected = {
            ("bias", None): b[1],
            ("mean", None): T.mean(0),
            ("sample", None): T[0],
            ("output", None): x[0],
        }
        expected |= {("class", "abc"[c]): T[classes == c].mean(0) - T.mean(0) for c in classes}
        found = {(row["map"], row["class"]): row["values"] for row in rows if row["layer"] == layer}
        assert found.keys() == expected.keys()
        for key, values in expected.items():
            np.testing.assert_allclose(found[key], values, atol=1e-5)


def test_mean_activity_leaves_out_padding_in_both_directions():
    network = network_of(builder("minGRU"), FRAMES, bidirectional=True)
    rows, frames = list(gate_maps(network, sample_of(FRAMES), "abc")), FRAMES.valid
    inputs, classes = map(np.concatenate, zip(*frames, strict=True))
    for cell, direction in zip(network.layers[0], ("forward", "backward"), strict=True):
        z = expit(inputs @ np.asarray(cell.W[:, 0]) + np.asarray(cell.b[0]))
        found = {(r["map"], r["class"], r["step"]): r["values"] for r in rows if r["direction"] == direction}
        np.testing.assert_allclose(found["mean", None, None], z.mean(0), atol=1e-6)
        np.testing.assert_allclose(found["class", "b", None], z[classes == 1].mean(0) - z.mean(0), atol=1e-6)
        np.testing.assert_allclose(found["sample", None, 0], z[0], atol=1e-6)


class Assorted(Cell):
    """Two gates in one call, and one of another size within a jitted helper."""

    def __init__(self, inputs, width, init):
        self.width = width

    def initial_state(self):
        return jnp.zeros(self.width)

    def __call__(self, h, x):
        shut, wide_open = odyssey.sigmoid(jnp.stack([h * 0 - 9, h * 0 + 9]))
        return shut + wide_open, h * jax.jit(odyssey.sigmoid)(x[0])


def test_a_users_gates_are_found_however_they_are_computed_and_classes_centre_on_labelled_steps():
    sample = sample_of(FRAMES)
    sample.classes[:2] = -1
    rows = list(gate_maps(network_of(Blueprint(Assorted), FRAMES), sample, "abc"))
    means = [row["values"] for row in rows if row["map"] == "mean"]
    assert [(len(values), round(float(values[0]))) for values in means[:2]] == [(WIDTH, 0), (WIDTH, 1)]
    by_class = [row["values"][0] for row in rows if (row["map"], row["turn"]) == ("class", 3)]
    counts = np.unique(sample.classes[sample.classes >= 0], return_counts=True)[1]
    assert np.ptp(by_class) > 0.01 and counts @ by_class == pytest.approx(0, abs=1e-6)
    assert probe_figures.gate_maps(rows).svg


def test_from_a_study_of_depth_to_its_probes(tmp_path):
    variants = ["plain", "highway", {"name": "<b>RHN", "base": "RHN", "param_budget": 500}]
    params = {"depth": {"each": [2]}, "hidden_size": 16, "learning_rate": 0.3, "batch_size": 64, "init": "he"}
    study = {
        "trials": 1,
        "variants": variants,
        "objective": "train_loss",
        "stop": {"max_epochs": 4},
        "params": params,
    }
    run = odyssey.run(study, out=tmp_path, quiet=True)

    printed = cli("probe", "lesion", tmp_path, "--variant", "highway", "--format", "json")
    intact, damaged = json.loads(printed.stdout)
    stored = odyssey.query(run, "SELECT train_loss FROM trials WHERE variant = 'highway'")[0][0].as_py()
    assert 0.3 * stored < intact["loss"] < stored
    assert damaged["increase"] == pytest.approx(damaged["loss"] - intact["loss"])
    found = {kind: odyssey.probe(kind, run, variant="<b>RHN") for kind in ("spectrum", "gradients", "gates")}
    assert [(row["stage"], row["layer"]) for row in found["spectrum"].summary] == [
        ("initial", 1),
        ("initial", 2),
        ("trained", 1),
        ("trained", 2),
    ]
    assert [(row["layer"], row["turn"]) for row in found["gates"].summary] == [(1, 1), (1, 2), (2, 1), (2, 2)]
    assert {path.suffix for path in found["gates"].files} == {".svg", ".pdf", ".csv", ".tex"}
    page = run.report.read_text(encoding="utf-8")
    for title in (
        "Lesions: highway",
        "Temporal Jacobian: &lt;b&gt;RHN",
        "Gradient against lag",
        "Gates by class",
    ):
        assert title in page

    for kind, options, message in [
        ("gates", {"variant": "plain"}, "plain depth=2 trial 0. It has no gates"),
        ("spectrum", {"variant": "highway"}, "no temporal Jacobian"),
        ("gates", {"sequence": 359}, "sequences 0 to 358"),
        ("lesions", {}, "Did you mean 'lesion'"),
    ]:
        with pytest.raises(OdysseyError, match=message):
            odyssey.probe(kind, run, **options)
