"""The workers of a Dask cluster. Data, cells and checkpoints travel with the tasks: no file is shared."""

import logging
import pickle
import time
import uuid
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, InvalidStateError
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from odyssey.datasets.sequences import Dataset
from odyssey.errors import OdysseyError
from odyssey.search import jobs
from odyssey.search.pool import Job, PoolLost, cause
from odyssey.search.workers import in_use

_SECONDS_TO_CONNECT = 10
_SECONDS_BETWEEN_COUNTS = 2


class ClusterPool:
    def __init__(self, client: Any, dataset: Dataset, most: int | None, note: Callable[[str], None]) -> None:
        self._client, self._most, self._run = client, most, uuid.uuid4().hex
        self._addresses, self._counted, self._recalled = list[str](), 0.0, False
        self._tasks: dict[Future[Any], Any] = {}  # Dask cancels a task that nothing refers to
        if not self.workers():
            note("Waiting for the cluster to have a worker.")
        while not self.workers():
            time.sleep(0.2)
        described = self._call(self._addresses[0], None, None)
        if error := described.exception():
            raise OdysseyError(f"A worker could not start. Is Odyssey installed there? {cause(error)}")
        self.device, self.software = described.result()
        if (theirs := self.software["versions"]["odyssey-lstm"]) != version("odyssey-lstm"):
            raise OdysseyError(f"The cluster has Odyssey {theirs}, and this is {version('odyssey-lstm')}.")
        # A task, and not scattered data, so that Dask can make it again if its workers are lost.
        self._data = client.submit(bytes, pickle.dumps(dataset), key=f"odyssey-data-{self._run}")

    def workers(self) -> list[str]:
        """Workers may come and go, as a batch system starts and ends them."""
        if time.monotonic() > self._counted + _SECONDS_BETWEEN_COUNTS:
            with self._connected():
                self._addresses, self._counted = sorted(self._client.nthreads()), time.monotonic()
        return self._addresses[: self._most]

    def submit(self, worker: str, job: Job) -> Future[Any]:
        return self._call(worker, self._data, pickle.dumps(job))

    def recall(self) -> None:
        if not self._recalled:
            self._recalled = True
            with self._connected():
                self._client.run(jobs.recall, self._run, on_error="ignore")
        if not self.workers():  # its tasks would wait for ever
            for ours in list(self._tasks):
                with suppress(InvalidStateError):
                    ours.set_exception(BrokenExecutor())

    def _call(self, worker: str, data: Any, job: bytes | None) -> Future[Any]:
        """Dask may run a task twice, but it has one result, and only this process writes to the store."""
        from distributed import KilledWorker

        ours: Future[Any] = Future()

        def finish(theirs: Any) -> None:
            with suppress(InvalidStateError):  # it has been given up
                try:
                    ours.set_result(pickle.loads(theirs.result()))
                except KilledWorker:
                    ours.set_exception(BrokenExecutor())
                except BaseException as error:
                    ours.set_exception(error if theirs.status == "error" else self._lost())
            del self._tasks[ours]

        with self._connected():
            task = self._client.submit(
                jobs.run_dask_job,
                self._run,
                data,
                job,
                workers=[worker],
                allow_other_workers=True,
                pure=False,
            )
        self._tasks[ours] = task
        task.add_done_callback(finish)
        return ours

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            if self._client.status != "running":
                raise OSError
            yield
        except (OSError, RuntimeError) as error:
            raise self._lost() from error

    def _lost(self) -> PoolLost:
        return PoolLost("The Dask scheduler was lost. Finished trials are stored; the same command resumes.")


@contextmanager
def cluster_pool(
    address: str, dataset: Dataset, most: int | None, note: Callable[[str], None]
) -> Iterator[ClusterPool]:
    try:
        from distributed import Client
    except ImportError:
        raise OdysseyError(
            "--scheduler needs Dask. Install the cluster extra: pip install '.[cluster]'."
        ) from None
    place = {"scheduler_file": address} if address.endswith(".json") else {"address": address}
    if not address.strip() or ("scheduler_file" in place and not Path(address).is_file()):
        # Given no address, Dask would start a cluster and open ports; given no file, it would wait for ever.
        raise OdysseyError(
            f"'{address}' is neither an address, such as tcp://host:8786, nor a scheduler file."
        )
    logger = logging.getLogger("distributed.client")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # it logs a traceback for each error that it also raises
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            try:
                client = Client(**place, timeout=_SECONDS_TO_CONNECT, set_as_default=False)
            except (OSError, ValueError) as error:
                raise OdysseyError(
                    f"There is no Dask scheduler to be reached at {address}. {error}"
                ) from None
            in_use.set()
            try:
                pool = ClusterPool(client, dataset, most, note)
                try:
                    yield pool
                except BaseException:
                    # Or its trials would hold the workers until their next checkpoint.
                    with suppress(PoolLost):
                        pool.recall()
                    raise
            finally:
                in_use.clear()
                with suppress(OSError):
                    client.close(timeout=2)
    finally:
        logger.setLevel(level)
