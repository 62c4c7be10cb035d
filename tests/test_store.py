"""The store's files, and SQL over them."""

import errno
import itertools
import json
import os
import threading
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import made_up_store, new_store, result

import odyssey
from odyssey import OdysseyError
from odyssey.search.trials import rows
from odyssey.store import writer as writer_module
from odyssey.store.locks import locked
from odyssey.store.reader import Store
from odyssey.store.writer import Writer


def append(writer, trial, outcome=None):
    row, epochs = rows("made-up", trial, outcome or result(float(trial.number)))
    writer.append([row], epochs)


def counts(folder):
    store = Store(folder)
    return len(store.trials), len(store.epochs())


def raw_counts(folder):
    """What a reader that knows nothing of Odyssey sees."""
    with duckdb.connect() as plain:
        return tuple(len(plain.read_parquet(f"{folder}/{t}/*.parquet")) for t in ("trials", "epochs"))


@pytest.fixture
def store(tmp_path):
    return made_up_store(tmp_path / "a", lambda t: None if t.number == 3 else 1.5 + t.number, trials=4)


def test_any_parquet_reader_opens_it_and_sees_nulls(store):
    (file,) = (store / "trials").iterdir()
    assert pq.read_schema(file).metadata[b"odyssey_format_version"] == b"1"
    table = pq.read_table(store / "trials")
    assert table["test_metric"].to_pylist() == [1.5, 2.5, 3.5, None]
    assert table["status"].to_pylist() == ["ok", "ok", "ok", "diverged"]
    assert (table["hidden_size"].type, table["momentum"].type) == (pa.int64(), pa.float64())
    names = ["study", "variant", "trial", "epoch", "train_loss", "valid_metric", "seconds"]
    assert pq.read_table(store / "epochs").column_names == names


def test_files_merge_while_a_reader_always_sees_whole_trials(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "_MERGE_AT", 3)
    writer, trials = new_store(tmp_path, trials=80)
    writing = threading.Thread(target=lambda: [append(writer, trial) for trial in trials])
    writing.start()
    seen = [counts(tmp_path)]
    while writing.is_alive():
        seen.append(counts(tmp_path))
    assert seen == sorted(seen)
    assert all(epochs == 2 * trials for trials, epochs in seen)
    assert counts(tmp_path) == raw_counts(tmp_path) == (80, 160)
    assert len(list((tmp_path / "trials").iterdir())) == 8  # 80 is 2222 in base 3


class Killed(BaseException):
    pass


def test_a_kill_between_any_two_file_operations_loses_and_repeats_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(writer_module, "_MERGE_AT", 2)
    for lifetime in itertools.count():
        folder, clock = tmp_path / str(lifetime), itertools.count()
        writer, trials = new_store(folder, trials=3)

        def mortal(operation, clock=clock, lifetime=lifetime):
            def maybe(*arguments, **options):
                if next(clock) >= lifetime:
                    raise Killed
                return operation(*arguments, **options)

            return maybe

        finished = 0
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", mortal(Path.replace))
            patch.setattr(Path, "unlink", mortal(Path.unlink))
            try:
                for trial in trials:
                    append(writer, trial)
                    finished += 1
                writer.compact()
                break
            except Killed:
                pass
        stored, epochs = counts(folder)
        assert finished <= stored <= finished + 1
        assert epochs == 2 * stored

        writer = Writer(folder, Store(folder).manifest)
        writer.compact()
        for trial in trials[stored:]:
            append(writer, trial)
        writer.compact()
        assert raw_counts(folder) == (3, 6)
        assert not list(folder.rglob("*.tmp"))
    assert lifetime > 20


def test_a_full_disk_is_named_and_harms_nothing(tmp_path, monkeypatch):
    writer, trials = new_store(tmp_path, trials=3)
    append(writer, trials[0])
    append(writer, trials[1])

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    for action in (lambda: append(writer, trials[2]), writer.compact):
        with pytest.raises(OdysseyError, match="No space left"):
            action()
    assert counts(tmp_path) == raw_counts(tmp_path) == (2, 4)
    assert not list(tmp_path.rglob("*.tmp"))


def test_a_retried_trial_replaces_its_failure(tmp_path):
    writer, trials = new_store(tmp_path, trials=6)
    for trial in trials:
        append(writer, trial, "out of memory")
    assert odyssey.status(tmp_path).count("failed") == 6
    for trial in trials:
        append(writer, trial)
    assert Store(tmp_path).trials["status"].to_pylist() == ["ok"] * 6
    writer.compact()
    assert raw_counts(tmp_path) == (6, 12)


def test_one_writer_at_a_time(store):
    with locked(store):
        assert odyssey.status(store).running
        with pytest.raises(OdysseyError, match="Another run"), locked(store):
            pass
    assert not odyssey.status(store).running


def test_a_folder_of_someone_elses_files_is_left_alone(tmp_path):
    (tmp_path / "trials").mkdir()
    with pytest.raises(OdysseyError, match="not a store"), locked(tmp_path):
        pass


def test_foreign_damaged_and_newer_files_are_named(store):
    extra = store / "trials" / "extra.parquet"
    for metadata, message in [({}, "not written by Odyssey"), ({"odyssey_format_version": "2"}, "Upgrade")]:
        pq.write_table(pa.table({"a": [1]}, metadata=metadata), extra)
        with pytest.raises(OdysseyError, match=f"extra.parquet.*{message}"):
            Store(store)
    extra.write_bytes(extra.read_bytes()[:50])
    with pytest.raises(OdysseyError, match=r"extra\.parquet is damaged"):
        Store(store)
    (store / "study.json").write_text(json.dumps({"odyssey_format_version": 2}))
    with pytest.raises(OdysseyError, match="Upgrade"):
        Store(store)


def test_a_query_joins_the_tables(store):
    sql = "SELECT avg(t.test_metric) AS mean, count(*) AS n FROM trials t JOIN epochs USING (variant, trial)"
    assert odyssey.query(store, sql).to_pylist() == [{"mean": 2.5, "n": 8}]


def test_several_stores_are_matched_by_column_name(store, tmp_path):
    other = made_up_store(tmp_path / "b", lambda t: 0.25, trials=1, params={"batch_size": {"each": [2, 4]}})
    sql = "SELECT store, batch_size, count(*) AS n FROM epochs GROUP BY ALL ORDER BY ALL"
    found = [tuple(row.values()) for row in odyssey.query([store, other, store], sql).to_pylist()]
    assert found == [(str(store), None, 8), (str(other), 2, 2), (str(other), 4, 2)]


def test_an_empty_store_has_its_columns(tmp_path):
    new_store(tmp_path)
    assert odyssey.query(tmp_path, "SELECT learning_rate FROM trials JOIN epochs USING (trial)").num_rows == 0


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM trials",
        "COPY trials TO '{file}'",
        "COPY (SELECT 1) TO '{file}'; SELECT 1",
        "SELECT * FROM '{file}'",
        "SET enable_external_access = true; SELECT 1",
        "SELECT nonsense FROM trials",
        "",
    ],
)
def test_a_query_can_only_read_the_tables(store, sql):
    (file,) = (store / "trials").iterdir()
    before = file.read_bytes()
    with pytest.raises(OdysseyError):
        odyssey.query(store, sql.format(file=file))
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    "sql", ["DESCRIBE trials", "SUMMARIZE epochs", "PIVOT trials ON status USING count(*)"]
)
def test_duckdbs_other_ways_to_read_work(store, sql):
    assert odyssey.query(store, sql).num_rows > 0
