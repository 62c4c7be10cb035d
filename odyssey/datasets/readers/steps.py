"""Either shape of table as a row per step, with the rows sorted into sequences."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odyssey.datasets.readers.sheet import Sheet, is_list
from odyssey.datasets.records import as_labels
from odyssey.errors import OdysseyError


@dataclass
class Steps:
    sheet: Sheet  # a row per step
    order: np.ndarray  # its rows, by sequence and then by time
    ends: np.ndarray  # of the sequences, in that order
    sources: np.ndarray  # for each sequence, a row of the original table
    times: np.ndarray | None  # of its rows
    channels: dict[str, list[str]]  # the columns that each column of lists became

    @cached_property
    def rows(self) -> list[np.ndarray]:
        """Each sequence's."""
        return np.split(self.order, self.ends[:-1])

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        """A value for each row, as an array for each sequence."""
        return np.split(values[self.order], self.ends[:-1])

    def constant(self, name: str, values: np.ndarray, present: np.ndarray, hint: str = "") -> np.ndarray:
        """Each sequence's one value. It need be written in only one of the sequence's rows."""
        starts = np.r_[0, self.ends[:-1]]
        positions = np.where(present[self.order], np.arange(len(self.order)), len(self.order))
        firsts = np.minimum.reduceat(positions, starts)
        if (blank := firsts == len(self.order)).any():
            row = self.order[starts[blank.argmax()]]
            raise OdysseyError(f"{self.sheet.place(row)}: The value of {name} is missing.")
        expected = np.repeat(self.order[firsts], self.ends - starts)
        if (differs := present[self.order] & (values[self.order] != values[expected])).any():
            row, other = self.order[differs.argmax()], expected[differs.argmax()]
            cells = self.sheet.texts(name)
            raise OdysseyError(
                f"{self.sheet.place(row)}: {name} is '{cells[row]}', but '{cells[other]}' in "
                f"{self.sheet.row(other)} of the same sequence.{hint}"
            )
        return values[self.order[firsts]]


def steps_of(
    sheet: Sheet, lists: list[str], sequence: str | None, time: str | None, vectors: bool = False
) -> Steps:
    """`lists` are the columns that hold a whole sequence in a cell, if the table has that shape."""
    ids = _ranks(sheet, sequence) if sequence else np.arange(len(sheet)) * bool(lists or vectors)
    rows, channels = np.arange(len(sheet)), dict[str, list[str]]()
    if lists:
        if len(np.unique(ids)) < len(ids):
            row = np.setdiff1d(rows, np.unique(ids, return_index=True)[1])[0]
            raise OdysseyError(
                f"{sheet.place(row)}: Each row is a sequence, but this {sequence} came before."
            )
        sheet, rows, channels = _exploded(sheet, lists)
        ids = ids[rows]
    times = sheet.times(time) if time else np.arange(len(ids))
    order = np.lexsort((times, ids))
    follows, gaps = np.diff(ids[order]) == 0, np.diff(times[order])
    if time and (twice := follows & (gaps == 0)).any():
        first, second = order[twice.argmax() :][:2]
        fix = "" if sequence or lists else " If the file holds several series, name their id as `sequence`."
        raise OdysseyError(
            f"{sheet.place(second)}: {time} is {sheet.texts(time)[second]}, as it is in {sheet.row(first)}."
            f"{fix} To take the rows in the file's order, leave out `time`."
        )
    if time and follows.any() and (holes := follows & (gaps > 1.5 * np.median(gaps[follows]))).any():
        sheet.notes.append(
            f"Gaps in {time}: {holes.sum()}, the first before {sheet.row(order[holes.argmax() + 1])}. "
            "Each row counts as one step."
        )
    if time and (np.diff(order)[follows] < 0).any():
        sheet.notes.append(f"The rows were put in the order of {time}.")
    ends = np.r_[np.flatnonzero(~follows) + 1, len(order)]
    return Steps(sheet, order, ends, rows[order[ends - 1]], times if time else None, channels)


def _ranks(sheet: Sheet, name: str) -> np.ndarray:
    """In the order of the ids, so that the order of a file's rows changes nothing."""
    cells = sheet.texts(name)
    sheet.require(name, pc.not_equal(cells, "").to_numpy(zero_copy_only=False))
    distinct = cells.unique()
    ids = as_labels(distinct.to_numpy(zero_copy_only=False))
    return np.unique(ids, return_inverse=True)[1][pc.index_in(cells, distinct).to_numpy()]


def _exploded(sheet: Sheet, lists: list[str]) -> tuple[Sheet, np.ndarray, dict[str, list[str]]]:
    sizes = [_sizes(sheet.columns[name]) for name in lists]
    for name, own in zip(lists, sizes, strict=True):
        sheet.require(name, own > 0)
        if (ragged := own != sizes[0]).any():
            row = int(ragged.argmax())
            raise OdysseyError(
                f"{sheet.place(row)}: {name} has {own[row]} steps, but {lists[0]} has {sizes[0][row]}."
            )
    rows, starts = np.repeat(np.arange(len(sheet)), sizes[0]), np.cumsum(sizes[0]) - sizes[0]
    columns = {name: c.take(rows) for name, c in sheet.columns.items() if not is_list(c)}
    steps = replace(
        sheet, columns=columns, row=lambda n: f"{sheet.row(rows[n])}, step {n - starts[rows[n]] + 1}"
    )
    channels = {}
    for name in lists:
        values = sheet.columns[name].flatten()
        own_channels = {name: values}
        if is_list(values):
            widths = _sizes(values)
            if (ragged := widths != widths[0]).any():
                step = int(ragged.argmax())
                raise OdysseyError(
                    f"{steps.place(step)}: {name} has {widths[step]} channels, "
                    f"but {widths[0]} in {steps.row(0)}."
                )
            own_channels = {f"{name}[{n}]": pc.list_element(values, n) for n in range(widths[0])}
        columns |= own_channels
        channels[name] = list(own_channels)
    return steps, rows, channels


def _sizes(lists: pa.Array) -> np.ndarray:
    return lists.value_lengths().fill_null(0).to_numpy()
