"""Lay sequences of unequal lengths end to end in lanes, so that a batch holds little padding."""

from bisect import bisect_right
from typing import Any, NamedTuple

import numpy as np

Array = Any  # NumPy's while being laid out, and JAX's in a program


class Batch(NamedTuple):
    """Sequences in the order of their lanes and offsets. An epoch's batches have one more axis."""

    numbers: Array  # in the data set
    starts: Array  # in its frames
    lengths: Array  # 0 is no sequence
    lanes: Array
    offsets: Array

    @property
    def steps(self) -> Array:
        return (self.offsets + self.lengths).max(axis=-1)


def balanced(numbers: np.ndarray, starts: np.ndarray, lengths: np.ndarray, lanes: int) -> Batch:
    """Each row is a batch. Its sequences go, longest first, to whichever lane is shortest so far."""
    updates, size = lengths.shape
    lane, offset = np.tile(np.arange(size), (updates, 1)), np.zeros_like(lengths)
    if lanes == size:
        return Batch(*np.array([numbers, starts, lengths, lane, offset], np.int32))
    longest_first = np.argsort(-lengths, axis=1, kind="stable")
    numbers, starts, lengths = (np.take_along_axis(a, longest_first, 1) for a in (numbers, starts, lengths))
    filled, rows = lengths[:, :lanes].copy(), np.arange(updates)
    for position in range(lanes, size):
        lane[:, position] = shortest = filled.argmin(axis=1)
        offset[:, position] = filled[rows, shortest]
        filled[rows, shortest] += lengths[:, position]
    lane[lengths == 0], offset[lengths == 0] = lanes, 0
    by_lane = np.argsort(lane, axis=1, kind="stable")
    return Batch(
        *(
            np.take_along_axis(a, by_lane, 1).astype(np.int32)
            for a in (numbers, starts, lengths, lane, offset)
        )
    )


def filled_lanes(numbers: range, lengths: np.ndarray, steps: int) -> list[list[int]]:
    """As many lanes as it takes, each filled with the longest sequences that still fit."""
    length = lengths.tolist().__getitem__
    waiting, lanes = sorted(numbers, key=length), []
    while waiting:
        lane, room = [], steps
        while fitting := bisect_right(waiting, room, key=length):
            lane.append(waiting.pop(fitting - 1))
            room -= length(lane[-1])
        lanes.append(lane)
    return lanes


def block(lanes: list[list[int]], starts: np.ndarray, lengths: np.ndarray, size: int, width: int) -> Batch:
    """Filled lanes as a batch, with room for `size` sequences in `width` lanes."""
    numbers = np.concatenate(lanes)
    lane = np.repeat(np.arange(len(lanes)), list(map(len, lanes)))
    before = np.cumsum(lengths[numbers]) - lengths[numbers]
    offsets = before - before[np.searchsorted(lane, lane)]
    columns = Batch(numbers, starts[numbers], lengths[numbers], lane, offsets)
    spare = Batch(0, 0, 0, width, 0)
    padded = (
        np.pad(c, (0, size - len(c)), constant_values=fill) for c, fill in zip(columns, spare, strict=True)
    )
    return Batch(*(column.astype(np.int32) for column in padded))
