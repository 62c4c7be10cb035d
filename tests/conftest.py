import os
import signal
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from odyssey.training.environment import training_environment

# The flags that workers run with, under which programs also compile much faster.
os.environ["XLA_FLAGS"] = training_environment()["XLA_FLAGS"]
jax.config.update("jax_numpy_rank_promotion", "raise")
if os.environ.get("ODYSSEY_TEST_GPU"):  # set by `make test-gpu`
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
else:
    # Tiny programs take far longer to optimise than to run. Workers, and tests that ask, still optimise.
    jax.config.update("jax_disable_most_optimizations", True)
    jax.config.update("jax_platforms", "cpu")
    os.environ["TRITON_INTERPRET"] = "1"

# A background job ignores Ctrl-C, and the runs that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_compilation_cache(tmp_path_factory):
    """Workers share compiled programs with each other, and not with the user's own runs."""
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def optimised():
    jax.clear_caches()
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("ODYSSEY_DATA")
    if not folder or not (Path(folder) / "music").is_dir():
        pytest.skip("ODYSSEY_DATA does not name a folder with the piano rolls")
    return Path(folder)


@pytest.fixture(scope="session")
def real_tables():
    folder = os.environ.get("ODYSSEY_TABLES")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ODYSSEY_TABLES does not name a folder with other tuners' results")
    return Path(folder)
