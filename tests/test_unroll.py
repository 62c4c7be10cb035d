"""The engine's gradients, against plain autodiff of a scan and against finite differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import VARIANTS, builder, init
from other_cells import GRU, Awkward, Clipped, NormalisedLSTM

from odyssey.cells.base import OneHot
from odyssey.engine.step_gradient import StepGradientPlan
from odyssey.engine.unroll import SequenceLayout, unroll_steps
from odyssey.networks.base import Shape
from odyssey.networks.recurrent import Recurrent

INPUTS, WIDTH, ROWS, BATCH = 3, 4, 9, 2
CELLS = {name: builder(name) for name in [*VARIANTS, "CIFG+NP+FGR"]}
CELLS |= {cell.__name__: cell for cell in (GRU, NormalisedLSTM, Awkward, Clipped)}


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


def step(cell, state, x):
    return cell(state, x)


def first_state(cell):
    return jax.tree.map(lambda s: jnp.stack([s] * BATCH), cell.initial_state())


def objective(last, ys):
    """Depends on the last state, and on every row of the output, those past the end included."""
    return (jnp.sin(ys + 1) * init(2)(*ys.shape)).sum() + sum((s**2).sum() for s in jax.tree.leaves(last))


def fast(cell, xs, length):
    return objective(*unroll_steps(step, cell, first_state(cell), xs, SequenceLayout(length)))


def plain(cell, xs, length):
    last, ys = jax.lax.scan(jax.vmap(lambda state, x: cell(state, x)), first_state(cell), xs[:length])
    return objective(last, jnp.pad(ys, [(0, ROWS - length), (0, 0), (0, 0)]))


def example(name, seed=0):
    drawn = CELLS[name](INPUTS, WIDTH, init(seed)), init(seed + 1)(ROWS, BATCH, INPUTS)
    return jax.tree.map(lambda array: jnp.asarray(array, float), drawn)


def assert_trees_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-10, equal_nan=False), actual, expected)


@pytest.mark.parametrize("name", CELLS)
def test_gradients_match_plain_autodiff_and_finite_differences(name):
    point, length = example(name), 6
    value_and_gradient = jax.jit(jax.value_and_grad(fast, argnums=(0, 1)))
    value, gradient = value_and_gradient(*point, length)
    reference = jax.jit(jax.value_and_grad(plain, argnums=(0, 1)), static_argnums=2)
    assert_trees_close((value, gradient), reference(*point, length))
    if name == "Clipped":  # its gradient is not the true one, by design
        return

    leaves, structure = jax.tree.flatten(point)
    for position, slope in enumerate(jax.tree.leaves(gradient)):
        direction = np.random.default_rng(position).normal(size=slope.shape)

        def moved(distance, position=position, direction=direction):
            shifted = [
                leaf + distance * direction if n == position else leaf for n, leaf in enumerate(leaves)
            ]
            return value_and_gradient(*jax.tree.unflatten(structure, shifted), length)[0]

        measured = (moved(1e-6) - moved(-1e-6)) / 2e-6
        assert measured == pytest.approx(np.vdot(slope, direction), rel=1e-6, abs=1e-7)


@pytest.mark.parametrize("length", [0, 1, ROWS])
def test_the_shortest_and_longest_lengths(length):
    point = example("V")
    assert_trees_close(
        jax.jit(jax.grad(fast, argnums=(0, 1)))(*point, length),
        jax.grad(plain, argnums=(0, 1))(*point, length),
    )


def test_a_population_under_vmap_matches_its_members():
    members = [example("FGR", seed) for seed in (0, 5)]
    population = jax.tree.map(lambda *arrays: jnp.stack(arrays), *members)
    together = jax.jit(jax.vmap(jax.grad(fast), in_axes=(0, 0, None)))(*population, 6)
    apart = [jax.grad(plain)(*member, 6) for member in members]
    assert_trees_close(together, jax.tree.map(lambda *arrays: jnp.stack(arrays), *apart))


@pytest.mark.parametrize("name", [*VARIANTS, "GRU", "NormalisedLSTM"])
def test_no_matrix_is_accumulated_in_the_loop(name):
    cell = jax.tree.map(jnp.asarray, CELLS[name](20, 20, init()))
    plan = StepGradientPlan(step, cell, cell.initial_state(), jnp.zeros(20, "float32"))
    assert plan.deferred_products
    assert max(term.aval.size for term in plan.accumulated_terms) <= 4 * 20


@pytest.mark.parametrize(("name", "looks_up"), [("FGR", True), ("NormalisedLSTM", False)])
def test_symbols_are_looked_up_if_the_cell_only_projects_them(name, looks_up):
    network = Recurrent(CELLS[name], Shape(50, WIDTH, 2, bidirectional=True), init())
    network = jax.tree.map(lambda array: jnp.asarray(array, float), network)
    symbols = OneHot(jnp.arange(ROWS * BATCH).reshape(ROWS, BATCH) % 5 * 7, 50)

    @jax.jit
    @jax.grad
    def gradient(network, inputs):
        return jnp.sin(network.read(network(inputs, SequenceLayout(6))[0])).sum()

    assert_trees_close(gradient(network, symbols), gradient(network, np.eye(50)[symbols.places]))
    assert (f"{ROWS}x{BATCH}x50x" not in gradient.lower(network, symbols).as_text()) == looks_up
    if looks_up:
        cell = network.layers[0][0]
        plan = StepGradientPlan(step, cell, cell.initial_state(), OneHot(jnp.int32(0), 50))
        assert max(term.aval.size for term in plan.accumulated_terms) <= 4 * WIDTH
