"""Sequences from CSV, Parquet and data frames: a row per step, or a row per sequence with lists."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odyssey.datasets.choice import DataChoice
from odyssey.datasets.codec import Codec
from odyssey.datasets.readers.features import feature_rows, input_columns, table_codec
from odyssey.datasets.readers.sheet import Sheet, is_list
from odyssey.datasets.readers.steps import Steps, steps_of
from odyssey.datasets.readers.targets import read_targets, spellings
from odyssey.datasets.records import SPLIT_NAMES, Clock, Corpus, Record, split_named
from odyssey.datasets.sequences import KINDS
from odyssey.errors import OdysseyError
from odyssey.tabular.dates import UnreadableDate, moments

KEYS = "target", "inputs", "sequence", "time", "split", "group"


def read_table(sheet: Sheet, choice: DataChoice, first: Codec | None = None) -> Corpus:
    """`first` is the codec of the training file, whose columns the other files must have."""
    task = choice.task_for(sheet.name)
    if (task == "next-frame") != (choice.target is None):
        needs = "needs `target`, the column to predict" if choice.target is None else "has no `target`"
        raise OdysseyError(f"Task '{task}' {needs}. The columns are: {', '.join(sheet.columns)}.")
    targets = [sheet.column(name) for name in choice.target or []]
    sequence, time, group = (
        name and sheet.column(name) for name in (choice.sequence, choice.time, choice.group)
    )
    split = sheet.column(choice.split) if choice.split else _split_column(sheet)
    if first:
        inputs = [sheet.column(name) for name in first.columns]
    else:
        inputs = input_columns(sheet, choice, targets, {sequence, time, group, split})

    per_step = [
        *inputs,
        *[time] * bool(time),
        *targets * (KINDS[task].per == "frame" or task == "regression"),
    ]
    lists = [name for name in dict.fromkeys(per_step) if name and is_list(sheet.columns[name])]
    vectors = not (lists or sequence or KINDS[task].per == "frame")
    if vectors and not choice.vectors:
        raise OdysseyError(
            f"{sheet.name}: Name the column that says which sequence a row belongs to, with data.sequence. "
            "If each row is a whole example, set data.vectors = true. "
            f"The columns are: {', '.join(sheet.columns)}."
        )
    steps = steps_of(sheet, lists, sequence, time, vectors)
    codec = first or table_codec(steps, inputs).changed(sequence=sequence, time=time, vectors=vectors)
    task, own, names = read_targets(sheet, steps, task, targets, choice.tokens)
    spelled = task == "ctc" and choice.tokens != "words" and not is_list(sheet.columns[targets[0]])
    if task == "forecast" and (text := set(targets) & codec.categories.keys()):
        steps.sheet.numbers(list(text))
    records = [
        Record(features, target, _place(steps, rows), *marks)
        for features, target, rows, *marks in zip(
            steps.split(feature_rows(steps, codec)),
            own,
            steps.rows,
            _splits(steps, split, task, bool(group)),
            _groups(steps, group),
            strict=True,
        )
    ]
    if time and KINDS[task].per == "frame":
        _add_clocks(records, steps, sequence, time)
    elif not (time or lists) and KINDS[task].per == "frame":
        _refuse_newest_first(sheet, {*inputs, *targets})
    if len(records) == 1 and not first:
        sheet.notes.append("Read as one series. If it holds several, name their id as `sequence`.")
    return Corpus(task, records, codec.changed(targets=names, spelled=spelled), sheet.notes)


def read_inputs(sheet: Sheet, codec: Codec) -> tuple[list[Record], bool]:
    """A table to predict from, and whether it is of the kind that holds several sequences."""
    inputs = [sheet.column(name) for name in codec.columns]
    sequence, time = (name and sheet.find(name) for name in (codec.sequence, codec.time))
    lost = [name for name, found in ((codec.sequence, sequence), (codec.time, time)) if name and not found]
    others = set(sheet.columns) - {*inputs, sequence, time, *map(sheet.find, codec.targets)}
    if lost and others:  # one of them may be it, renamed
        raise OdysseyError(
            f"{sheet.name} has no column '{lost[0]}'. Add it, or give only: {', '.join(inputs)}."
        )
    lists = [name for name in [*inputs, time] if name and is_list(sheet.columns[name])]
    steps = steps_of(sheet, lists, sequence, time, codec.vectors)
    pieces = zip(
        steps.split(feature_rows(steps, codec, strict=True)),
        steps.rows,
        strict=True,
    )
    return [Record(own, None, _place(steps, rows)) for own, rows in pieces], bool(
        lists or sequence or codec.vectors
    )


def _add_clocks(records: list[Record], steps: Steps, sequence: str | None, time: str) -> None:
    assert steps.times is not None
    times, ids = steps.sheet.texts(time), steps.sheet.texts(sequence) if sequence else None
    for record, rows in zip(records, steps.rows, strict=True):
        spelled = partial(lambda rows, frame: str(times[rows[frame]]), rows)
        record.clock = Clock("" if ids is None else str(ids[rows[0]]), steps.times[rows], spelled)


def _refuse_newest_first(sheet: Sheet, used: set[str]) -> None:
    for name in sheet.columns.keys() - used:
        with suppress(UnreadableDate):
            is_flat = not pa.types.is_nested(sheet.columns[name].type)
            if (
                len(sheet) > 2
                and is_flat
                and sheet.is_text(name)
                and (np.diff(moments(sheet.texts(name)[:200])) < 0).all()
            ):
                raise OdysseyError(f'{sheet.name}: Its rows run backwards in time. Add time = "{name}".')


def _place(steps: Steps, rows: np.ndarray) -> Callable[[int], str]:
    return lambda frame: steps.sheet.place(rows[min(frame, len(rows) - 1)])


def _split_column(sheet: Sheet) -> str | None:
    name = sheet.find("split")
    return name if name and _names_splits(sheet.texts(name)) else None


def _names_splits(cells: pa.Array) -> bool:
    return any(cell.strip().lower() in SPLIT_NAMES for cell in cells.unique().to_pylist())


def _splits(steps: Steps, name: str | None, task: str, grouped: bool) -> list[Any]:
    if name is None:
        return [None] * len(steps.ends)
    cells = steps.sheet.texts(name)
    distinct = cells.unique()
    codes = [
        split_named(cell, steps.sheet.place(pc.index(cells, cell).as_py())) if cell else -1
        for cell in distinct.to_pylist()
    ]
    splits = np.array(codes)[pc.index_in(cells, distinct).to_numpy()]
    if (task == "forecast" and not grouped) or (len(steps.ends) == 1 and KINDS[task].per == "frame"):
        steps.sheet.require(name, splits >= 0)
        return [own if np.ptp(own) else int(own[0]) for own in steps.split(splits)]
    return steps.constant(name, splits, splits >= 0).tolist()


def _groups(steps: Steps, name: str | None) -> list[Any]:
    if name is None:
        return [None] * len(steps.ends)
    cells = spellings(steps.sheet, name).to_numpy(zero_copy_only=False)
    return steps.constant(name, cells, cells != "").tolist()
