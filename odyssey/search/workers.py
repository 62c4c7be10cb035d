"""Worker processes on this machine, one for each core or each GPU. One that dies is replaced."""

import os
import pickle
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from multiprocessing import resource_tracker
from pathlib import Path
from typing import Any

import loky

from odyssey.datasets.sequences import Dataset
from odyssey.errors import OdysseyError
from odyssey.search import jobs
from odyssey.search.devices import idle_card_advice, may_have_devices, share_out
from odyssey.search.pool import Job, cause
from odyssey.training.sizing import Device

# Set while there are workers, even half-started ones, that an exit would have to clean up.
in_use = threading.Event()
# By default Loky replaces a process that has grown by 300 MB. One population can take more, and an
# accelerator's worker would lose the population that it has prepared.
_ACCELERATOR_LOKY_VARIABLES = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(8 * 2**30)}


def usable_cores() -> int:
    """Counts only what affinity masks and container quotas allow."""
    return int(loky.cpu_count())


class Worker:
    """One process. It has an executor to itself, so that its death touches no other worker's trial."""

    def __init__(self, folder: Path, environment: dict[str, str]) -> None:
        self._arguments, self._environment = (os.getpid(), folder), environment
        self._executor = self._new_executor()

    def _new_executor(self) -> loky.ProcessPoolExecutor:
        return loky.ProcessPoolExecutor(
            1, initializer=jobs.start, initargs=self._arguments, env=self._environment
        )

    def submit(self, job: Callable[..., Any], *arguments: Any) -> Future[Any]:
        with _interrupts_held():
            try:
                return self._executor.submit(job, *arguments)
            except loky.BrokenProcessPool:
                self.restart()
                return self._executor.submit(job, *arguments)

    def restart(self) -> None:
        self.stop()
        self._executor = self._new_executor()

    def stop(self) -> None:
        self._executor.shutdown(kill_workers=True)


class LocalPool:
    """It talks to its workers through pipes and one folder, and opens no port."""

    device: Device
    software: dict[str, Any]

    def __init__(self, folder: Path) -> None:
        self._folder, self._workers = folder, list[Worker]()
        self._last_gpu_jobs: dict[Worker, Future[Any]] = {}

    def start(self, environments: list[dict[str, str]]) -> None:
        self.stop()
        self._workers = [Worker(self._folder, environment) for environment in environments]
        # All at once, so that they all import JAX at the same time.
        first, *_ = [worker.submit(jobs.describe) for worker in self._workers]
        if error := first.exception():
            raise OdysseyError(f"A worker could not start. {cause(error)}")
        self.device, self.software = first.result()

    def stop(self) -> None:
        for worker in self._workers:
            worker.stop()

    def workers(self) -> list[Worker]:
        return self._workers

    def submit(self, worker: Worker, job: Job) -> Future[Any]:
        # After a kernel has faulted, every later CUDA call of its process fails.
        if (last_job := self._last_gpu_jobs.pop(worker, None)) and last_job.exception():
            worker.restart()
        future = worker.submit(jobs.run_local_job, job)
        if self.device.platform == "gpu":
            self._last_gpu_jobs[worker] = future
        return future

    def recall(self) -> None:
        (self._folder / jobs.RECALL).touch()


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """Put off Ctrl-C until a worker has started. It inherits the mask, which also protects its imports."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        held.append(number)
        signal.signal(signal.SIGINT, handler)  # a second one is not put off

    resource_tracker.ensure_running()  # starting it would clear the mask
    # The mask is not enough: another thread takes the signal, and Python runs the handler in this one.
    handler = signal.signal(signal.SIGINT, hold)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        signal.signal(signal.SIGINT, handler)
        if held:
            signal.raise_signal(signal.SIGINT)


@contextmanager
def local_pool(
    dataset: Dataset, most: int | None, trials: int, note: Callable[[str], None]
) -> Iterator[LocalPool]:
    with tempfile.TemporaryDirectory(prefix="odyssey-") as folder, warnings.catch_warnings():
        # Loky renews a process whose memory has grown. That loses nothing.
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted) while some jobs were given")
        pool = LocalPool(Path(folder))
        in_use.set()
        try:
            # By a file: loky would block on a full pipe if a worker died before it had read it all.
            with Path(folder, jobs.DATA).open("wb") as file:
                pickle.dump(dataset, file, pickle.HIGHEST_PROTOCOL)
            _start(pool, most, trials, note)
            yield pool
        finally:
            pool.stop()
            in_use.clear()


def _start(pool: LocalPool, most: int | None, trials: int, note: Callable[[str], None]) -> None:
    if may_have_devices():
        threaded = jobs.worker_environment(one_core=False) | _ACCELERATOR_LOKY_VARIABLES
        pool.start([threaded])
        if len(shares := share_out(pool.device)) > 1:
            pool.start([threaded | share for share in shares[:most][:trials]])
        if pool.device.is_accelerator or pool.device.count > 1:
            return
    if advice := idle_card_advice():
        note(advice)
    pool.start([jobs.worker_environment() | {"JAX_PLATFORMS": "cpu"}] * min(most or usable_cores(), trials))
