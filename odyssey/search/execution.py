"""Train some trials on the workers that a user asked for. Runs, repeats and exports all come this way."""

import math
import signal
import threading
from collections import deque
from collections.abc import Callable, Container, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral, Real
from pathlib import Path
from typing import get_args

from odyssey.datasets.sequences import Dataset
from odyssey.errors import OdysseyError, Terminated
from odyssey.search.backend_selection import BackendSelector
from odyssey.search.calibration import measure_cost_models
from odyssey.search.checkpoints import Checkpoints
from odyssey.search.cluster import cluster_pool
from odyssey.search.crews import Crew, queues
from odyssey.search.pool import Pool
from odyssey.search.scheduling import Ended, Scheduler
from odyssey.search.trials import Key, Trial
from odyssey.search.workers import local_pool
from odyssey.training.backend_check import BackendMode
from odyssey.training.settings import Stop
from odyssey.training.sizing import MOST_MEMBERS, Sizing

MOST_WORKERS = 1024
CHECKPOINT_SECONDS = 300.0


@dataclass(frozen=True)
class Resources:
    """How trials are run. None of this is part of a study's identity."""

    workers: int | None = None
    population: int | None = None
    scheduler: str | None = None
    checkpoint: float = CHECKPOINT_SECONDS
    backend: BackendMode = "auto"

    def __post_init__(self) -> None:
        counts = (
            ("number of workers", self.workers, MOST_WORKERS),
            ("population", self.population, MOST_MEMBERS),
        )
        for name, count, most in counts:
            if count is not None and not (isinstance(count, Integral) and 1 <= count <= most):
                raise OdysseyError(f"The {name} must be from 1 to {most}, not {count!r}.")
        if self.backend not in get_args(BackendMode):
            raise OdysseyError(f"`backend` must be 'auto', 'kernel' or 'xla', got {self.backend!r}.")
        if not (isinstance(self.checkpoint, Real) and 0 <= self.checkpoint <= math.inf):
            raise OdysseyError(
                f"The time between checkpoints must be 0 seconds or more, not {self.checkpoint!r}."
            )


@dataclass(frozen=True)
class Workforce:
    pool: Pool
    sizing: Sizing
    selector: BackendSelector
    checkpoint: float
    note: Callable[[str], None]

    def __str__(self) -> str:
        together = f", training up to {self.sizing.most} trials at once each" * (self.sizing.most > 1)
        return f"Workers: {len(self.pool.workers())} ({self.pool.device}){together}."

    def train(
        self,
        trials: list[Trial],
        stop: Stop,
        folder: Path | None = None,
        failed_before: set[Key] | None = None,
    ) -> Generator[Ended, None, None]:
        """Yield the trials as they end. Those in progress are checkpointed in the store `folder`."""
        checkpoints = Checkpoints(folder, self.checkpoint) if folder else None
        yield from self.train_crews(
            self.build_queues(trials, stop, failed_before or (), checkpoints), stop, checkpoints
        )

    def build_queues(
        self,
        trials: list[Trial],
        stop: Stop,
        failed_before: Container[Key] = (),
        checkpoints: Checkpoints | None = None,
    ) -> list[deque[Crew]]:
        """Group `trials` into populations. On an accelerator, this first measures what they cost.

        Trials that failed before go last, so that a lasting fault in a few cannot block the rest.
        """
        cost_models = measure_cost_models(trials, self.pool, self.sizing, self.selector, self.note)
        return queues(trials, self.sizing, stop, cost_models, failed_before, checkpoints)

    def train_crews(
        self, crew_queues: list[deque[Crew]], stop: Stop, checkpoints: Checkpoints | None = None
    ) -> Generator[Ended, None, None]:
        scheduler = Scheduler(
            crew_queues, self.pool, self.sizing, self.selector, stop, checkpoints, self.note
        )
        with _on_sigterm(scheduler.winding_down.set):
            yield from scheduler
        if scheduler.winding_down.is_set():
            raise Terminated


@contextmanager
def workforce(
    dataset: Dataset, resources: Resources, trials: int, note: Callable[[str], None]
) -> Iterator[Workforce]:
    """Workers for this many trials."""
    if resources.scheduler is None:
        opened = local_pool(dataset, resources.workers, trials, note)
    else:
        opened = cluster_pool(str(resources.scheduler), dataset, resources.workers, note)  # type: ignore[assignment]
    with opened as pool:
        selector = BackendSelector(pool.device, resources.backend, note)
        yield Workforce(pool, Sizing(pool.device, resources.population), selector, resources.checkpoint, note)


@contextmanager
def _on_sigterm(action: Callable[[], None]) -> Iterator[None]:
    """A second SIGTERM does what the first would have done."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return

    def handle(*_: object) -> None:
        signal.signal(signal.SIGTERM, earlier)
        action()

    earlier = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
