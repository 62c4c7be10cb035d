"""Split series so that training comes first in time."""

from collections.abc import Callable

import numpy as np

from odyssey.datasets.records import TEST, TRAIN, VALID, Clock, Record
from odyssey.datasets.sequences import SPLITS
from odyssey.datasets.splitting import HELD_OUT, describe
from odyssey.errors import OdysseyError


def _by_frame(record: Record) -> np.ndarray:
    if np.ndim(record.split) and len(record.split) != len(record.inputs):
        raise OdysseyError(
            f"{record.place(0)}: It has {len(record.inputs)} steps, but {len(record.split)} splits."
        )
    return np.zeros(len(record.inputs), int) + (TRAIN if record.split is None else record.split)


def split_in_time(records: list[Record]) -> list[str]:
    """Give each frame of each series a split. What is held out is the end of its training part."""
    splits = list(map(_by_frame, records))
    given = set(np.concatenate(splits).tolist())
    lacking = [split for split in (VALID, TEST) if split not in given]
    for record, own in zip(records, splits, strict=True):
        if (back := np.diff(own) < 0).any():
            frame = int(back.argmax()) + 1
            raise OdysseyError(
                f"{record.place(frame)}: A {SPLITS[own[frame]]} row comes later in time than a "
                f"{SPLITS[own[frame - 1]]} row, so the future would leak into the past."
            )
        steps = int((own == TRAIN).sum())
        for position, split in enumerate(lacking):
            own[round(steps * (1 - HELD_OUT * (len(lacking) - position))) : steps] = split
        record.split = own
    spans = []
    if len(records) == 1 and (clock := records[0].clock):
        frames = {name: np.flatnonzero(splits[0] == split) for split, name in enumerate(SPLITS)}
        spans = [
            f"{name}: {clock.spelled(own[0])} to {clock.spelled(own[-1])}"
            for name, own in frames.items()
            if len(own)
        ]
    return describe(lacking, "in time order") + [f"The series, {'; '.join(spans)}."] * bool(spans)


def joined_in_time(earlier: list[Record], later: list[Record]) -> list[Record]:
    """A series that goes on in a held-out file becomes one record, so that its history carries over."""
    records = {record.clock.series if record.clock else id(record): record for record in earlier}
    for second in later:
        key = second.clock.series if second.clock else id(second)
        records[key] = _joined(records[key], second) if key in records else second
    return list(records.values())


def _joined(first: Record, second: Record) -> Record:
    before, after, count = first.clock, second.clock, len(first.inputs)
    assert before and after
    if after.moments[0] <= before.moments[-1]:
        raise OdysseyError(
            f"{second.place(0)}: It starts at {after.spelled(0)}, but {first.place(count - 1)} already has "
            f"{before.spelled(count - 1)}. Held-out rows must come later. "
            "For separate runs, leave out `time`."
        )

    def either(early: Callable[[int], str], late: Callable[[int], str]) -> Callable[[int], str]:
        return lambda frame: early(frame) if frame < count else late(frame - count)

    splits = _by_frame(first), _by_frame(second)
    clock = Clock(before.series, np.r_[before.moments, after.moments], either(before.spelled, after.spelled))
    inputs = np.concatenate([first.inputs, second.inputs])
    return Record(inputs, None, either(first.place, second.place), np.concatenate(splits), None, clock)
