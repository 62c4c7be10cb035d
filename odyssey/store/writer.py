"""Add trials to a store."""

import uuid
from pathlib import Path
from typing import Any

import pyarrow as pa

from odyssey.files import UNFINISHED
from odyssey.store.files import (
    CHECKPOINTS,
    MANIFEST,
    MODELS,
    REPEATS,
    read_table,
    write_manifest,
    write_table,
)
from odyssey.store.reader import Store
from odyssey.store.schema import schemas

# Epochs come first: the row in `trials` is what makes a trial count.
_TABLES = "epochs", "trials"
# This many files of one size merge into one, so that neither their number nor the rewriting grows.
_MERGE_AT = 32


class Writer:
    """Make one only while `locked`, and in a turn. Each shard has its own, and merges its own files."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self.folder = folder
        self._schemas = schemas(manifest)
        self._levels: list[list[str]] = [[]]  # file names, by how many merges made them
        write_manifest(folder / MANIFEST, manifest)
        for table in _TABLES:
            (folder / table).mkdir(exist_ok=True)

    def append(self, trials: list[dict[str, Any]], epochs: list[dict[str, Any]]) -> None:
        rows = {"epochs": epochs, "trials": trials}
        self.append_tables({table: pa.Table.from_pylist(rows[table], self._schemas[table]) for table in rows})

    def append_tables(self, tables: dict[str, pa.Table]) -> None:
        name = self._publish(tables)
        for level in self._levels:
            level.append(name)
            if len(level) < _MERGE_AT:
                return
            parts = {table: [self.folder / table / part for part in level] for table in _TABLES}
            read = {table: list(map(read_table, parts[table])) for table in _TABLES}
            name = self._publish({t: pa.concat_tables(read[t], promote_options="default") for t in _TABLES})
            _delete(parts)
            level.clear()
        self._levels.append([name])

    def compact(self) -> None:
        """Leave one file per table, with no row that a reader would have to skip. Only when alone."""
        for leftover in self.folder.glob(f"*/*{UNFINISHED}"):
            if leftover.parent.name in (*_TABLES, CHECKPOINTS, MODELS, REPEATS):
                leftover.unlink()
        parts = {table: list((self.folder / table).glob("*.parquet")) for table in _TABLES}
        if [len(paths) for paths in parts.values()] in ([0, 0], [1, 1]):
            return
        store = Store(self.folder)
        self._publish({"epochs": store.epochs(), "trials": store.trials})
        _delete(parts)
        self._levels = [[]]

    def _publish(self, tables: dict[str, pa.Table]) -> str:
        name = f"{uuid.uuid4().hex[:16]}.parquet"
        for table in _TABLES:
            write_table(self.folder / table / name, tables[table].combine_chunks())
        return name


def write_repeats(store: Store, rows: list[dict[str, Any]]) -> None:
    """The whole table, which is small. Use it only while `locked`."""
    write_table(store.folder / REPEATS / "all.parquet", pa.Table.from_pylist(rows, store.schemas[REPEATS]))


def _delete(parts: dict[str, list[Path]]) -> None:
    for table in reversed(_TABLES):
        for path in parts[table]:
            path.unlink()
