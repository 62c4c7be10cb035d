"""From a reader's records to a data set: checked, split, and scaled on the training part alone."""

from typing import Any

import numpy as np

from odyssey.datasets.choice import DataChoice
from odyssey.datasets.chronology import split_in_time
from odyssey.datasets.codec import Codec, moments, windows
from odyssey.datasets.forecasting import forecast_baseline, forecast_codec, next_changes
from odyssey.datasets.labels import check_alignments, check_seen, number_labels
from odyssey.datasets.records import TRAIN, Corpus, Record
from odyssey.datasets.sequences import KINDS, SPLITS, Dataset, Example, scored
from odyssey.datasets.splitting import split_sequences
from odyssey.errors import OdysseyError

MOST_VALUES = 2 * 10**9
LABELLED = "classification", "framewise", "ctc"
_LONGEST_DEFAULT_WINDOW = 64


def assemble(corpus: Corpus, choice: DataChoice) -> Dataset:
    task, records, codec, notes = corpus.task, corpus.records, corpus.codec, corpus.notes
    _check(records, task, codec)
    declared = bool(codec.labels)
    if task in LABELLED:
        codec = codec.changed(labels=number_labels(records, codec.labels))
    if task == "ctc":
        check_alignments(records)

    lone = sum(np.ndim(r.split) > 0 or r.split in (None, TRAIN) for r in records) == 1
    is_series = KINDS[task].per == "frame" and (task == "forecast" or lone or choice.window is not None)
    if is_series and not any(r.group is not None for r in records) and (lone or task == "forecast"):
        notes += split_in_time(records)
    else:
        labels = [record.target for record in records] if task in LABELLED else None
        notes += split_sequences(records, labels, stratify=task == "classification")
    if not any(len(_training(record, record.inputs)) for record in records):
        raise OdysseyError("No sequence is in the train split.")
    notes += _copies(records)
    if task in LABELLED and not declared:
        check_seen(records, codec.labels)

    if is_series:
        longest = max(len(_training(record, record.inputs)) for record in records)
        codec = codec.changed(
            window=choice.window or int(np.clip(longest // 16, 12, _LONGEST_DEFAULT_WINDOW))
        )
        notes.append(f"Cut into windows of {codec.window} steps, each run after the window before it.")
    elif choice.window:
        raise OdysseyError(f"data.window does not apply to {task}, which has one target for a sequence.")
    codec = _fitted(codec, task, records, choice.scale is not False, notes)

    splits: list[list[Example]] = [[], [], []]
    for record in records:
        for split, example in _examples(record, task, codec):
            splits[split].append(example)
    for name, examples in zip(SPLITS, splits, strict=True):
        if not examples:
            frames = sum(len(record.inputs) for record in records)
            raise OdysseyError(f"The {name} split would be empty: the data has just {frames} frames in all.")
    outputs = len(codec.labels) + (task == "ctc") if task in LABELLED else splits[0][0].target.shape[-1]
    baseline = forecast_baseline(records, codec) if task == "forecast" else None
    return Dataset(task, outputs, splits[0], splits[1], splits[2], codec, tuple(notes), baseline)


def _check(records: list[Record], task: str, codec: Codec) -> None:
    if not records:
        raise OdysseyError("The data has no sequences.")
    if (values := sum(record.inputs.size for record in records)) > MOST_VALUES:
        raise OdysseyError(f"The data has {values:,} input values, and the limit is {MOST_VALUES:,}.")
    for record in records:
        frames, channels = record.inputs.shape
        if frames < 1 + (task == "next-frame"):
            raise OdysseyError(f"{record.place(0)}: The sequence has {frames} frames, too few to use.")
        if channels != len(codec.features):
            raise OdysseyError(
                f"{record.place(0)}: It has {channels} channels, but the first sequence has "
                f"{len(codec.features)}."
            )
        check_finite(record.inputs, record, codec.features)
        if record.target is not None and KINDS[task].per == "frame" and len(record.target) != frames:
            raise OdysseyError(
                f"{record.place(0)}: It has {frames} frames, but {len(record.target)} targets."
            )
        if record.target is not None and record.target.dtype.kind == "f":
            targets = record.target.reshape(len(record.target) if record.target.ndim == 2 else 1, -1)
            check_finite(targets, record, codec.targets or ["the target"] * targets.shape[1])
        if task == "next-frame" and (odd := (record.inputs != 0) & (record.inputs != 1)).any():
            frame, channel = np.argwhere(odd)[0]
            raise OdysseyError(
                f"{record.place(frame)}: {codec.features[channel]} is {record.inputs[frame, channel]:g}, but "
                'next-frame predicts 0 or 1. For other numbers, use task = "forecast".'
            )


def check_finite(values: np.ndarray, record: Record, names: list[str]) -> None:
    if not (finite := np.isfinite(values)).all():
        frame, column = np.argwhere(~finite)[0]
        fault = "missing" if np.isnan(values[frame, column]) else "infinite"
        raise OdysseyError(f"{record.place(frame)}: The value of {names[column]} is {fault}.")


def _copies(records: list[Record]) -> list[str]:
    keyed = [(hash(record.inputs.tobytes()), np.max(record.split) == TRAIN) for record in records]
    seen = {key for key, trains in keyed if trains}
    copies = sum(key in seen for key, trains in keyed if not trains)
    return [
        f"Held-out sequences that are copies of training ones, and flatter the scores: {copies:,}."
    ] * bool(copies)


def _training(record: Record, rows: np.ndarray) -> np.ndarray:
    """Those of a record's rows that are in the train split, which always come first."""
    if isinstance(record.split, np.ndarray):
        return rows[: (record.split == TRAIN).sum()]
    return rows if record.split == TRAIN else rows[:0]


def _fitted(codec: Codec, task: str, records: list[Record], scale: bool, notes: list[str]) -> Codec:
    raw = [rows for record in records if len(rows := _training(record, record.inputs))]
    if task == "forecast":
        codec = forecast_codec(codec, raw, notes)
    elif "regression" in task:
        mean, deviation = moments([_training(record, np.atleast_2d(record.target)) for record in records])
        codec = codec.changed(target_mean=mean, target_scale=deviation)
    if task == "next-frame":
        return codec
    mean, deviation = moments([codec.unscaled(rows) for rows in raw])
    one_hot = {f"{column}={level}" for column, levels in codec.categories.items() for level in levels}
    names = [codec.features[n] for n in codec.levels + codec.changes] if codec.levels is not None else None
    for position, name in enumerate(names or codec.features):
        if name in one_hot or not scale:
            mean[position], deviation[position] = 0.0, 1.0
    return codec.changed(mean=mean, scale=deviation)


def _examples(record: Record, task: str, codec: Codec) -> list[tuple[int, Example]]:
    inputs, target, split = codec.encode(record.inputs), record.target, record.split
    if KINDS[task].predicts_inputs:
        inputs = inputs.astype(np.uint8) if task == "next-frame" else inputs
        target = inputs[1:] if task == "next-frame" else next_changes(record.inputs, codec)
        inputs, split = inputs[:-1], split[1:] if isinstance(split, np.ndarray) else split
    elif codec.target_scale:
        target = ((target - codec.target_mean) / codec.target_scale).astype(np.float32)
    if codec.window is None:
        return [(int(split), Example(inputs, target))]
    return _cut(inputs, target, np.broadcast_to(np.asarray(split), len(inputs)), codec.window)


def _cut(inputs: np.ndarray, targets: np.ndarray, splits: np.ndarray, size: int) -> list[tuple[int, Example]]:
    """A window that spans two splits is in both, and each scores its own frames."""
    unscored: Any = -1 if targets.ndim == 1 else np.nan
    examples = []
    for start, first, end in windows(len(inputs), size):
        for split in range(splits[first], splits[end - 1] + 1):
            own = first + np.flatnonzero(splits[first:end] == split)
            if len(own):
                target = targets[start : own[-1] + 1].astype(np.int32 if targets.ndim == 1 else np.float32)
                target[: own[0] - start] = unscored
                if scored(target).any():
                    examples.append((split, Example(inputs[start : own[-1] + 1], target)))
    return examples
