"""Read a store, even while a run writes to it or after one was killed."""

from collections.abc import Iterable
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odyssey.errors import OdysseyError
from odyssey.store.files import MANIFEST, REPEATS, read_manifest, read_table
from odyssey.store.schema import objective_of, schemas, settings_by_variant

Folder = str | PathLike[str]


class Store:
    """A study's results as they stood when the store was opened."""

    def __init__(self, folder: Folder) -> None:
        if not isinstance(folder, str | PathLike):
            raise OdysseyError(f"Expected a store's folder, not a {type(folder).__name__}.")
        self.folder = Path(folder).expanduser()
        if not (self.folder / MANIFEST).is_file():
            reason = f"it has no {MANIFEST}" if self.folder.is_dir() else "there is no such folder"
            raise OdysseyError(f"'{folder}' is not a store: {reason}. `odyssey run` makes one.")
        self.manifest = read_manifest(self.folder / MANIFEST)
        self.key: list[str] = self.manifest["key"]
        self.objective = objective_of(self.manifest)  # picks the best trials
        self.result = "test_metric" if self.objective == "valid_metric" else self.objective  # judges them
        self.schemas = schemas(self.manifest)
        self.settings = settings_by_variant(self.manifest["study"])
        rows = self._read("trials")
        # A trial that failed and was run again counts as what it then became.
        failed = pc.equal(rows["status"], "failed").to_numpy()
        self.trials: pa.Table = _distinct(rows.take(np.argsort(failed, kind="stable")), self.key)

    @property
    def variants(self) -> list[str]:
        """The baseline comes first."""
        return list(self.manifest["planned"])

    def key_of(self, row: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(row[column] for column in self.key)

    def epochs(self, of: pa.Table | None = None) -> pa.Table:
        """The epochs of all `trials`, or of some. Those of a trial that is not yet recorded are left out."""
        recorded = (self.trials if of is None else of).filter(pc.field("status") != "failed").select(self.key)
        rows = self._read("epochs").join(recorded, self.key, join_type="left semi")
        return _distinct(rows, [*self.key, "epoch"])

    def repeats(self) -> pa.Table:
        """Reruns on fresh seeds. They are no part of the search."""
        return _distinct(self._read(REPEATS), [*self.key, "seed"])

    def best(self) -> list[dict[str, Any]]:
        """The best trial of each variant, at each level of what is crossed with them."""
        found: dict[tuple[Any, ...], dict[str, Any]] = {}
        ranked = self.trials.filter(pc.field(self.objective).is_valid()).sort_by(self.objective)
        for row in ranked.select([*self.key, "train_loss", "valid_metric", "test_metric"]).to_pylist():
            found.setdefault(self.key_of(row)[:-1], row)
        return [found[key] for key in sorted(found, key=lambda key: (self.variants.index(key[0]), key))]

    def _read(self, table: str) -> pa.Table:
        """Every row of every file. A file that vanishes has been merged into one that will appear."""
        found: dict[Path, pa.Table | None] = {}
        while unread := sorted(set((self.folder / table).glob("*.parquet")) - set(found)):
            for path in unread:
                found[path] = None
                with suppress(FileNotFoundError):
                    found[path] = read_table(path)
        parts = [part for part in found.values() if part is not None]
        return pa.concat_tables([self.schemas[table].empty_table(), *parts], promote_options="default")


def open_stores(folders: Folder | Iterable[Folder]) -> list[Store]:
    """One store or several. One that is named twice counts once."""
    stores = map(Store, [folders] if isinstance(folders, str | PathLike) else folders)
    if distinct := {store.folder.resolve(): store for store in stores}:
        return list(distinct.values())
    raise OdysseyError("Name at least one store.")


def _distinct(rows: pa.Table, key: list[str]) -> pa.Table:
    """The first row for each key, in the order of the keys. A merged file briefly repeats its parts."""
    if len(rows) < 2:
        return rows
    rows = rows.sort_by([(column, "ascending") for column in key])
    changes = [pc.not_equal(rows[column][1:], rows[column][:-1]).to_numpy() for column in key]
    return rows.filter(np.r_[True, np.any(changes, axis=0)])
