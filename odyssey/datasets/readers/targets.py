"""The target column of a table, for each task."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odyssey.datasets.readers.sheet import Sheet, is_list
from odyssey.datasets.readers.steps import Steps
from odyssey.datasets.records import transcript
from odyssey.errors import OdysseyError
from odyssey.tabular.columns import one_spelling

# Shorter labels, such as letters, phones and genotypes, differ by case on purpose.
_SHORTEST_WORD = 3
_NO_LABEL = pa.array(["nan", "NaN", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null"])


def read_targets(
    sheet: Sheet, steps: Steps, task: str, columns: list[str], tokens: str | None
) -> tuple[str, list[Any], list[str]]:
    """The task, which a regression's targets decide; each sequence's target; and the targets' names."""
    names = [channel for column in columns for channel in steps.channels.get(column, [column])]
    if task in ("forecast", "next-frame"):
        return task, [None] * len(steps.ends), names
    if "regression" in task:
        return *_numbers(steps, task, names), names
    if len(names) > 1:
        raise OdysseyError(f"Task '{task}' takes one target, not {len(names)}: {', '.join(names)}.")
    name, listed = names[0], is_list(sheet.columns[columns[0]])
    if listed and task == "ctc":
        sheet.require(name, sheet.columns[name].is_valid().to_numpy(zero_copy_only=False))
        rows = sheet.columns[name].take(steps.sources).to_pylist()
        for source, row in zip(steps.sources, rows, strict=True):
            if None in row:
                raise OdysseyError(f"{sheet.place(source)}: A label of {name} is missing.")
        return task, [np.array(row, dtype=str) for row in rows], names
    if listed and task == "classification":
        raise OdysseyError(f'\'{name}\' holds lists. Use task = "framewise" for a label per step, or "ctc".')

    cells = steps.sheet.texts(name) if task == "ctc" else spellings(steps.sheet, name)
    distinct = cells.unique()
    labels, codes = np.array(distinct.to_pylist(), dtype=str), pc.index_in(cells, distinct).to_numpy()
    present = (labels != "")[codes]
    if task == "framewise":
        steps.sheet.require(name, present)
        return task, steps.split(labels[codes]), names
    own = labels[steps.constant(name, codes, present, ' For a label per step, use task = "framewise".')]
    return task, [transcript(text, tokens) if task == "ctc" else np.asarray(text) for text in own], names


def spellings(sheet: Sheet, name: str) -> pa.Array:
    """A column of labels, in which Walk and walk are one."""
    cells = sheet.texts(name)
    distinct = cells.unique()
    if len(distinct) > 1:  # by how often they occur, so that the usual spelling is the one kept
        counts = cells.value_counts()
        distinct = counts.field("values").take(np.argsort(-counts.field("counts").to_numpy(), kind="stable"))
    merged = pc.if_else(pc.less(pc.utf8_length(distinct), _SHORTEST_WORD), distinct, one_spelling(distinct))
    merged = pc.if_else(pc.is_in(distinct, _NO_LABEL), "", merged)
    changed = [(a, b) for a, b in zip(distinct.to_pylist(), merged.to_pylist(), strict=True) if a != b and b]
    if changed and (note := "In {}, '{}' is read as '{}'.".format(name, *changed[0])) not in sheet.notes:
        sheet.notes.append(note)
    return merged.take(pc.index_in(cells, distinct))


def _numbers(steps: Steps, task: str, names: list[str]) -> tuple[str, list[np.ndarray]]:
    """A target that changes within a sequence is predicted at every step."""
    columns = steps.sheet.numbers(names)
    values, starts = np.column_stack(columns), np.r_[0, steps.ends[:-1]]
    low, high = (extreme.reduceat(values[steps.order], starts) for extreme in (np.fmin, np.fmax))
    if task == "framewise-regression" or (low < high).any():
        return "framewise-regression", steps.split(values)
    constants = [steps.constant(name, own, ~np.isnan(own)) for name, own in zip(names, columns, strict=True)]
    return task, list(np.column_stack(constants))
