"""The relatives reduce to PyTorch's own cells, and grids have the properties that their papers derive."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import builder, init
from hypothesis import given
from hypothesis import strategies as st

from odyssey.cells.blocks import MDLSTM, Grid
from odyssey.engine.unroll import SequenceLayout
from odyssey.networks.base import Shape
from odyssey.networks.sweeps import plane

WIDTH = 4
X, H, M = init(1, 1.0)(3, WIDTH)


def by_torch(kind, W, R, b, *arguments, order=slice(None), recurrent_bias=0):
    """One step of a PyTorch cell with these weights (inputs, gates, width), the gates in `order`."""
    cell = kind(len(W), len(R))
    W, R = (np.asarray(m)[:, order].reshape(len(m), -1).T for m in (W, R))
    b = np.asarray(b)[order].ravel()
    for parameter, value in zip(cell.parameters(), (W, R, b, 0 * b + recurrent_bias), strict=True):
        parameter.data = torch.tensor(np.float32(value))
    return jax.tree.map(
        lambda t: t.detach().numpy(), cell(*jax.tree.map(lambda a: torch.tensor(np.array(a)), arguments))
    )


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-6, rtol=1e-5)


def open_gru(W, R, b, x, h):
    """With the reset gate held open. Its update gate is a highway layer's carry: minus the transform gate."""
    W, R = (np.stack([0 * m[:, 0], -m[:, 1], m[:, 0]], axis=1) for m in (W, R))
    return by_torch(torch.nn.GRUCell, W, R, np.stack([0 * b[0] + 40, -b[1], b[0]]), x, h)


def test_the_default_gru_is_pytorchs():
    cell = builder("GRU")(WIDTH, WIDTH, init())
    bias = np.pad(cell.bn[...], (2 * WIDTH, 0))
    close(
        cell(H, X)[0],
        by_torch(torch.nn.GRUCell, cell.W[...], cell.R[...], cell.b[...], X, H, recurrent_bias=bias),
    )


def test_an_rhn_of_depth_one_and_a_highway_layer_are_grus_with_an_open_reset_gate():
    cell = builder("RHN", recurrence_depth=1)(WIDTH, WIDTH, init())
    (layer,) = cell.transition
    close(cell(H, X)[0], open_gru(cell.W[...], layer.W[...], layer.b[...], X, H))
    layer = builder("highway", activation="tanh")(WIDTH, WIDTH, init())
    close(layer(H), open_gru(0 * layer.W[...], layer.W[...], layer.b[...], X, H))


@pytest.mark.parametrize("name", ["DT-RNN", "DTS-RNN"])
def test_a_transition_of_depth_one_is_the_simple_rnn(name):
    cell = builder(name, recurrence_depth=1)(WIDTH, WIDTH, init())
    (layer,) = cell.transition
    close(cell(H, X)[0], by_torch(torch.nn.RNNCell, cell.W[...], layer.W[...], layer.b[...], X, H))


def test_the_irnn_and_a_residual_stack_start_as_identities():
    for scale in (1.0, 0.01):
        cell = builder("IRNN", identity_scale=scale)(WIDTH, WIDTH, init())
        close(cell(np.abs(H), 0 * X)[0], scale * np.abs(H))
    stack = builder("residual", widen="zeros").build(Shape(3, WIDTH, 2, 100, image=(1, 3)), init())
    close(jax.jit(lambda stack: stack(X[None, None, :3], None)[0][0])(stack).ravel(), [*X[:3], 0])


@given(st.floats(-300, 300), st.floats(-300, 300))
def test_exponential_and_normalised_gates_stay_finite(first, second):
    for name in ("sLSTM", "minLSTM"):
        cell = builder(name)(1, WIDTH, init(std=2.0))
        state, _ = cell(cell.initial_state(), np.float32([first]))
        assert np.isfinite(cell(state, np.float32([second]))[1]).all()


@pytest.mark.parametrize("dimensions", [1, 2, 3])
def test_a_grid_block_without_priority_is_one_wide_lstm_step(dimensions):
    block, sides = Grid(dimensions, WIDTH, init(), "none"), init(2)(dimensions, 2, WIDTH)
    R = np.concatenate([np.concatenate([W[...] for W in own.W]) for own in block.dimensions], axis=-1)
    b = np.concatenate([own.b[...] for own in block.dimensions], axis=-1)
    state = tuple(sides.swapaxes(0, 1).reshape(2, -1))
    expected = by_torch(torch.nn.LSTMCell, 0 * R[:1], R, b, X[:1], state, order=[0, 1, 3, 2])
    close(np.concatenate(block([tuple(side) for side in sides]), axis=-1), expected)


def test_a_grid_whose_depth_has_priority_and_no_memory_is_a_stacked_lstm():
    block = Grid(2, WIDTH, init(), "depth", depth_memory=False, activation="identity")
    time, depth = block.dimensions
    depth.W[0][...], depth.W[1][...], depth.b[...] = np.eye(WIDTH)[:, None], 0, 0
    expected = by_torch(
        torch.nn.LSTMCell, time.W[1][...], time.W[0][...], time.b[...], X, (H, M), order=[0, 1, 3, 2]
    )
    state, (above,) = block([(H, M), (X,)])
    close([*state, above], [*expected, expected[0]])


def test_an_mdlstm_of_one_dimension_is_the_lstm():
    own = (block := MDLSTM(2, WIDTH, init())).affine
    expected = by_torch(
        torch.nn.LSTMCell, own.W[1][...], own.W[0][...], own.b[...], X, (H, M), order=[1, 3, 0, 2]
    )
    close(block([(H, M), (X,)])[0], expected)


def test_an_mdlstms_memory_grows_binomially_and_a_grids_by_one_a_step():
    rows, columns = 6, 7

    def memories(block, below):
        edges = [(jnp.zeros((n, 1, 1)),) * 2 for n in (rows, columns)]
        return np.asarray(jax.jit(plane)(block, *edges, below, SequenceLayout(rows))[0][1])[..., 0, 0]

    # Every gate is open. The MDLSTM gets a 1 in its corner alone, and the grid gets one everywhere.
    multi, corner = MDLSTM(3, 1, init(std=0), forget_bias=40), np.zeros((rows, columns, 1, 1), np.float32)
    multi.affine.W[2][0, 0], multi.affine.b[1], corner[0, 0] = 40, 40, 1
    close(memories(multi, (corner,)), [[math.comb(a + b, a) for b in range(columns)] for a in range(rows)])
    grid = Grid(3, 1, init(std=0))
    for own in grid.dimensions:
        own.b[...] = 40
    close(memories(grid, (corner, corner)), [[a + 1] * columns for a in range(rows)])


@pytest.mark.parametrize("name", ["highway", "Grid2D", "Grid3D"])
def test_a_stacks_program_does_not_grow_with_its_depth(name):
    def lines(depth):
        network = builder(name, tied=False).build(Shape(2, WIDTH, 2, depth, image=(2, 2)), init())
        total = jax.grad(
            lambda network: network(jnp.ones((2, 1, 2)), SequenceLayout(jnp.array(2)))[0][0].sum()
        )
        return jax.jit(total).lower(network).as_text().count("\n")

    assert lines(100) == lines(3)


class TestTheReencoder:
    """Symbol 0 ends a source."""

    network = builder("Reencoder", depth_memory=True).build(Shape(6, WIDTH, 4, 2), init(std=0.8))

    @staticmethod
    @partial(jax.jit, static_argnums=0)
    def logits(cls, symbols, length, state=None):
        layout = SequenceLayout(length, None, (symbols == 0).argmax(0))
        outputs, state = cls.network(jax.nn.one_hot(symbols, 6), layout, state)
        return cls.network.read(outputs), state

    @given(
        st.lists(st.integers(4, 5), min_size=1, max_size=4),
        st.lists(st.integers(1, 3), max_size=3),
        st.integers(0, 99),
    )
    def test_it_is_causal_and_decodes_as_it_is_taught(self, source, target, seed):
        logits, rng = partial(self.logits, type(self)), np.random.default_rng(seed)
        pair = [*source, 0, *target]

        def lanes(symbols):
            """Followed by anything, and beside another pair."""
            both = rng.integers(6, size=(8, 2))
            both[: len(symbols), 0], both[0, 1] = symbols, 4
            return both

        taught = np.asarray(logits(lanes(pair), len(pair))[0])[:, 0]
        prompted, state = logits(lanes(pair[: len(source) + 1]), len(source) + 1)
        close(prompted[len(source), 0], taught[len(source)])
        for step, symbol in enumerate(target, len(source) + 1):
            following, state = logits(np.array([[symbol, 1]]), 1, state)
            close(following[0, 0], taught[step])
        for place in range(len(source)):
            other = [9 - symbol if n == place else symbol for n, symbol in enumerate(pair)]
            assert (
                np.abs(logits(lanes(other), len(pair))[0][len(source), 0] - taught[len(source)]).max() > 1e-5
            )
