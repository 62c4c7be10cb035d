"""What the scheduler needs of some workers, be they processes here or a cluster's."""

import re
from collections.abc import Hashable, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import Any, Protocol

from odyssey.errors import OdysseyError
from odyssey.training.prefetch import CalibrationJob, CheckJob
from odyssey.training.sizing import Device
from odyssey.training.stint import Stint

Job = Stint | CheckJob | CalibrationJob


class PoolLost(OdysseyError):
    """No trial is at fault, so none is recorded as failed."""


class Pool(Protocol):
    device: Device  # of each worker
    software: dict[str, Any]  # of its workers, for the store's record

    def workers(self) -> Sequence[Hashable]:
        """Those that there are now."""

    def submit(self, worker: Any, job: Job) -> Future[Any]:
        """If the worker dies, the future's error is a `BrokenExecutor`."""

    def recall(self) -> None:
        """Have every stint end with its current epoch."""


def cause(error: BaseException) -> str:
    if isinstance(error, BrokenExecutor):
        signals = re.search(r"exit codes of the workers are \{(.*)\}", str(error))
        return f"The worker process died{f' of {signals[1]}' if signals else ''}. Did memory run out?"
    return f"{type(error).__name__}: {error}"


def summarize_failure(error: BaseException) -> str:
    """Return the first line of `cause(error)`, for a message."""
    return cause(error).partition("\n")[0]
