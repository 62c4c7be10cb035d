"""Make whichever of the three splits the data does not come with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from odyssey.datasets.records import TEST, TRAIN, VALID, Record
from odyssey.datasets.sequences import SPLITS
from odyssey.errors import OdysseyError

HELD_OUT = 0.15


def describe(lacking: list[int], how: str) -> list[str]:
    if not lacking:
        return ["The splits are the given ones."]
    if len(lacking) == 2:
        return [f"Split 70/15/15, {how}."]
    return [f"The {SPLITS[lacking[0]]} split is {HELD_OUT:.0%} of the training data, {how}."]


def split_sequences(records: list[Record], labels: Sequence[Any] | None, stratify: bool) -> list[str]:
    """Give each record a split. `labels` has each one's, all of which are to occur in training."""
    for record in records:
        if np.ndim(record.split):
            raise OdysseyError(
                f"{record.place(0)}: Its split changes from step to step. Give each sequence one."
            )
    given = {record.split for record in records}
    lacking = [split for split in (VALID, TEST) if split not in given]
    grouped = any(record.group is not None for record in records)
    units: dict[Any, list[int]] = {}
    for number, record in enumerate(records):
        if record.split in (None, TRAIN):
            record.split = TRAIN
            units.setdefault(record.group if grouped else number, []).append(number)
    notes = _shared_groups(records) if grouped else []
    if not lacking:
        return describe(lacking, "") + notes
    if len(units) <= len(lacking):
        raise OdysseyError(
            f"The data has {len(units)} {'groups' if grouped else 'sequences'} for training, "
            f"too few to hold some out for {' and '.join(SPLITS[split] for split in lacking)}."
        )
    # RandomState, because its stream is frozen for all versions of NumPy.
    members = list(units.values())
    order = [members[n] for n in np.random.RandomState(0).permutation(len(members))]
    if labels is not None and stratify and not grouped:
        order = _interleaved(order, [int(labels[unit[0]]) for unit in order])
    _hold_out(order, records, lacking, labels)
    how = "by group" if grouped else "at random" + " within each class" * stratify
    return describe(lacking, how) + notes


def _interleaved(units: list[list[int]], classes: list[int]) -> list[list[int]]:
    """So that any stretch has the classes in their overall proportions."""
    counts, ranks = np.bincount(classes), np.empty(len(units))
    by_class = np.argsort(classes, kind="stable")
    ranks[by_class] = np.arange(len(units)) - np.repeat(np.cumsum(counts) - counts, counts)
    return [units[n] for n in np.argsort((ranks + 0.5) / counts[classes], kind="stable")]


def _hold_out(
    units: list[list[int]], records: list[Record], lacking: list[int], labels: Sequence[Any] | None
) -> None:
    """Take units from the end, but none that has training's last example of a label."""
    wanted = HELD_OUT * sum(map(len, units))
    own = [np.unique(np.hstack([labels[n] for n in unit])) if labels else np.array([], int) for unit in units]
    own = [found[found >= 0] for found in own]
    holders = np.bincount(np.concatenate(own))
    for position, split in enumerate(reversed(lacking), 1):
        taken = 0
        while len(units) > 1 + len(lacking) - position and (
            not taken or taken + len(units[-1]) / 2 <= wanted
        ):
            unit, found = units.pop(), own.pop()
            if (holders[found] > 1).all():
                holders[found] -= 1
                taken += len(unit)
                for number in unit:
                    records[number].split = split
        if not taken:
            raise OdysseyError(
                f"Nothing can be held out for {SPLITS[split]}, as nearly every sequence or group has a label "
                "that no other has. Is the target a class, and not an id or a measurement?"
            )


def _shared_groups(records: list[Record]) -> list[str]:
    seen = {record.group for record in records if record.split == TRAIN}
    shared = {record.group for record in records if record.split != TRAIN} & seen
    return [f"Groups that the given splits share with training: {len(shared)}."] if shared else []
