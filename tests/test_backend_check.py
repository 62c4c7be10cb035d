"""The check that selects a population's backends, with kernels in Triton's interpreter."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import Future
from dataclasses import replace

import jax
import numpy as np
import pytest
from helpers import TINY_STUDY, builder, cli, make_accelerator_form, piano_rolls, run_bare, train
from kernel_cells import RollingCell

import odyssey
from odyssey import OdysseyError
from odyssey.engine.backends import gpu_kernel
from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.engine.backends.kernel_products import ProductEmitter
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.networks.blueprint import Blueprint
from odyssey.search.backend_selection import BackendSelector, format_backends
from odyssey.search.execution import Workforce
from odyssey.search.planning import plan
from odyssey.search.study import parse_study
from odyssey.training import backend_check
from odyssey.training import feed as feed_module
from odyssey.training import population as population_module
from odyssey.training.backend_check import BackendCheck, PopulationSpec
from odyssey.training.feed import Feed
from odyssey.training.population import Form, Population
from odyssey.training.prefetch import PopulationLoader
from odyssey.training.settings import Settings, Stop
from odyssey.training.sizing import Device, Sizing
from odyssey.training.stint import Stint, run_stint
from odyssey.training.trial import Member, Seeds

FEED = Feed(piano_rolls([3, 3]))
NO_KERNEL = {"training": False, "evaluation": False}
ONLY_KERNEL = {"training": True, "evaluation": True}


def make_spec(mode, cell=None, **settings):
    members = [Member(cell or builder("GRU"), Settings(width, **settings), Seeds(width)) for width in (8, 5)]
    return PopulationSpec(members, Form(8, 2), mode)


@pytest.fixture
def uncached_programs():
    population_module._programs.cache_clear()
    yield
    population_module._programs.cache_clear()


@pytest.mark.parametrize(
    ("mode", "kernel_seconds", "expected"),
    [("auto", 0.5, ONLY_KERNEL), ("auto", 2.0, NO_KERNEL), ("kernel", 2.0, ONLY_KERNEL)],
)
def test_check_selects_the_faster_backend_that_agrees(mode, kernel_seconds, expected, monkeypatch):
    def time_function(function):
        return jax.device_get(function()), kernel_seconds if isinstance(function.args[0], GpuKernel) else 1.0

    monkeypatch.setattr(backend_check, "_time_function", time_function)
    result = BackendCheck(make_spec(mode), FEED).run()
    assert (result.uses_kernel, result.message) == (expected, None)
    assert result.epoch_seconds == 2 * (kernel_seconds if expected == ONLY_KERNEL else 1.0)
    backend = GpuKernel(8) if expected == ONLY_KERNEL else XlaLoop()
    assert result.apply_backends(Form(8, 2)) == Form(8, 2, train_backend=backend, eval_backend=backend)


def test_check_measures_the_interpreter_as_slower_and_caches_its_choice(tmp_path, monkeypatch):
    result = BackendCheck(make_spec("auto"), FEED, tmp_path).run()
    assert (result.uses_kernel, result.message) == (NO_KERNEL, None)
    assert all(times["kernel"] > times["xla"] > 0 for times in result.seconds.values())
    assert result.memory_bytes > 0

    monkeypatch.setattr(backend_check, "Population", None)  # so that running a check raises
    assert BackendCheck(make_spec("auto", learning_rate=0.5), FEED, tmp_path).run() == result
    other_checks = [
        BackendCheck(make_spec("kernel"), FEED, tmp_path),
        BackendCheck(make_spec("auto", builder("V")), FEED, tmp_path),
        BackendCheck(make_spec("auto", precision="bfloat16"), FEED, tmp_path),
        BackendCheck(make_spec("auto"), Feed(piano_rolls([3, 4])), tmp_path),
    ]
    (path,) = tmp_path.iterdir()
    path.write_text(path.read_text()[:-9])
    for check in [*other_checks, BackendCheck(make_spec("auto"), FEED, tmp_path)]:
        with pytest.raises(TypeError, match="not callable"):
            check.run()


@pytest.mark.parametrize(
    ("is_target", "phase"),
    [
        (lambda text, reverse: not reverse, "training"),
        (lambda text, reverse: reverse, "training"),
        (lambda text, reverse: not reverse and "y1 " not in text, "evaluation"),  # it stores no residuals
    ],
    ids=["forward", "backward", "evaluation"],
)
def test_check_catches_a_wrong_kernel(is_target, phase, monkeypatch, uncached_programs):
    generate_kernel = gpu_kernel.generate_kernel

    def generate_wrong_kernel(body, width, reverse):
        kernel = generate_kernel(body, width, reverse)
        if not is_target(kernel.text, reverse):
            return kernel
        # The products leave out one unit.
        return kernel._replace(text=kernel.text.replace("units < active_width", "units < active_width - 1"))

    monkeypatch.setattr(gpu_kernel, "generate_kernel", generate_wrong_kernel)
    result = BackendCheck(make_spec("kernel", init="glorot", learning_rate=1e-9), FEED).run()
    assert result.uses_kernel == NO_KERNEL
    assert f"its kernel disagrees with that loop in {phase}" in result.message


def test_check_catches_a_transposed_read_of_an_identity_matrix(monkeypatch, uncached_programs):
    emit_product = ProductEmitter.emit_product

    def emit_transposed_product(self, inputs, pointer, output_count, is_transposed):
        return emit_product(self, inputs, pointer, output_count, not is_transposed)

    monkeypatch.setattr(ProductEmitter, "emit_product", emit_transposed_product)
    assert "disagrees" in BackendCheck(make_spec("kernel", builder("IRNN")), FEED).run().message


def test_check_does_not_call_a_non_finite_reference_a_disagreement():
    result = BackendCheck(make_spec("kernel", input_noise=float("inf")), FEED).run()
    assert result.uses_kernel == NO_KERNEL
    assert "could not be checked" in result.message


@pytest.mark.parametrize(
    ("value_error", "gradient_errors", "is_accepted"),
    [
        (0, [[5e-3, 0], [0, 5e-3]], True),
        (0, [[5e-3, 0]] * 4, False),
        (0, [[0.1, 0]], False),
        (0, [[np.nan, 0]], False),
        (5e-3, [[0, 0]], False),
    ],
)
def test_only_a_small_gradient_error_that_does_not_recur_is_accepted(
    value_error, gradient_errors, is_accepted
):
    """`gradient_errors` has the relative error of each trial, in each attempt."""
    expected = np.ones((2, 5), np.float32)
    remaining_errors = iter(gradient_errors)

    def run_phase(backend):
        if not isinstance(backend, GpuKernel):
            return expected, expected
        return expected + value_error, expected + np.array(next(remaining_errors))[:, None]

    check = BackendCheck(make_spec("kernel"), FEED)
    check._backends["kernel"] = GpuKernel(8)
    outputs = {name: run_phase(backend) for name, backend in check._backends.items()}
    assert (check._find_disagreement("training", run_phase, outputs) is None) == is_accepted
    assert next(remaining_errors, None) is None


def test_check_reports_a_compile_failure_and_does_not_cache_it(tmp_path, monkeypatch, uncached_programs):
    generate_kernel = gpu_kernel.generate_kernel

    def fail_in_backward_pass(body, width, reverse):
        if reverse:
            raise RuntimeError("at line 3\nno such instruction")
        return generate_kernel(body, width, reverse)

    monkeypatch.setattr(gpu_kernel, "generate_kernel", fail_in_backward_pass)
    result = BackendCheck(make_spec("kernel"), FEED, tmp_path).run()
    assert result.uses_kernel == NO_KERNEL
    assert result.message == "its kernel failed to compile: RuntimeError: no such instruction"
    assert not list(tmp_path.iterdir())


def test_check_gives_an_unsupported_step_the_xla_loop():
    spec = make_spec("kernel", Blueprint(RollingCell, paddable=True))
    result = BackendCheck(spec, FEED).run()
    assert result.uses_kernel == NO_KERNEL
    assert "does not support its step, as it moves values between units" in result.message


@pytest.mark.parametrize("mode", [None, "xla"])
def test_prefetched_population_trains_without_compiling_or_early_allocation(mode, uncached_programs):
    compilations = []

    def record_compilation(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            compilations.append(details)

    loader, spec = PopulationLoader(FEED), make_spec(mode, input_noise=0.1)
    FEED.frames_on(None)
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        array_count = len(jax.live_arrays())
        loader.prefetch_population(spec)
        prepared = loader._wait_for_prefetch(spec.members, spec.form)
        assert compilations
        assert len(jax.live_arrays()) <= array_count
        compilations.clear()
        if mode:
            loader.run_check(spec)
        results = Stint(spec.members, spec.form, Stop(max_epochs=2)).run(loader, lambda: False)
        prepared.population.keep([True, False])
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert compilations == []
    expected = run_stint(Stint(spec.members, spec.form, Stop(max_epochs=2)), FEED)
    assert [result.test_metric for result in results] == [result.test_metric for result in expected]


def test_gpu_epoch_has_no_branch_and_matches_the_cpu(monkeypatch):
    monkeypatch.setattr(feed_module, "length_buckets", lambda lengths, longest: (3, longest))
    feed, members = Feed(piano_rolls([2, 20, 3, 2, 3, 1])), make_spec(None, learning_rate=0.1).members
    cpu, gpu = (
        Population(members, feed, Form(8, 2)),
        Population(members, feed, make_accelerator_form(8, 2, "gpu")),
    )
    for backend in (gpu.form.train_backend, GpuKernel(8)):
        segments = gpu.make_segments(1, backend)
        assert sorted(grid.buckets for grid, _ in segments) == [(3,)] * 5 + [(20,)]
    _, *programs = gpu.trace_training(gpu.make_segments(1, gpu.form.train_backend))
    assert not any("stablehlo.case" in program.lower().as_text() for program in programs)
    assert "stablehlo.case" in cpu.trace_training(cpu.make_segments(1, XlaLoop()))[1].lower().as_text()
    for epoch in (1, 2):
        assert gpu.train_epoch(epoch) == pytest.approx(cpu.train_epoch(epoch), rel=1e-5)

    # With little padding to save, a kernel's epoch is one call.
    ((grid, batches),) = Population(members, Feed(piano_rolls([2, 5, 3])), gpu.form).make_segments(
        1, GpuKernel(8)
    )
    assert (grid.buckets, len(batches.lengths)) == ((5,), 3)


def test_stopped_member_costs_the_others_nothing_and_keeps_its_test_metric():
    members = make_spec(None, learning_rate=0.05).members
    members[1] = members[1]._replace(settings=replace(members[1].settings, learning_rate=0.0))
    stop = Stop(max_epochs=3, patience=0)
    actual, expected = (
        run_stint(Stint(members, Form(8, 2, 1, "cpu", backend, backend), stop), FEED)
        for backend in (GpuKernel(8), XlaLoop())
    )
    assert [len(result.history) for result in actual] == [3, 2]
    assert [r.test_metric for r in actual] == pytest.approx([r.test_metric for r in expected], rel=1e-5)


class InProcessPool:
    """One worker that poses as a GPU, and passes jobs and results through pickles."""

    def __init__(self, dataset):
        self.loader = PopulationLoader(Feed(dataset))
        self.job_names = []

    def workers(self):
        return [0]

    def submit(self, worker, job):
        self.job_names.append(type(job).__name__)
        result = pickle.loads(pickle.dumps(job)).run(self.loader, lambda: False)
        future = Future()
        future.set_result(pickle.loads(pickle.dumps(result)))
        return future


def test_gpu_run_measures_checks_and_trains_with_the_results_of_the_cpu():
    dataset = piano_rolls([2, 2])
    table = {"name": "s", "trials": 3, "variants": ["RNN", "minGRU"], "stop": {"max_epochs": 2}}
    study = parse_study(table | {"params": {"hidden_size": {"low": 3, "high": 16}}})
    pool, messages = InProcessPool(dataset), []
    device = Device("gpu", "a mock GPU", 1, 10**9, 90)
    workforce = Workforce(
        pool, Sizing(device), BackendSelector(device, "kernel", messages.append), 300, messages.append
    )
    results = [pair for batch in workforce.train(plan(study, dataset), study.stop) for pair in batch]
    assert pool.job_names == ["CalibrationJob"] * 2 + ["CheckJob", "Stint"] * 2
    assert messages == ["Measuring populations on a mock GPU."]
    assert format_backends(workforce.selector.record) in ("kernel: RNN, minGRU", "kernel: minGRU, RNN")
    assert len(results) == 6
    for trial, actual in results:
        expected = train(trial.cell, trial.settings, study.stop, pool.loader.feed, trial.seeds)
        assert actual.test_metric == pytest.approx(expected.test_metric, rel=1e-5)


def test_run_with_kernels_stores_the_cpu_metrics_and_the_backends(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
    inputs = np.random.default_rng(0).normal(size=(8, 3, 2))
    np.savez(tmp_path / "data.npz", x=inputs, y=inputs.sum(axis=(1, 2)))
    study = tmp_path / "study.toml"
    study.write_text(TINY_STUDY + '[data]\npath = "data.npz"\ntask = "regression"')
    options = {"trials": 2, "variants": "NFG", "population": 2, "workers": 1, "set": {"stop.max_epochs": 1}}
    runs = {
        backend: run_bare(study, out=tmp_path / backend, backend=backend, **options)
        for backend in ("kernel", "xla")
    }
    for backend, run in runs.items():
        (record,) = json.loads((run.folder / "study.json").read_text())["runs"]
        assert record["backends"] == {"NFG": {"training": [backend], "evaluation": [backend]}}
    query = "SELECT train_loss, valid_metric, test_metric FROM trials ORDER BY trial"
    np.testing.assert_allclose(*(odyssey.query(run, query).columns for run in runs.values()), rtol=1e-4)

    arguments = "--trials", 1, "--variants", "NFG,plain", "--workers", 1, "--backend", "kernel"
    process = cli("run", study, "--dry-run", *arguments, cwd=tmp_path)
    assert "Backends: kernel: NFG; xla: plain" in process.stdout, process.stderr


def test_unknown_backend_is_refused():
    with pytest.raises(OdysseyError, match="`backend` must be 'auto', 'kernel' or 'xla', got 'triton'"):
        odyssey.run("quickstart", backend="triton")


CALLER_SCRIPT = """
import os, jax, odyssey
from jax.extend.backend import register_backend_factory

opened = []
def open_accelerator():
    opened.append(True)
    raise RuntimeError("This mock has no devices.")

register_backend_factory("mock", open_accelerator, priority=500, fail_quietly=True)
jax.config.update("jax_platforms", "mock,cpu")
study = {"name": "s", "trials": 1, "variants": ["cell.py:MyCell"], "stop": {"max_epochs": 1}}
data = {"task": "regression", "x": [[[1.0], [n]] for n in range(9)], "y": list(map(float, range(9)))}
assert odyssey.run(study, data=data, report=False, quiet=True).status.count("ok") == 1
assert not opened
try:
    jax.devices()
except RuntimeError:
    pass
assert opened
"""
CELL_WITH_JAX_CONSTANTS = """
import jax.numpy as jnp
from flax import nnx
from odyssey import Cell, project

SCALE = jnp.ones(())

class MyCell(Cell):
    def __init__(self, inputs, width, init):
        self.W, self.b = nnx.Param(init(inputs, width)), nnx.Param(jnp.zeros(width))

    def initial_state(self):
        return jnp.zeros_like(self.b[...])

    def __call__(self, h, x):
        h = jnp.tanh(SCALE * h + project(x, self.W) + self.b[...])
        return h, h
"""


def test_run_with_a_custom_cell_leaves_the_accelerator_to_the_workers_and_then_to_the_caller(tmp_path):
    (tmp_path / "cell.py").write_text(CELL_WITH_JAX_CONSTANTS)
    environment = os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}
    command = [sys.executable, "-c", CALLER_SCRIPT]
    process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
