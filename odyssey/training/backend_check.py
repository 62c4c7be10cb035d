"""Select a population's loop backends: compare the kernel with the XLA loop on this device, and time both."""

import hashlib
import json
import math
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import numpy as np

from odyssey.engine.backends.base import LoopBackend
from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.engine.backends.kernel_emitter import UnsupportedStepError
from odyssey.errors import OdysseyError
from odyssey.files import write_atomically
from odyssey.training.feed import Feed
from odyssey.training.optimizers import Rule
from odyssey.training.population import Form, Population
from odyssey.training.trial import Member

BackendMode = Literal["auto", "kernel", "xla"]
# Runs a backend, and returns two pytrees: its values and its gradients.
_PhaseFunction = Callable[[LoopBackend], tuple[Any, Any]]

_UPDATE_COUNT = 16
_MAX_TIMED_RUN_COUNT = 3
_TIMING_BUDGET_SECONDS = 0.3
# The first run also loads the programs. If it takes longer than this, that is a small part of its time.
_MAX_WARM_UP_SECONDS = 30
# Of the relative error. The kernel computes in float32, whatever the precision of XLA's products.
_TOLERANCES = {"float32": 2e-4, "tensorfloat32": 1e-2, "bfloat16": 5e-2}
# Where rounding moves a value across a non-differentiable point, one term of a gradient changes entirely.
# Unlike a fault, that does not recur with other weights. So a gradient that exceeds the tolerance by at most
# this factor is compared again.
_RETRY_TOLERANCE_FACTOR = 100
_MAX_ATTEMPT_COUNT = 4


class PopulationSpec(NamedTuple):
    """A population to build.

    Attributes:
        mode: The backends to consider, or None if those of `form` are final. "auto" selects the kernel
            where it agrees and is faster, and "kernel" wherever it agrees.
    """

    members: list[Member]
    form: Form
    mode: BackendMode | None = None


class CheckResult(NamedTuple):
    """The backends that a check selected, and what it measured.

    Attributes:
        compute_capability: That of the GPU, or None on any other device.
        uses_kernel: Whether the kernel was selected, for "training" and for "evaluation".
        seconds: For each of those phases and each backend that ran, the seconds per epoch.
        memory_bytes: The device memory that the most demanding program needs.
        setup_seconds: The time to build and compile the population.
        message: Why the kernel could not be used, if it could not.
    """

    compute_capability: int | None
    uses_kernel: dict[str, bool]
    seconds: dict[str, dict[str, float]]
    memory_bytes: int
    setup_seconds: float
    message: str | None

    @property
    def epoch_seconds(self) -> float:
        return sum(
            self.seconds[phase]["kernel" if used else "xla"] for phase, used in self.uses_kernel.items()
        )

    def apply_backends(self, form: Form) -> Form:
        """Return `form` with the selected backends."""
        kernel = GpuKernel(form.width, self.compute_capability)
        xla_loop = form.reset_backends().train_backend
        return form._replace(
            train_backend=kernel if self.uses_kernel["training"] else xla_loop,
            eval_backend=kernel if self.uses_kernel["evaluation"] else xla_loop,
        )


class BackendCheck:
    """The check of one population. It runs the real programs, on the real data, at the real shapes.

    Args:
        spec: The population.
        feed: Its data.
        cache_directory: Where results are kept between runs, or None to keep none.
    """

    def __init__(self, spec: PopulationSpec, feed: Feed, cache_directory: Path | None = None) -> None:
        self._spec = spec
        self._feed = feed
        self._cache_path = (
            cache_directory / f"{_compute_cache_key(spec, feed)}.json" if cache_directory else None
        )
        self._result = self._read_cached_result()
        self._backends: dict[str, LoopBackend] = {"xla": spec.form.reset_backends().train_backend}
        self._message: str | None = None
        self._is_cacheable = True
        self._memory_bytes = 0
        self._setup_seconds: float | None = None

    @cached_property
    def _population(self) -> Population:
        return self._build_population(0)

    def _build_population(self, seed: int) -> Population:
        members = [_make_test_member(member, self._feed.inputs) for member in self._spec.members]
        return Population(members, self._feed, self._spec.form, partial(_perturb_weights, seed))

    def compile_programs(self) -> Form:
        """Compile what `run` needs, without using the device. Returns the form that it will likely select."""
        form = self._spec.form
        if self._result:
            return self._result.apply_backends(form)
        if self._setup_seconds is None:
            start_time = time.perf_counter()
            with ThreadPoolExecutor(1) as executor:
                reference = executor.submit(compile_traced, self._trace_programs(self._backends["xla"]))
                programs = self._compile_kernel_programs(GpuKernel(form.width, get_compute_capability()))
            self._memory_bytes = max(map(_get_memory_bytes, programs + reference.result()))
            self._setup_seconds = time.perf_counter() - start_time
        backend = self._backends.get("kernel", self._backends["xla"])
        return form._replace(train_backend=backend, eval_backend=backend)

    def run(self) -> CheckResult:
        """Return the cached result, or run the check and cache its result."""
        if self._result:
            return self._result
        self.compile_programs()
        settings = self._spec.members[0].settings
        update_count = len(self._feed.epoch(0, 1, settings.batch_size, settings.truncation)[1].lengths)
        phases: dict[str, tuple[_PhaseFunction, float]] = {
            "training": (self._run_training, update_count / min(update_count, _UPDATE_COUNT)),
            "evaluation": (self._run_evaluation, len(self._feed.valid.blocks)),
        }
        seconds: dict[str, dict[str, float]] = {}
        for phase, (run_phase, runs_per_epoch) in phases.items():
            outputs, seconds[phase] = {}, {}
            for name, backend in self._backends.items():
                outputs[name], run_seconds = _time_function(partial(run_phase, backend))
                seconds[phase][name] = run_seconds * runs_per_epoch
            if "kernel" in outputs and (message := self._find_disagreement(phase, run_phase, outputs)):
                del self._backends["kernel"]
                self._message = message
        uses_kernel = {
            phase: "kernel" in self._backends
            and (self._spec.mode == "kernel" or times["kernel"] < times["xla"])
            for phase, times in seconds.items()
        }
        del self._population
        self._result = CheckResult(
            get_compute_capability(),
            uses_kernel,
            seconds,
            self._memory_bytes,
            self._setup_seconds or 0,
            self._message,
        )
        if self._cache_path and self._is_cacheable:
            with suppress(OdysseyError):  # without a cache, the next run checks again
                write_atomically(self._cache_path, json.dumps(self._result._asdict()).encode())
        return self._result

    def _find_disagreement(
        self, phase: str, run_phase: _PhaseFunction, outputs: dict[str, Any]
    ) -> str | None:
        """Return why the kernel's `outputs` from `run_phase` cannot be accepted, or None if they can."""
        members = self._spec.members
        tolerance = _TOLERANCES[members[0].settings.precision]
        lowest_errors = np.full(len(members), np.inf)
        for attempt in range(_MAX_ATTEMPT_COUNT):
            if attempt:
                self._population = self._build_population(attempt)
                outputs = {
                    name: jax.device_get(run_phase(backend)) for name, backend in self._backends.items()
                }
            if not all(np.isfinite(array[: len(members)]).all() for array in jax.tree.leaves(outputs["xla"])):
                return f"its kernel could not be checked, as that loop's results in {phase} are not finite"
            value_errors, gradient_errors = (
                _compute_relative_errors(actual, expected, len(members))
                for actual, expected in zip(outputs["kernel"], outputs["xla"], strict=True)
            )
            error = np.max([value_errors, gradient_errors])
            if not (value_errors.max() <= tolerance and error <= _RETRY_TOLERANCE_FACTOR * tolerance):
                break
            lowest_errors = np.minimum(lowest_errors, gradient_errors)
            if lowest_errors.max() <= tolerance:
                return None
        return (
            f"at width {self._spec.form.width}, its kernel disagrees with that loop in {phase}: "
            f"the relative error is {error:.1e}, and the tolerance is {tolerance:.0e}"
        )

    def _read_cached_result(self) -> CheckResult | None:
        try:
            return CheckResult(**json.loads(self._cache_path.read_bytes())) if self._cache_path else None
        except (OSError, ValueError, TypeError):
            return None

    def _trace_programs(self, backend: LoopBackend) -> list[jax.stages.Traced]:
        population = self._population
        training = population.trace_training(population.make_segments(1, backend, _UPDATE_COUNT))
        return [*training, population.trace_evaluation(backend)]

    def _compile_kernel_programs(self, kernel: GpuKernel) -> list[jax.stages.Compiled]:
        """Add `kernel` to the candidates if its programs compile, and otherwise record why not."""
        if self._spec.mode == "xla" or not self._spec.members[0].cell.network.has_time_loop:
            return []
        if kernel.compute_capability is None and not is_interpreter_enabled():
            self._message = "kernels need an NVIDIA GPU"
        elif not find_spec("triton"):
            self._message = "kernels need Triton, from the cuda extra: pip install '.[cuda]'"
        else:
            try:
                programs = compile_traced(self._trace_programs(kernel))
            except UnsupportedStepError as error:
                self._message = f"the kernel generator does not support its step, as {error}"
            except Warning:  # a damaged compilation cache, which the worker repairs
                raise
            except Exception as error:  # Triton and XLA raise many types
                self._message = f"its kernel failed to compile: {_summarize_error(error)}"
                self._is_cacheable = False
            else:
                self._backends["kernel"] = kernel
                return programs
        return []

    def _run_training(self, backend: LoopBackend) -> tuple[Any, Any]:
        """At a step size of zero, the optimizer state is a weighted sum of the gradients."""
        segments = self._population.make_segments(1, backend, _UPDATE_COUNT)
        _, optimizer_state, losses = self._population.run_segments(segments, 1)
        return losses, optimizer_state

    def _run_evaluation(self, backend: LoopBackend) -> tuple[Any, Any]:
        result = self._population.evaluate_batch(self._feed.valid.blocks[0], backend)
        return (result.logit_sums, result.state), ()


def is_interpreter_enabled() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def get_compute_capability() -> int | None:
    """Return that of this process's NVIDIA GPU, such as 90, or None if it has none."""
    digits = str(getattr(jax.local_devices()[0], "compute_capability", "")).replace(".", "")
    return int(digits) if digits.isdecimal() else None


def compile_traced(programs: Iterable[jax.stages.Traced]) -> list[jax.stages.Compiled]:
    """Compile `programs` in parallel. A later call of their jitted functions reuses the executables."""
    with ThreadPoolExecutor() as executor:
        futures = [executor.submit(program.lower().compile) for program in programs]
    return [future.result() for future in futures]


def _make_test_member(member: Member, input_size: int) -> Member:
    """Return `member` with weights that stay fixed, and that are too small to amplify rounding errors."""
    std = 0.5 / math.sqrt(member.settings.hidden_size + input_size)
    settings = replace(member.settings, learning_rate=0.0, momentum=0.9, init="normal", init_std=std)
    return member._replace(settings=settings)


def _perturb_weights(seed: int, member: Member, weights: Any) -> Any:
    """Add noise, because a cell may set a matrix to zero or to the identity, which would hide errors."""
    rng = np.random.default_rng([seed, member.settings.hidden_size])

    def perturb_array(array: np.ndarray) -> np.ndarray:
        noise = rng.standard_normal(array.shape, np.float32)
        return np.asarray(0.5 * np.asarray(array) + member.settings.init_std * noise, array.dtype)

    return jax.tree.map(perturb_array, weights)


def _summarize_error(error: BaseException) -> str:
    """Return the type and the last line of the innermost cause. Triton's errors begin with the source."""
    while error.__cause__ and type(error.__cause__).__name__ != "JaxStackTraceBeforeTransformation":
        error = error.__cause__
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[-1:]])


def _time_function(function: Callable[[], Any]) -> tuple[Any, float]:
    """Return the result of `function` on the host, and its shortest time in seconds."""
    start_time = time.perf_counter()
    outputs = jax.block_until_ready(function())
    first_seconds = time.perf_counter() - start_time
    outputs = jax.device_get(outputs)
    if first_seconds > _MAX_WARM_UP_SECONDS:
        return outputs, first_seconds
    times: list[float] = []
    while len(times) < _MAX_TIMED_RUN_COUNT and sum(times) < _TIMING_BUDGET_SECONDS:
        start_time = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start_time)
    return outputs, min(times)


def _compute_relative_errors(actual: Any, expected: Any, trial_count: int) -> np.ndarray:
    """Return each trial's largest relative error over the arrays, in the Euclidean norm. NaN stays NaN."""

    def compute_norms(array: np.ndarray) -> np.ndarray:
        rows = array[:trial_count].reshape(trial_count, -1)
        return np.sqrt(np.vecdot(rows, rows))

    pairs = zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True)
    with np.errstate(all="ignore"):
        norms = [(compute_norms(a - e), compute_norms(e)) for a, e in pairs if e.dtype.kind == "f"]
        if not norms:
            return np.zeros(trial_count)
        differences, scales = np.swapaxes(norms, 0, 1)
        # An array that is zero in theory holds rounding noise, which only the other arrays give a scale to.
        floor = 1e-3 * scales.max(axis=0) + np.finfo(np.float32).tiny
        return (differences / np.maximum(scales, floor)).max(axis=0)


def _get_memory_bytes(program: jax.stages.Compiled) -> int:
    stats = program.memory_analysis()
    return (
        stats.argument_size_in_bytes + stats.output_size_in_bytes + stats.temp_size_in_bytes if stats else 0
    )


def _compute_cache_key(spec: PopulationSpec, feed: Feed) -> str:
    """Hash everything that the programs and their timing depend on."""
    cell, settings, _ = spec.members[0]
    device = jax.local_devices()[0]
    packages = ["jax", "jaxlib", "flax", "optax", *(["triton"] if find_spec("triton") else [])]
    fields = (
        (device.device_kind, device.client.platform_version, is_interpreter_enabled()),
        (_hash_package_source(), list(map(version, packages)), os.environ.get("XLA_FLAGS")),
        (
            cell,
            Rule.of(settings),
            settings.depth,
            settings.bidirectional,
            settings.batch_size,
            settings.truncation,
        ),
        (spec.form, spec.mode, [member.settings.hidden_size for member in spec.members]),
        (feed.layout, feed.inputs, feed.outputs, feed.image, feed.scoring, feed.training_frames),
    )
    return hashlib.sha256(repr(fields).encode() + feed.lengths.tobytes()).hexdigest()


@cache
def _hash_package_source() -> str:
    """The version number does not change with an edit of an editable install."""
    paths = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
