"""Real runs of a tiny study: resuming, extending, and being killed."""

import json
import os
import random
import signal
import subprocess
import time

import psutil
import pytest
from helpers import COMMAND, TINY_STUDY, cli, run_bare

import odyssey
from odyssey import OdysseyError
from odyssey.datasets.sequences import Dataset

TRIALS = 20


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "tiny.toml"
    path.write_text(TINY_STUDY)
    return path


@pytest.fixture(scope="module")
def uninterrupted(study):
    return odyssey.run(study, out=study.parent / "whole", trials=TRIALS, workers=1, quiet=True)


def contents(folder):
    return [
        odyssey.query(folder, f"SELECT * EXCLUDE (seconds) FROM {t}").to_pylist()
        for t in ("trials", "epochs")
    ]


def stored(folder):
    return odyssey.status(folder).count("ok") if (folder / "study.json").exists() else 0


def start(study, folder):
    command = [*COMMAND, "run", study, "--out", folder, "--trials", str(TRIALS), "--workers", "2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return psutil.Popen([*command, "--no-report"], **pipes, process_group=0)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_run_leaves_a_compact_store_with_provenance_and_a_report(uninterrupted):
    assert uninterrupted.status.count("ok") == 2 * TRIALS
    assert "data:image/svg" in uninterrupted.report.read_text(encoding="utf-8")
    assert len(list(uninterrupted.folder.rglob("*.parquet"))) == 2
    text = (uninterrupted.folder / "study.json").read_text()
    (run,) = json.loads(text)["runs"]
    assert run["device"] == "cpu"
    assert "float32" in run["precision"]
    assert {"jax", "optuna"} <= set(run["versions"])
    assert str(uninterrupted.folder.parent) not in text
    sql = """SELECT count(*) FROM trials t JOIN epochs e USING (variant, trial)
             WHERE epoch = best_epoch AND t.valid_metric = e.valid_metric AND t.train_loss = e.train_loss"""
    assert odyssey.query(uninterrupted, sql)[0].to_pylist() == [2 * TRIALS]


def test_extending_gives_the_same_store_and_reruns_nothing(study, uninterrupted, tmp_path):
    run_bare(study, out=tmp_path, variants="NFG", trials=2)
    sql = "SELECT seconds FROM trials WHERE variant = 'NFG' AND trial < 2"
    seconds = odyssey.query(tmp_path, sql)
    run_bare(study, out=tmp_path, trials=TRIALS)
    again = run_bare(study, out=tmp_path, variants="NFG,V", trials=1)
    assert contents(tmp_path) == contents(uninterrupted)
    assert odyssey.query(tmp_path, sql) == seconds
    assert again.status == uninterrupted.status


def test_kills_of_every_kind_change_nothing_and_leave_no_process(study, uninterrupted, tmp_path):
    rng = random.Random(0)
    for stop, code in [
        (lambda run: run.kill(), -signal.SIGKILL),
        (lambda run: os.killpg(run.pid, signal.SIGINT), 130),
        (lambda run: os.killpg(run.pid, signal.SIGKILL), -signal.SIGKILL),
    ]:
        before = stored(tmp_path)
        with start(study, tmp_path) as run:
            wait_until(lambda before=before: stored(tmp_path) > before)
            time.sleep(rng.uniform(0, 0.05))
            family = run.children(recursive=True)
            stop(run)
            errors = run.communicate()[1]
        assert run.returncode == code
        assert "Traceback" not in errors
        wait_until(lambda family=family: all(map(has_ended, family)))
    before = stored(tmp_path)
    assert before < 2 * TRIALS

    with start(study, tmp_path) as run:
        wait_until(lambda: stored(tmp_path) > before)
        max(run.children(), key=lambda child: child.memory_info().rss).kill()
        errors = run.communicate()[1]
    assert run.returncode == 0
    assert f"{2 * TRIALS}/{2 * TRIALS} trials" in errors
    assert "\x1b" not in errors
    assert "Report" not in errors
    assert not (tmp_path / "report.html").exists()
    assert len(list(tmp_path.rglob("*.parquet"))) == 2
    assert contents(tmp_path) == contents(uninterrupted)


@pytest.mark.parametrize("moment", ["importing", "starting workers"])
def test_an_early_ctrl_c_gives_one_line(study, tmp_path, moment):
    with start(study, tmp_path) as run:
        if moment == "importing":
            wait_until(lambda: any("jaxlib" in library.path for library in run.memory_maps()))
        else:
            wait_until(lambda: any("LokyProcess" in " ".join(child.cmdline()) for child in run.children()))
            time.sleep(0.1)
        os.killpg(run.pid, signal.SIGINT)
        errors = run.communicate()[1]
    assert run.returncode == 130
    assert errors.splitlines()[-1].startswith("Interrupted.")
    assert "Traceback" not in errors


def test_two_runs_on_one_store_do_no_harm(study, uninterrupted, tmp_path):
    with start(study, tmp_path) as first, start(study, tmp_path) as second:
        errors = first.communicate()[1] + second.communicate()[1]
    assert sorted([first.returncode, second.returncode]) == [0, 1]
    assert "Another run is writing" in errors
    assert contents(tmp_path) == contents(uninterrupted)


def test_a_truncated_compilation_cache_is_discarded(study, uninterrupted, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache := tmp_path / "cache"))
    run_bare(study, out=tmp_path / "first", variants="NFG", trials=1)
    entries = list(cache.rglob("*-cache"))
    assert entries
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:100])
    run = run_bare(study, out=tmp_path / "out", variants="NFG", trials=1)
    assert contents(run)[0] == contents(uninterrupted)[0][:1]
    assert all(entry.stat().st_size > 100 for entry in cache.rglob("*-cache"))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stop.max_epochs": 4}, "stop.max_epochs: 3 in the store, 4 now"),
        ({"params.learning_rate.high": 1}, "params.learning_rate.high: 0.3 in the store, 1.0 now"),
        (
            {"variants": [{"name": "V", "init_std": 0.2}]},
            "variants.V.init_std: not set in the store, 0.2 now",
        ),
        ({"seed": 1}, "seed: 0 in the store, 1 now"),
    ],
)
def test_another_study_is_refused(study, uninterrupted, changes, message):
    before = (uninterrupted.folder / "study.json").read_bytes()
    with pytest.raises(OdysseyError, match=message):
        odyssey.run(study, out=uninterrupted.folder, set=changes)
    assert (uninterrupted.folder / "study.json").read_bytes() == before


def test_other_data_is_refused(study, uninterrupted, monkeypatch):
    monkeypatch.setattr(Dataset, "digest", lambda self: "changed")
    with pytest.raises(OdysseyError, match=r"data\.sha256"):
        odyssey.run(study, out=uninterrupted.folder)


def test_workers_that_cannot_start_stop_the_run_with_the_cause(study, tmp_path):
    done = cli("run", study, "--out", tmp_path, env=os.environ | {"JAX_PLATFORMS": "abacus"})
    assert done.returncode == 1
    assert "abacus" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_dry_run_measures_and_writes_nothing(study, uninterrupted, tmp_path):
    done = cli("run", study, "--dry-run", "--format", "json", "--set", "stop.max_epochs=500", cwd=tmp_path)
    (plan,) = json.loads(done.stdout)
    # So long a run pads to widths 8 and 16, for each of two variants.
    assert (plan["total"], plan["missing"], plan["programs"]) == (6, 6, 4)
    assert 0 < plan["shortest_seconds"] < plan["longest_seconds"]
    assert not list(tmp_path.iterdir())
    assert odyssey.run(study, out=uninterrupted.folder, dry_run=True).missing == 0


def test_jsb_beats_the_key_frequencies(real_data, tmp_path):
    settings = {"hidden_size": 48, "learning_rate": 0.003, "momentum": 0.9, "input_noise": 0.1}
    changes = {"params": settings, "stop.max_epochs": 15}
    run = run_bare("jsb", out=tmp_path, variants="NP", trials=1, set=changes)
    assert 8.3 < run.status.variants[0]["test_metric"] < 9.5  # the frequencies score 11.09
