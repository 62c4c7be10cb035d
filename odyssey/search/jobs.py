"""What runs inside a worker process. JAX is imported late, once the process is set up."""

import os
import pickle
import platform
import shutil
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from odyssey.files import cache_folder
from odyssey.training.environment import GIL_SWITCH_INTERVAL_SECONDS, training_environment

DATA, RECALL = "data", "recall"  # files in a local pool's folder
_PACKAGES = "odyssey-lstm", "jax", "jaxlib", "flax", "optax", "numpy", "scipy"
_folder: Path
_recalled: set[str] = set()  # a cluster's runs
_one_at_a_time = threading.Lock()


def worker_environment(one_core: bool = True) -> dict[str, str]:
    return training_environment(one_core) | {
        # Per host, because compiled code is for one processor and a home folder may be shared.
        "JAX_COMPILATION_CACHE_DIR": str(cache_folder("compiled") / platform.node()),
        "JAX_COMPILATION_CACHE_MAX_SIZE": str(2**29),  # a limit also makes JAX lock the cache
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0.1",
    }


def start(parent: int, folder: Path) -> None:
    """`folder`, which only this user can read, has the parent's own pickle of the data set."""
    global _folder
    _folder = folder
    for number in (
        signal.SIGINT,
        signal.SIGTERM,
    ):  # for the parent to handle, though a batch system tells all
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _exit_with(parent: int) -> None:
    """A parent that is killed outright cannot stop its workers."""
    while os.getppid() == parent:
        time.sleep(0.2)
    shutil.rmtree(_folder, ignore_errors=True)
    os._exit(1)


def describe() -> tuple[Any, dict[str, Any]]:
    """This process's device, and its software. It names no host, user or path."""
    from odyssey.training.sizing import Device

    device = Device.here()
    packages = [*_PACKAGES, *(["triton"] if device.compute_capability and find_spec("triton") else [])]
    versions = {"python": platform.python_version()} | {name: version(name) for name in packages}
    return device, {"system": f"{platform.system()} {platform.machine()}", "versions": versions}


def run_local_job(job: Any) -> Any:
    return _run_job(job, _get_local_loader(), (_folder / RECALL).exists)


@cache
def _get_local_loader() -> Any:
    with (_folder / DATA).open("rb") as file:
        return _create_loader(pickle.load(file))


def run_dask_job(run: str, data: bytes | None, job: bytes | None) -> bytes:
    """With no job, it describes the worker. All are pickles, so that Dask's scheduler needs no JAX."""
    with _one_at_a_time:
        if "jax" not in sys.modules:
            os.environ.update(worker_environment(one_core=not has_accelerator_plugin()))
        if data is None or job is None:
            return pickle.dumps(describe())
        return pickle.dumps(_run_job(pickle.loads(job), _get_dask_loader(data), lambda: run in _recalled))


def recall(run: str) -> None:
    _recalled.add(run)


@lru_cache(maxsize=1)
def _get_dask_loader(data: bytes) -> Any:
    return _create_loader(pickle.loads(data))


def _create_loader(dataset: Any) -> Any:
    from odyssey.training.feed import Feed
    from odyssey.training.prefetch import PopulationLoader

    sys.setswitchinterval(GIL_SWITCH_INTERVAL_SECONDS)
    return PopulationLoader(Feed(dataset), cache_folder("backend-checks") / platform.node())


def has_accelerator_plugin() -> bool:
    installed = bool(entry_points(group="jax_plugins") or find_spec("libtpu"))
    return installed and os.environ.get("JAX_PLATFORMS") != "cpu"


def _run_job(job: Any, loader: Any, is_stop_requested: Callable[[], bool]) -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Error writing persistent compilation cache")
        warnings.filterwarnings("error", "Error reading persistent compilation cache")
        with suppress(UserWarning):
            return job.run(loader, is_stop_requested)
    # A kill can truncate an entry of the cache, and JAX never repairs one.
    for entry in Path(worker_environment()["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache"):
        with suppress(OSError):
            entry.unlink()
    with warnings.catch_warnings(action="ignore"):
        return job.run(loader, is_stop_requested)
