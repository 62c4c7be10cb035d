"""From whatever a user names as a source to its results."""

import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from odyssey.errors import OdysseyError
from odyssey.sources.results import Results
from odyssey.sources.tuners import recognise
from odyssey.store.reader import Store
from odyssey.tabular.columns import from_program
from odyssey.tabular.spreadsheet import read_csv

# A path or an Optuna storage's URL; an Arrow table, a pandas frame or a dict of columns; an Optuna study.
Source = Any

_OPTUNA_SUFFIXES = ".db", ".sqlite", ".sqlite3", ".log", ".journal"
_REFUSED = dict.fromkeys((".pkl", ".pickle", ".joblib"), "A pickle can run code, so it is never opened")
_REFUSED |= dict.fromkeys((".xlsx", ".xls", ".ods"), "Workbooks are not read")
_REFUSED |= dict.fromkeys((".json", ".jsonl"), "JSON is not read")


def open_results(source: Source, study: str | None = None) -> Results:
    """`study` picks one of an Optuna storage's studies."""
    named = isinstance(source, str | PathLike)
    in_storage = named and ("://" in str(source) or _is_optuna_file(Path(source).expanduser()))
    if in_storage or ("optuna" in sys.modules and isinstance(source, sys.modules["optuna"].Study)):
        from odyssey.sources.optuna_studies import load, results_of  # Optuna is slow to import

        return load(str(source), study) if in_storage else results_of(source)
    if study is not None:
        raise OdysseyError("--study picks a study from an Optuna storage, and this source is not one.")
    if not named:
        return recognise("table", _in_memory(source), [])
    path = Path(source).expanduser()
    if not path.exists():
        raise OdysseyError(f"'{source}' is not a store or a table: there is no such file or folder.")
    return _from_store(Store(path)) if path.is_dir() else _from_file(path)


def _from_store(store: Store) -> Results:
    settings = {name: name for name in ("variant", *store.settings)}
    return Results(
        store.manifest["study"]["name"], store.trials, "Odyssey", settings, store.result, store=store
    )


def _is_optuna_file(path: Path) -> bool:
    return path.suffix.lower() in _OPTUNA_SUFFIXES and not path.is_dir()


def _from_file(path: Path) -> Results:
    try:
        if reason := _REFUSED.get(path.suffix.lower()):
            raise OdysseyError(f"{reason}. Save the table as CSV or Parquet.")
        if path.suffix.lower() in (".parquet", ".pq"):
            return recognise(path.stem, _in_memory(pq.ParquetFile(path).read()), [])
        return recognise(path.stem, *read_csv(path))
    except (OdysseyError, pa.ArrowException, OSError) as error:
        raise OdysseyError(f"{path}: {error}") from None


def _in_memory(source: Any) -> pa.Table:
    if hasattr(source, "iloc") and any(source.index.names):
        source = source.reset_index(allow_duplicates=True)
    if isinstance(source, Mapping) or hasattr(source, "iloc"):
        columns = list(source.items())
        return from_program((name for name, _ in columns), (values for _, values in columns))
    if hasattr(source, "__arrow_c_stream__"):
        table = pa.table(source)
        return from_program(table.column_names, (column.combine_chunks() for column in table.columns))
    raise OdysseyError(f"Expected a path, a table or an Optuna study, not a {type(source).__name__}.")
