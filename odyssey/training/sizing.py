"""Decide which trials train together: as many as a device holds, padded only where that saves time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from odyssey.training.backend_check import BackendMode, CheckResult, PopulationSpec, get_compute_capability
from odyssey.training.population import Form
from odyssey.training.trial import Member

MOST_MEMBERS = 4096
_DEFAULT_MOST = 512
# The populations that are measured. A single trial would run a different program, without `vmap`.
_SMALL_SLOT_COUNT = 2
_LARGE_SLOT_COUNT = 64
# The remainder holds the best weights, the results of a backend check, and the allocator's fragmentation.
_USABLE_MEMORY_FRACTION = 0.6


@dataclass(frozen=True)
class Device:
    """What one worker trains on."""

    platform: str = "cpu"
    kind: str = "cpu"
    count: int = 1
    memory: int | None = None  # of each, in bytes
    compute_capability: int | None = None  # of an NVIDIA GPU

    @classmethod
    def here(cls) -> Self:
        first = jax.local_devices()[0]
        memory = (first.memory_stats() or {}).get("bytes_limit")
        return cls(
            first.platform, first.device_kind, jax.local_device_count(), memory, get_compute_capability()
        )

    @property
    def is_accelerator(self) -> bool:
        return self.platform != "cpu"

    @property
    def usable_bytes(self) -> float:
        return _USABLE_MEMORY_FRACTION * self.memory if self.memory else math.inf

    def __str__(self) -> str:
        return f"{self.count} x {self.kind}" if self.count > 1 else self.kind


class PaddedMember(NamedTuple):
    """A trial, its padded width, and its multiplications per frame at that width."""

    member: Member
    width: int
    work: int


class Measurement(NamedTuple):
    """The check of `slot_count` networks, each of `width` units and `work` multiplications."""

    slot_count: int
    width: int
    work: int
    result: CheckResult


class CostModel(NamedTuple):
    """The time and the memory of a population on one device, fitted to measurements.

    Attributes:
        time_coefficients: The seconds per epoch of the terms (1, work, slot_count * work): the kernel
            launches, the time loops of the widest trial, and the padded products and updates.
        memory_coefficients: The bytes of the terms (1, slot_count, slot_count * width).
        setup_seconds: The time to build and compile a population.
    """

    time_coefficients: tuple[float, ...]
    memory_coefficients: tuple[float, ...]
    setup_seconds: float

    @classmethod
    def from_measurements(cls, measurements: Sequence[Measurement]) -> Self:
        time_terms = [(1, m.work, m.slot_count * m.work) for m in measurements]
        memory_terms = [(1, m.slot_count, m.slot_count * m.width) for m in measurements]
        return cls(
            _fit_coefficients(time_terms, [m.result.epoch_seconds for m in measurements]),
            _fit_coefficients(memory_terms, [m.result.memory_bytes for m in measurements]),
            min(m.result.setup_seconds for m in measurements),
        )

    def estimate_epoch_seconds(self, slot_count: int, work: int) -> float:
        return float(np.dot(self.time_coefficients, (1, work, slot_count * work)))

    def estimate_capacity(self, width: int, available_bytes: float) -> float:
        """Return the number of networks of `width` units that fit in `available_bytes`, at least 1."""
        shared_bytes, slot_bytes, unit_bytes = self.memory_coefficients
        return max(1, (available_bytes - shared_bytes) / max(slot_bytes + unit_bytes * width, 1))


class Sizing:
    """Sizes populations for `device`, with at most `requested` trials in each."""

    def __init__(self, device: Device, requested: int | None = None) -> None:
        self.device = device
        self.most = requested or (_DEFAULT_MOST if device.is_accelerator else 1) * device.count
        self._available_bytes = device.usable_bytes if requested is None else math.inf

    def measure_cost_model(
        self,
        sample: Sequence[PaddedMember],
        mode: BackendMode,
        run_checks: Callable[[list[PopulationSpec]], list[CheckResult]],
    ) -> CostModel:
        """Check a small population at the narrowest width and at the widest, and a large one at the widest.

        Args:
            sample: Trials that can share a population, the widest first.
            mode: The backends to consider.
            run_checks: Checks populations on the device.
        """

        def measure_groups(groups: list[Sequence[PaddedMember]]) -> list[Measurement]:
            specs = [
                PopulationSpec(
                    [trial.member for trial in group],
                    self.form(group[0].width, 1)._replace(places=len(group)),
                    mode,
                )
                for group in groups
            ]
            return [
                Measurement(len(group), group[0].width, group[0].work, result)
                for group, result in zip(groups, run_checks(specs), strict=True)
            ]

        extremes = {trial.width: [trial] * _SMALL_SLOT_COUNT for trial in (sample[-1], sample[0])}
        measurements = measure_groups(list(extremes.values()))
        # This counts the memory that trials share once for each small population, so it is a lower bound.
        capacity = _SMALL_SLOT_COUNT * self.device.usable_bytes / max(measurements[-1].result.memory_bytes, 1)
        slot_count = int(min(_LARGE_SLOT_COUNT, len(sample), self.most, capacity))
        if slot_count > _SMALL_SLOT_COUNT:
            measurements += measure_groups([sample[:slot_count]])
        return CostModel.from_measurements(measurements)

    def partition_trials(
        self, widths: Sequence[int], works: Sequence[int], cost_model: CostModel | None, epoch_count: int
    ) -> list[range]:
        """Partition trials that differ only in their padded widths into populations.

        Args:
            widths: The padded width of each trial, in descending order.
            works: The multiplications per frame of each trial, at that width.
            cost_model: The measured costs. Without them, only trials of equal width are grouped.
            epoch_count: The number of epochs that a population trains for.

        Returns:
            The indices of each population's trials. The partition minimizes the estimated total time.
        """
        starts = [n for n, width in enumerate(widths) if n == 0 or width != widths[n - 1]]
        # For each n, the lowest cost of the first n trials, and its populations.
        best: dict[int, tuple[float, list[range]]] = {0: (0.0, [])}
        for index, end in enumerate([*starts[1:], len(widths)]):
            candidates = []
            for start in starts[0 if cost_model else index : index + 1]:
                groups = self._split_to_capacity(range(start, end), widths[start], cost_model)
                cost = sum(
                    self._estimate_seconds(len(g), works[g.start], cost_model, epoch_count) for g in groups
                )
                candidates.append((best[start][0] + cost, best[start][1] + groups))
            best[end] = min(candidates, key=lambda candidate: candidate[0])
        return best[len(widths)][1]

    def form(self, width: int, members: int) -> Form:
        devices = min(self.device.count, members)
        return Form(width, -(-members // devices) * devices, devices, self.device.platform).reset_backends()

    def count_break_even_epochs(self, form: Form, work: int, cost_model: CostModel | None) -> float:
        """Return the number of epochs after which halving a population has repaid its compilation."""
        slot_count = form.places // form.devices
        if slot_count == 1:
            return math.inf
        if cost_model is None:
            return 0
        saved_seconds = cost_model.estimate_epoch_seconds(slot_count, work)
        saved_seconds -= cost_model.estimate_epoch_seconds(math.ceil(slot_count / 2), work)
        return cost_model.setup_seconds / saved_seconds if saved_seconds > 0 else math.inf

    def _split_to_capacity(self, indices: range, width: int, cost_model: CostModel | None) -> list[range]:
        capacity = self.most
        if cost_model:
            per_device = min(capacity, cost_model.estimate_capacity(width, self._available_bytes))
            capacity = min(capacity, int(per_device) * self.device.count)
        ends = (
            np.linspace(indices.start, indices.stop, math.ceil(len(indices) / capacity) + 1)
            .round()
            .astype(int)
        )
        return list(map(range, ends[:-1].tolist(), ends[1:].tolist()))

    def _estimate_seconds(
        self, trial_count: int, work: int, cost_model: CostModel | None, epoch_count: int
    ) -> float:
        if cost_model is None:
            return 0
        slot_count = math.ceil(trial_count / self.device.count)
        return cost_model.setup_seconds + epoch_count * cost_model.estimate_epoch_seconds(slot_count, work)


def is_out_of_memory(error: Any) -> bool:
    return isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)


def _fit_coefficients(terms: Sequence[Sequence[int]], values: Sequence[float]) -> tuple[float, ...]:
    """Return the non-negative coefficients of `terms` with the least squared relative error from `values`."""
    from scipy.optimize import nnls  # slow to import

    if not all(values):
        return (0.0,) * len(terms[0])
    matrix = np.array(terms, float) / np.array(values, float)[:, None]
    scales = matrix.max(axis=0)
    return tuple((nnls(matrix / scales, np.ones(len(values)))[0] / scales).tolist())
