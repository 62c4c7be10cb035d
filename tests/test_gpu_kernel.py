"""The generated kernels, against plain autodiff of a scan: in Triton's interpreter, or on a GPU."""

import os
import pickle
import subprocess
import sys
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import VARIANTS, builder, init, piano_rolls, train
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cells import ElementWiseCell, FixedMemoryCell, LayerNormCell, RollingCell, TransposedCell
from other_cells import GRU, Awkward, Clipped, NormalisedLSTM

from odyssey.cells.base import first_state
from odyssey.cells.init import blank
from odyssey.datasets.codec import Codec
from odyssey.datasets.sequences import Dataset, Example
from odyssey.engine.backends import triton_runtime
from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.engine.backends.kernel_emitter import UnsupportedStepError
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.engine.unroll import SequenceLayout, reset_state_where, unroll_steps
from odyssey.networks.blueprint import Blueprint
from odyssey.networks.padding import Padding
from odyssey.training.backend_check import get_compute_capability
from odyssey.training.feed import Feed
from odyssey.training.population import Form
from odyssey.training.settings import Settings, Stop
from odyssey.training.stint import Stint, run_stint
from odyssey.training.trial import Member, Seeds

INPUT_SIZE, STEP_COUNT, BATCH_SIZE = 3, 4, 2
RELATIVES = "RNN", "IRNN", "GRU", "RHN", "DT-RNN", "DTS-RNN", "JANET", "minGRU", "minLSTM", "sLSTM"
CELLS = {name: builder(name) for name in [*VARIANTS, "CIFG+NP+FGR", *RELATIVES]} | {
    "GRU-before": builder("GRU", reset="before"),
    "custom-GRU": GRU,
    "element-wise": ElementWiseCell,
    "layer-norm": LayerNormCell,
    "transposed": TransposedCell,
    "concatenated-custom-vjp": Clipped,
    "concatenated-layer-norm": NormalisedLSTM,
}
UNPADDABLE_CELLS = "layer-norm", "concatenated-layer-norm"
INPUTS = np.random.default_rng(0).normal(size=(STEP_COUNT, BATCH_SIZE, INPUT_SIZE)).astype(np.float32)
RESET_MASK = np.array([[0, 0], [0, 1], [1, 0], [0, 0]], bool)


def make_kernel(width):
    return GpuKernel(width, get_compute_capability())


def apply_step(cell, state, frame):
    x, is_reset = frame
    return cell(reset_state_where(is_reset, first_state(cell), state), x)


def make_initial_state(cell, batch_size):
    return jax.tree.map(lambda array: jnp.stack([array] * batch_size), first_state(cell))


def compute_loss(final_state, ys, active_width):
    """Depends on the final state and on every step of the output, but not on padding units."""

    def sum_units(array):
        is_padding = jax.lax.broadcasted_iota("int32", array.shape, array.ndim - 1) >= active_width
        return jnp.where(is_padding & (array.ndim > 1), 0, jnp.sin(jnp.tanh(array) + 1)).sum()

    return sum(map(sum_units, jax.tree.leaves((final_state, ys))))


@cache
def compile_backend(backend, reverse):
    """Return a function from a population to its gradients and outputs."""

    def compute_trial_loss(cell, xs, reset_mask, length, active_width):
        layout = SequenceLayout(length, backend=backend, active_width=active_width)
        state = make_initial_state(cell, xs.shape[1])
        final_state, ys = unroll_steps(apply_step, cell, state, (xs, reset_mask), layout, reverse)
        return compute_loss(final_state, ys, active_width), ys

    gradient = jax.grad(compute_trial_loss, (0, 1), has_aux=True)
    return jax.jit(jax.default_matmul_precision("float32")(jax.vmap(gradient, (0, None, None, None, 0))))


@partial(jax.jit, static_argnums=(3, 4))
@jax.default_matmul_precision("float32")
@partial(jax.grad, argnums=(0, 1), has_aux=True)
def differentiate_plain_scan(cell, xs, reset_mask, length, reverse):
    frames = jax.tree.map(lambda array: array[:length], (xs, reset_mask))
    step = jax.vmap(partial(apply_step, cell))
    final_state, ys = jax.lax.scan(step, make_initial_state(cell, xs.shape[1]), frames, reverse=reverse)
    ys = jnp.pad(ys, [(0, len(xs) - length), (0, 0), (0, 0)])
    return compute_loss(final_state, ys, ys.shape[-1]), ys


def assert_matches_plain_scan(
    name, backend, widths, inputs=INPUTS, reset_mask=RESET_MASK, length=3, reverse=False
):
    """Run one trial for each of `widths`, padded to the first, and after the first a trial of NaN."""
    cells = [CELLS[name](INPUT_SIZE, width, init(width, width**-0.5)) for width in widths]
    paddings = [Padding(cell, cells[0], width, widths[0]) for cell, width in zip(cells, widths, strict=True)]
    padded = [padding.widen(cell) for padding, cell in zip(paddings, cells, strict=True)]
    padded.insert(1, jax.tree.map(lambda array: np.full_like(array, np.nan), padded[0]))
    population = jax.tree.map(lambda *arrays: np.stack(arrays), *padded)
    active_widths = np.array([widths[0], *widths], np.int32)
    results = compile_backend(backend, reverse)(population, inputs, reset_mask, length, active_widths)
    trials = [jax.tree.map(lambda array, n=n: np.asarray(array)[n], results) for n in range(len(padded))]
    assert np.isnan(trials.pop(1)[1][:length]).all()

    for ((d_cell, d_xs), ys), cell, padding, width in zip(trials, cells, paddings, widths, strict=True):
        with jax.default_device(jax.devices("cpu")[0]):
            expected = jax.tree.leaves(differentiate_plain_scan(cell, inputs, reset_mask, length, reverse))
        for actual, reference in zip([*padding.narrow(d_cell), d_xs, ys[..., :width]], expected, strict=True):
            tolerance = 1e-5 * max(np.abs(reference).max(), 1e-2)
            np.testing.assert_allclose(actual, reference, atol=tolerance, rtol=0, equal_nan=False)


@pytest.mark.parametrize("name", CELLS)
def test_kernel_matches_autodiff_with_padding_resets_and_a_nan_trial(name):
    widths = [8] if name in UNPADDABLE_CELLS else [8, 5]
    assert_matches_plain_scan(name, make_kernel(8), widths, reverse=bool(list(CELLS).index(name) % 2))


@pytest.mark.parametrize(
    ("name", "widths"),
    [("FGR", [27, 22]), ("GRU-before", [40, 33]), ("FGR", [72, 30]), ("V", [200, 97]), ("RNN", [260, 256])],
)
def test_kernel_matches_autodiff_for_each_tile_layout(name, widths):
    assert_matches_plain_scan(name, make_kernel(widths[0]), widths, INPUTS[:, :1], None)


@pytest.mark.parametrize("backend_name", ["kernel", "xla"])
@settings(max_examples=6)
@given(
    length=st.sampled_from([0, 1, STEP_COUNT]),
    reset_bits=st.lists(st.booleans(), min_size=RESET_MASK.size, max_size=RESET_MASK.size),
)
def test_accelerator_backends_match_autodiff_for_any_length_and_resets(backend_name, length, reset_bits):
    backend = make_kernel(8) if backend_name == "kernel" else XlaLoop(is_accelerator=True)
    reset_mask = np.reshape(reset_bits, RESET_MASK.shape)
    assert_matches_plain_scan("NP", backend, [8, 5], reset_mask=reset_mask, length=length, reverse=True)


def test_kernel_does_not_read_weights_past_the_active_width():
    cell = CELLS["V"](INPUT_SIZE, 40, init())
    corrupted = jax.tree.map(np.array, cell)
    corrupted.R[...][12:] = corrupted.R[...][..., 12:] = np.nan
    population = jax.tree.map(lambda *arrays: np.stack(arrays), cell, corrupted)
    run = compile_backend(make_kernel(40), False)
    for array in jax.tree.leaves(run(population, INPUTS[:, :1], None, 3, np.array([12, 12], np.int32))):
        assert np.isfinite(array[1]).all()
        np.testing.assert_array_equal(array[0], array[1])


@pytest.mark.parametrize(
    ("cell_class", "width", "reason"),
    [
        (RollingCell, 8, "moves values between units"),
        (FixedMemoryCell, 12, "no multiple of the width"),
        (Awkward, 8, "not of a state vector and a weight matrix"),
        (GRU, 520, "width must be from 2 to 512, got 520"),
        (builder("RHN", recurrence_depth=50), 128, "too large"),
    ],
)
def test_unsupported_step_raises_with_its_reason(cell_class, width, reason):
    population = jax.tree.map(lambda array: array[None], cell_class(INPUT_SIZE, width, blank()))
    with pytest.raises(UnsupportedStepError, match=reason):
        compile_backend(make_kernel(width), False).trace(population, INPUTS, None, 3, np.array([width]))


def make_labelled_dataset(task):
    rng = np.random.default_rng(0)

    def make_example(length):
        target = rng.integers(3, size=length // 2 if task == "ctc" else (), dtype=np.int32)
        return Example(rng.normal(size=(length, INPUT_SIZE)).astype(np.float32), np.asarray(target))

    return Dataset(task, 4, *([make_example(length) for length in (2, 5, 2, 3)] for _ in range(3)))


TEXT = np.random.default_rng(0).integers(4, size=9).astype(np.int16)
NETWORKS = {
    "stacked-bidirectional-packed": (
        make_labelled_dataset("classification"),
        builder("V"),
        {"depth": 2, "bidirectional": True, "batch_size": 4, "dropout": 0.2},
    ),
    "ctc": (make_labelled_dataset("ctc"), builder("GRU"), {"batch_size": 4}),
    "stream": (
        Dataset("language", 4, *[[Example(TEXT[:-1], TEXT[1:])]] * 3, Codec(symbols=4)),
        builder("CIFG"),
        {"batch_size": 2, "truncation": 3},
    ),
    "grid": (piano_rolls([3, 3]), builder("Grid2D"), {"depth": 2}),
    "fixed-memory": (piano_rolls([3, 3]), Blueprint(FixedMemoryCell, paddable=True), {}),
}


@pytest.mark.parametrize("case", NETWORKS)
def test_population_with_kernels_matches_single_trials(case):
    dataset, cell, shared = NETWORKS[case]
    feed, stop = Feed(dataset), Stop(max_epochs=1)
    members = [
        Member(
            cell, Settings(width, learning_rate=0.3, input_noise=0.1, init_std=0.4, **shared), Seeds(width)
        )
        for width in (8, 3)
    ]
    form = Form(8, 2, 1, jax.default_backend(), make_kernel(8), make_kernel(8))
    for member, actual in zip(members, run_stint(Stint(members, form, stop), feed), strict=True):
        expected = train(cell, member.settings, stop, feed, member.seeds)
        assert (*actual.best[:3], actual.test_metric) == pytest.approx(
            (*expected.best[:3], expected.test_metric), rel=1e-5
        )
        for name, weights in expected.weights.items():
            np.testing.assert_allclose(actual.weights[name], weights, atol=1e-5, err_msg=name)


def test_kernels_compile_to_ptx_without_a_gpu(monkeypatch):
    """The interpreter checks no types, so this compiles the same source, in a process without it."""
    kernels = set()

    def record_kernel(kernel, block_count, inputs, shapes, compute_capability):
        dtypes = tuple(str(array.dtype) for array in (*inputs, *shapes))
        kernels.add((kernel.text, dtypes, kernel.warp_count, compute_capability))
        return [jnp.zeros(shape.shape, shape.dtype) for shape in shapes]

    monkeypatch.setattr(triton_runtime, "launch_kernel", record_kernel)
    for name, width, compute_capability in ("element-wise", 10, 75), ("layer-norm", 8, 100), ("NP", 40, 90):
        population = jax.tree.map(lambda array: array[None], CELLS[name](INPUT_SIZE, width, blank()))
        run = compile_backend.__wrapped__(GpuKernel(width, compute_capability), False)
        run.trace(population, INPUTS, RESET_MASK, 3, np.array([width]))
    script = (
        "import pickle, sys; from odyssey.engine.backends.triton_runtime import compile_kernel\n"
        "for kernel in pickle.load(sys.stdin.buffer): print(compile_kernel(*kernel).ptx)"
    )
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    ptx = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps(kernels), env=environment
    )
    assert ptx.count(b".entry time_loop") == len(kernels) >= 6
    assert ptx.count(b".version 8.0") >= 4
