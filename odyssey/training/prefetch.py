"""Build and compile a worker's next population in the background, while the current one trains."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from odyssey.training.backend_check import BackendCheck, CheckResult, PopulationSpec, compile_traced
from odyssey.training.feed import Feed
from odyssey.training.population import Form, Population
from odyssey.training.trial import Member


class _PreparedPopulation(NamedTuple):
    population: Population
    check: BackendCheck | None


class PopulationLoader:
    """A worker's source of populations. It holds at most one that is prepared in advance.

    Args:
        feed: The data of all its populations.
        cache_directory: Where the results of backend checks are kept, or None to keep none.
    """

    def __init__(self, feed: Feed, cache_directory: Path | None = None) -> None:
        self.feed = feed
        self._cache_directory = cache_directory
        self._executor = ThreadPoolExecutor(1)
        self._prefetched: tuple[PopulationSpec, Future[_PreparedPopulation]] | None = None

    def prefetch_population(self, spec: PopulationSpec) -> None:
        """Start to build and compile `spec`, and its backend check. This does not use the device."""
        if not (self._prefetched and self._prefetched[0] == spec):
            self._prefetched = spec, self._executor.submit(self._prepare_population, spec)

    def take_population(self, members: list[Member], form: Form) -> Population:
        """Return an untrained population: the prefetched one, if it has these members and sizes."""
        if prepared := self._wait_for_prefetch(members, form):
            self._prefetched = None
            prepared.population.form = form
            return prepared.population
        return Population(members, self.feed, form)

    def run_check(self, spec: PopulationSpec) -> CheckResult:
        """Select the backends of `spec`. Its population stays prepared for `take_population`."""
        self.prefetch_population(spec)
        prepared = self._wait_for_prefetch(spec.members, spec.form)
        # If the preparation failed, repeating it here raises its error.
        check = prepared.check if prepared else self._prepare_population(spec).check
        assert check is not None
        return check.run()

    def run_checks(self, specs: list[PopulationSpec]) -> list[CheckResult]:
        """Measure populations that will not be trained. They compile in parallel, and are timed in turn."""
        checks = [BackendCheck(spec, self.feed, self._cache_directory) for spec in specs]
        with ThreadPoolExecutor() as executor:
            list(executor.map(BackendCheck.compile_programs, checks))
        return [check.run() for check in checks]

    def _wait_for_prefetch(self, members: list[Member], form: Form) -> _PreparedPopulation | None:
        if self._prefetched is None:
            return None
        spec, future = self._prefetched
        if spec.members != members or _get_sizes(spec.form) != _get_sizes(form):
            return None
        if future.exception():
            self._prefetched = None
            return None
        return future.result()

    def _prepare_population(self, spec: PopulationSpec) -> _PreparedPopulation:
        check = BackendCheck(spec, self.feed, self._cache_directory) if spec.mode else None
        form = check.compile_programs() if check else spec.form
        population = Population(spec.members, self.feed, form)
        training = population.trace_training(population.make_segments(1, form.train_backend))
        compile_traced(
            [*training, population.trace_evaluation(form.eval_backend), population.trace_selection()]
        )
        return _PreparedPopulation(population, check)


@dataclass(frozen=True)
class CheckJob:
    """A worker job that selects the backends of a population before it trains."""

    spec: PopulationSpec

    def run(self, loader: PopulationLoader, is_stop_requested: Callable[[], bool]) -> CheckResult:
        return loader.run_check(self.spec)


@dataclass(frozen=True)
class CalibrationJob:
    """A worker job that measures several populations, for a cost model."""

    specs: list[PopulationSpec]

    def run(self, loader: PopulationLoader, is_stop_requested: Callable[[], bool]) -> list[CheckResult]:
        return loader.run_checks(self.specs)


def _get_sizes(form: Form) -> tuple[int, int, int]:
    return form.width, form.places, form.devices
