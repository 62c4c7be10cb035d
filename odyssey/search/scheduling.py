"""Keep every worker busy, wherever it is, and see each trial through to one outcome."""

import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from threading import Event
from typing import Any, NamedTuple

from odyssey.errors import OdysseyError
from odyssey.search.backend_selection import BackendSelector
from odyssey.search.checkpoints import Checkpoints
from odyssey.search.crews import Crew
from odyssey.search.pool import Pool, PoolLost, cause, summarize_failure
from odyssey.search.trials import Trial
from odyssey.training.backend_check import PopulationSpec
from odyssey.training.prefetch import CheckJob
from odyssey.training.settings import Stop
from odyssey.training.sizing import Sizing, is_out_of_memory
from odyssey.training.stint import MIN_RESULT_BATCHING_SECONDS, Stint
from odyssey.training.trial import Progress, Result

_FAILURES_IN_A_ROW = 3
_SECONDS_BETWEEN_LOOKS = 0.1  # for a signal, or for new workers
# Returning a population and building it again must be a small part of the time between two returns.
_BATCHING_TO_SETUP_RATIO = 10

Ended = list[tuple[Trial, Result | str]]  # a failed trial's outcome is its cause


class _RunningJob(NamedTuple):
    worker: Hashable
    crew: Crew
    is_check: bool
    start_time: float


class Scheduler:
    """Runs `crew_queues` in order. Where kernels are possible, a crew's first job is its backend check."""

    def __init__(
        self,
        crew_queues: list[deque[Crew]],
        pool: Pool,
        sizing: Sizing,
        selector: BackendSelector,
        stop: Stop,
        checkpoints: Checkpoints | None = None,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._note = note
        self._pool, self._sizing, self._stop, self._checkpoints = pool, sizing, stop, checkpoints
        self._unclaimed = deque(crew_queues)
        self._selector = selector
        self._claimed: dict[Hashable, deque[Crew]] = {}
        self._running: dict[Future[Any], _RunningJob] = {}
        self._too_large: dict[Hashable, float] = {}  # for each kin, the size from which memory may run out
        self._failures = 0
        self.winding_down = Event()  # once set, what is running is checkpointed, and nothing is started

    def __iter__(self) -> Iterator[Ended]:
        """The trials that have ended since the last time."""
        ended, reported = Ended(), -math.inf
        self._keep_busy()
        while self._running or (self._waiting() and not self.winding_down.is_set()):
            if self.winding_down.is_set():
                self._pool.recall()
                self._abandon_checks()
            if not self._running:  # a cluster that has no workers just now
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            done = wait(self._running, _SECONDS_BETWEEN_LOOKS, FIRST_COMPLETED).done
            lost = [error for future in done if isinstance(error := future.exception(), PoolLost)]
            fresh = [own for future in done if future.exception() not in lost for own in self._settle(future)]
            ended += fresh
            try:
                if lost:
                    raise lost[0]
                self._count_failures(fresh)
                self._keep_busy()
            except OdysseyError:
                yield from self._report(ended)
                raise
            # Trials that end in quick succession share one write to the disk.
            if ended and time.monotonic() >= reported + _SECONDS_BETWEEN_LOOKS:
                yield from self._report(ended)
                ended, reported = [], time.monotonic()
        yield from self._report(ended)
        for crew in (crew for queue in self._claimed.values() for crew in queue if crew.unsaved):
            self._save(crew)

    def _abandon_checks(self) -> None:
        """Put crews whose check is running back in their queues, from where they are checkpointed."""
        for future, job in list(self._running.items()):
            if job.is_check:
                del self._running[future]
                self._claimed[job.worker].appendleft(job.crew)

    def _report(self, ended: Ended) -> Iterator[Ended]:
        if ended:
            yield ended
        for trial, outcome in ended:  # only now is each in the store
            if self._checkpoints and not isinstance(outcome, str):
                self._checkpoints.discard(trial)

    def _count_failures(self, ended: Ended) -> None:
        for _, outcome in ended:
            self._failures = self._failures + 1 if isinstance(outcome, str) else 0
            if self._failures == _FAILURES_IN_A_ROW:
                raise OdysseyError(f"{self._failures} trials in a row failed, so the run stopped. {outcome}")

    def _waiting(self) -> int:
        """Two workers may have claimed one queue."""
        return sum({id(queue): len(queue) for queue in (*self._unclaimed, *self._claimed.values())}.values())

    def _keep_busy(self) -> None:
        busy = {job.worker for job in self._running.values()}
        idle = [] if self.winding_down.is_set() else [w for w in self._pool.workers() if w not in busy]
        idle.sort(key=lambda worker: not self._claimed.get(worker))  # so that none loses a crew it prepared
        for position, worker in enumerate(idle):
            if crew := self._next(worker, others=len(idle) - position - 1):
                spec = self._selector.make_spec(crew, worker)
                job = CheckJob(spec) if spec.mode else self._make_training_job(crew, spec, worker)
                future = self._pool.submit(worker, job)
                self._running[future] = _RunningJob(worker, crew, bool(spec.mode), time.monotonic())

    def _make_training_job(self, crew: Crew, spec: PopulationSpec, worker: Hashable) -> Stint:
        crew.form = spec.form
        self._selector.record_backends(crew)
        interval = self._checkpoints.seconds if self._checkpoints else math.inf
        setup_seconds = crew.cost_model.setup_seconds if crew.cost_model else 0
        # A worker that died may have done so in the background compilation.
        should_prefetch = self._sizing.device.is_accelerator and not crew.lost_a_worker
        return Stint(
            spec.members,
            spec.form,
            self._stop,
            crew.progress,
            seconds=interval - crew.unsaved,
            fewest=crew.get_shrink_threshold(self._sizing, self._stop),
            last_shrink_epoch=crew.find_last_shrink_epoch(self._sizing, self._stop),
            result_batching_seconds=max(
                MIN_RESULT_BATCHING_SECONDS, _BATCHING_TO_SETUP_RATIO * setup_seconds
            ),
            next_population=self._reserve_next_population(worker) if should_prefetch else None,
        )

    def _reserve_next_population(self, worker: Hashable) -> PopulationSpec | None:
        if not self._claimed[worker] and self._unclaimed:
            self._claimed[worker] = self._unclaimed.popleft()
        queue = self._claimed[worker]
        return self._selector.make_spec(queue[0], worker) if queue else None

    def _next(self, worker: Hashable, others: int) -> Crew | None:
        """A crew that fits in memory, and that leaves work for the `others` that are idle."""
        if not self._claimed.get(worker):
            longest = max(self._claimed.values(), key=len, default=deque[Crew]())
            self._claimed[worker] = self._unclaimed.popleft() if self._unclaimed else longest
        if not (queue := self._claimed[worker]):
            return None
        # Workers may share a queue. Taking a crew that another one checked would repeat the check.
        index = next((index for index, crew in enumerate(queue) if crew.checked_by == worker), 0)
        crew = queue[index]
        del queue[index]
        while len(crew.trials) > 1 and (
            crew.size >= self._too_large.get(crew.trials[0].kin, math.inf)
            or (self._waiting() < others and crew.get_shrink_threshold(self._sizing, self._stop))
        ):
            crew, rest = crew.halves(self._sizing)
            queue.appendleft(rest)
        return crew

    def _settle(self, future: Future[Any]) -> Ended:
        worker, crew, is_check, began = self._running.pop(future)
        queue = self._claimed[worker]
        if is_check and self._selector.apply_check(crew, worker, future):
            queue.appendleft(crew)
            return []
        if (error := future.exception()) is None:
            outcomes = future.result()
            if going := [n for n, outcome in enumerate(outcomes) if isinstance(outcome, Progress)]:
                progress = [outcome for outcome in outcomes if isinstance(outcome, Progress)]
                rest = Crew(
                    [crew.trials[n] for n in going],
                    crew.form,
                    crew.cost_model,
                    progress,
                    crew.unsaved + time.monotonic() - began,
                    checked_by=crew.checked_by,
                )
                rest.shrink_form(self._sizing, self._stop)
                if self._checkpoints and rest.unsaved >= self._checkpoints.seconds:
                    self._save(rest)
                queue.appendleft(rest)
            return [(t, own) for t, own in zip(crew.trials, outcomes, strict=True) if isinstance(own, Result)]
        if isinstance(error, BrokenExecutor) and (not crew.lost_a_worker or self.winding_down.is_set()):
            crew.lost_a_worker = True  # the first death may be none of the trial's doing
            queue.appendleft(crew)
        elif crew.form.has_kernel and not (is_check or is_out_of_memory(error)):
            self._selector.reject_kernel(crew, "training with its kernel failed", error)
            queue.appendleft(crew)
        elif len(crew.trials) > 1:  # either they are too many, or this will find the one at fault
            if is_out_of_memory(error) or isinstance(error, BrokenExecutor):
                self._too_large[crew.trials[0].kin] = 0.75 * crew.size
            reason = "Memory ran out." if is_out_of_memory(error) else summarize_failure(error)
            self._note(
                f"Halving a population of {len(crew.trials)} trials of {crew.trials[0].variant}. {reason}"
            )
            queue.extendleft(reversed(crew.halves(self._sizing)))
        else:
            return [(crew.trials[0], cause(error))]
        return []

    def _save(self, crew: Crew) -> None:
        if self._checkpoints and crew.progress:
            for trial, progress in zip(crew.trials, crew.progress, strict=True):
                self._checkpoints.save(trial, progress)
        crew.unsaved = 0.0
