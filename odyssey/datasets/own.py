"""A user's own data: files by their suffix, or arrays and tables from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from odyssey.datasets.assembly import assemble
from odyssey.datasets.choice import FILES, TRANSLATED, DataChoice
from odyssey.datasets.chronology import joined_in_time
from odyssey.datasets.readers import tables
from odyssey.datasets.readers.arrays import read_arrays, read_npz
from odyssey.datasets.readers.audio import read_recordings
from odyssey.datasets.readers.parallel import read_parallel
from odyssey.datasets.readers.sheet import CSV, PARQUET, open_sheet, sheet_of
from odyssey.datasets.readers.text import read_text
from odyssey.datasets.readers.uea import read_ts, test_file_of
from odyssey.datasets.records import TEST, TRAIN, VALID, Corpus, reading
from odyssey.datasets.sequences import Dataset
from odyssey.errors import OdysseyError

_SHAPING = "task", "window", "scale", "tokens"


def read_files(choice: DataChoice) -> Dataset:
    given = {TRAIN: choice.path, VALID: choice.valid, TEST: choice.test}
    paths = {split: Path(path) for split, path in given.items() if path}
    translated = [Path(path) for key in TRANSLATED if (path := getattr(choice, key))]
    for path in [*paths.values(), *translated]:
        if not path.exists():
            raise OdysseyError(f"There is no file or folder '{path}'. A path is relative to its study file.")
    if translated or choice.task == "translation":
        return read_parallel(choice)
    main = paths[TRAIN]
    if choice.task == "language" or (choice.task is None and main.suffix.lower() == ".txt"):
        choice.takes_only("text", *FILES, "task")
        return read_text(paths)
    if main.suffix.lower() == ".ts" and TEST not in paths and (test := test_file_of(main)):
        paths[TEST] = test
    corpus = _read(main, choice, None)
    for split, path in list(paths.items())[1:]:
        other = _read(path, choice, corpus)
        if other.task != corpus.task:
            raise OdysseyError(f"{path} holds targets for {other.task}, but {main} for {corpus.task}.")
        for record in other.records:
            record.split = split
        is_forecast = corpus.task == "forecast"
        corpus.records = (
            joined_in_time(corpus.records, other.records) if is_forecast else corpus.records + other.records
        )
        corpus.notes += other.notes
    return assemble(corpus, choice)


def read_memory(choice: DataChoice, objects: Mapping[str, Any]) -> Dataset:
    if "table" not in objects:
        choice.takes_only("arrays", *_SHAPING)
        return assemble(read_arrays(objects, "data", choice), choice)
    choice.takes_only("a table", *_SHAPING, *tables.KEYS)
    if len(objects) > 1:
        raise OdysseyError(f"Give either a table or arrays, not both: {', '.join(objects)}.")
    with reading(Path("table"), pa.ArrowException, TypeError, ValueError):
        sheet = sheet_of(objects["table"], "table")
    return assemble(tables.read_table(sheet, choice), choice)


def _read(path: Path, choice: DataChoice, first: Corpus | None) -> Corpus:
    suffix = path.suffix.lower()
    if suffix in (*CSV, *PARQUET, ".txt", ".tab", ".dat"):
        choice.takes_only("a table", *FILES, *_SHAPING, *tables.KEYS)
        names = [
            *(choice.target or []),
            *(choice.inputs or []),
            *filter(None, (choice.sequence, choice.time)),
        ]
        return tables.read_table(open_sheet(path, names), choice, first.codec if first else None)
    if path.is_dir():
        choice.takes_only("recordings", *FILES, *_SHAPING, "group")
        corpus = read_recordings(path, choice.task, choice.group)
        if first and corpus.codec.sample_rate != first.codec.sample_rate:
            raise OdysseyError(f"{path}: Its recordings have another sample rate than the training ones.")
        return corpus
    if suffix not in (".npz", ".ts"):
        raise OdysseyError(
            f"{path}: Data is read from .csv, .tsv, .parquet, .npz, .ts and .txt files, or from a folder of "
            "recordings. Save it as one of those."
        )
    choice.takes_only(f"a {suffix} file", *FILES, *_SHAPING)
    return read_npz(path, choice) if suffix == ".npz" else read_ts(path, choice.task)
