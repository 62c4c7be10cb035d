"""The same trials come of every way to run them, and survive the death of any process."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest
from helpers import COMMAND, cli, run_bare
from pandas.testing import assert_frame_equal
from test_own_cells import CELL
from test_run import stored, wait_until

import odyssey
from odyssey import OdysseyError

STUDY = """
trials = 6
variants = ["NP", "cell.py:Mine"]
data = { path = "own.npz", task = "regression" }
stop = { max_epochs = 4, patience = 0 }

[params]
hidden_size = { low = 4, high = 16 }
learning_rate = { low = 0.01, high = 0.1, scale = "log" }
momentum = { low = 0.0, high = 0.9 }
input_noise = { low = 0.1, high = 0.5 }
"""
LONG = [
    "--variants",
    "NP",
    "--set",
    "stop={max_epochs=600, patience=600}",
    "--set",
    "params.learning_rate=1e-4",
    "--no-report",
]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, x = tmp_path_factory.mktemp("everywhere"), np.random.default_rng(0).normal(size=(120, 12, 2))
    np.savez(folder / "own.npz", x=x, y=x[:, -3:, 0].sum(axis=1))
    (folder / "cell.py").write_text(CELL)
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def one_worker(study):
    return run_bare(study, out=study.parent / "one", workers=1)


@pytest.fixture(scope="module")
def long_trials(study):
    assert cli("run", study, "--out", study.parent / "long", "--trials", 2, *LONG).returncode == 0
    return study.parent / "long"


def assert_same(store, expected, tolerance=0.0, where="true"):
    for table in ("trials", "epochs"):
        found, wanted = (
            odyssey.query(s, f"SELECT * EXCLUDE seconds FROM {table} WHERE {where}")
            for s in (store, expected)
        )
        assert_frame_equal(
            found.to_pandas(), wanted.select(found.column_names).to_pandas(), rtol=tolerance, atol=0
        )
    assert not list(store.glob("checkpoints/*"))


@contextmanager
def started(*command, **options):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True, "process_group": 0}
    with psutil.Popen(list(map(str, command)), **pipes | options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def test_a_population(study, one_worker, tmp_path):
    run_bare(study, out=tmp_path, population=6, workers=1)
    assert len(set(odyssey.query(tmp_path, "SELECT seconds FROM epochs WHERE epoch = 1")[0].to_pylist())) == 2
    assert len(set(odyssey.query(tmp_path, "SELECT epochs FROM trials")[0].to_pylist())) > 1
    assert_same(tmp_path, one_worker, 1e-4)
    assert odyssey.load(tmp_path).card.trial == odyssey.load(one_worker).card.trial


def test_four_simulated_devices(study, one_worker, tmp_path):
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4"}
    options = "--population", 8, "--variants", "NP", "--no-report"
    done = cli("run", study, "--out", tmp_path, *options, env=os.environ | flags)
    assert "Workers: 1 (4 x cpu), training up to 8 trials at once" in done.stderr
    assert "Halving" not in done.stderr
    assert len(set(odyssey.query(tmp_path, "SELECT seconds FROM epochs WHERE epoch = 1")[0].to_pylist())) == 1
    assert_same(tmp_path, one_worker, 1e-4, "variant = 'NP'")


def test_two_shards_in_one_store_or_merged(study, one_worker, tmp_path):
    with ExitStack() as stack:
        command = *COMMAND, "run", study, "--out", tmp_path / "both", "--workers", 1, "--shard"
        shards = [stack.enter_context(started(*command, f"{n}/2")) for n in (1, 2)]
        errors = [shard.communicate()[1] for shard in shards]
    assert [shard.returncode for shard in shards] == [0, 0], errors
    assert_same(tmp_path / "both", one_worker)
    assert len(json.loads((tmp_path / "both" / "study.json").read_text())["runs"]) == 2

    apart = [run_bare(study, out=tmp_path / str(n), shard=(n, 2), variants="NP") for n in (1, 2)]
    assert [run.status.count("ok") for run in apart] == [3, 3]
    probed = odyssey.probe("spectrum", apart[0]).files[0].name
    odyssey.merge(apart, out=tmp_path / "merged")
    assert (tmp_path / "merged" / "report-files" / probed).exists()
    assert_same(tmp_path / "merged", one_worker, where="variant = 'NP'")
    assert cli("merge", tmp_path / "both", tmp_path / "1", "--out", tmp_path / "merged").returncode == 0
    for store in (tmp_path / "both", tmp_path / "merged"):
        assert_same(store, one_worker)
        assert len(list(store.glob("[te]*/*.parquet"))) == 2
        assert "12 of 12 trials" in (store / "report.html").read_text(encoding="utf-8")
        assert {p.name for p in store.glob("models/*")} == {
            p.name for p in one_worker.folder.glob("models/*")
        }


def test_stores_of_different_studies_do_not_merge(one_worker, long_trials, tmp_path):
    with pytest.raises(OdysseyError, match=r"(?s)different studies.*stop\.max_epochs"):
        odyssey.merge([one_worker, long_trials], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_trial_goes_on_from_its_checkpoint_and_a_torn_one_costs_only_its_own(study, long_trials, tmp_path):
    command = *COMMAND, "run", study, "--out", tmp_path, "--trials", 2, "--workers", 2, *LONG
    with started(*command, "--checkpoint", 0.05) as run:
        wait_until(lambda: len(list(tmp_path.glob("checkpoints/*.npz"))) == 2)
        assert not [
            port for own in (run, *run.children(recursive=True)) for port in own.net_connections("inet")
        ]
    kept, torn = sorted(tmp_path.glob("checkpoints/*.npz"))
    with np.load(kept) as saved:
        history = json.loads(saved["record"].item())["history"]
    torn.write_bytes(torn.read_bytes()[:-200])
    assert cli(*command[len(COMMAND) :]).returncode == 0
    assert_same(tmp_path, long_trials, where="trial < 2")
    seconds = odyssey.query(tmp_path, "SELECT seconds FROM epochs WHERE trial = 0")[0].to_pylist()
    assert seconds[: len(history)] == [epoch[3] for epoch in history]  # so they were not run again


def test_sigterm_checkpoints_and_exits(study, long_trials, tmp_path):
    command = *COMMAND, "run", study, "--out", tmp_path, "--trials", 2, "--workers", 1, *LONG
    with started(*command) as run:
        wait_until(lambda: stored(tmp_path))
        os.killpg(run.pid, signal.SIGTERM)  # as Slurm does, to every process
        errors = run.communicate()[1]
    assert (run.returncode, errors.splitlines()[-1][:11]) == (143, "Terminated.")
    assert (stored(tmp_path), len(list(tmp_path.glob("checkpoints/*.npz")))) == (1, 1)
    assert cli(*command[len(COMMAND) :]).returncode == 0
    assert_same(tmp_path, long_trials, where="trial < 2")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """On loopback, in a folder of its own, with neither the study's files nor a dashboard."""
    folder = tmp_path_factory.mktemp("cluster")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    options = {"cwd": folder, "stderr": subprocess.DEVNULL}
    common = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"

    def dask(*arguments):
        return stack.enter_context(started(sys.executable, "-m", "dask", *arguments, *common, **options))

    with ExitStack() as stack:
        address, scheduler = f"tcp://127.0.0.1:{port}", dask("scheduler", "--port", port)
        add_worker = partial(dask, "worker", address, "--nthreads", 1, "--no-nanny")
        yield address, scheduler, [add_worker(), add_worker()], add_worker


def test_a_dask_cluster(study, one_worker, cluster, tmp_path):
    run_bare(study, out=tmp_path, scheduler=cluster[0])
    assert_same(tmp_path, one_worker)


def test_killing_the_client_a_worker_and_the_scheduler_loses_nothing(study, long_trials, cluster, tmp_path):
    address, scheduler, workers, add_worker = cluster
    local = "run", study, "--out", tmp_path, *LONG
    with started(*COMMAND, *local, "--trials", 3, "--scheduler", address, "--checkpoint", 0.2):
        wait_until(lambda: stored(tmp_path))
    assert 0 < stored(tmp_path) < 3

    with started(*COMMAND, *local, "--trials", 5, "--scheduler", address, "--checkpoint", 0.2) as run:
        wait_until(lambda: stored(tmp_path) > 2)
        workers[0].kill()
        assert run.communicate() and run.returncode == 0
    assert odyssey.status(tmp_path).count("ok") == 5

    command = *COMMAND, *local, "--trials", 9, "--scheduler", address
    with started(*command) as run:
        wait_until(lambda: stored(tmp_path) > 5)
        workers[1].kill()
        run.terminate()
        assert run.wait(60) == 143

    with started(*command) as run:
        while "Waiting for the cluster" not in run.stderr.readline():
            assert run.poll() is None
        before, _ = stored(tmp_path), add_worker()
        wait_until(lambda: stored(tmp_path) > before)
        scheduler.kill()
        errors = run.communicate()[1]
    assert run.returncode == 1
    assert "Traceback" not in errors, errors
    assert "scheduler was lost" in errors
    assert odyssey.status(tmp_path).count("failed") == 0
    assert cli(*local, "--trials", 9).returncode == 0
    assert_same(tmp_path, long_trials, where="trial < 2")
    (rows,) = tmp_path.glob("trials/*")
    assert sorted(pq.read_table(rows)["trial"].to_pylist()) == list(range(9))
