"""Sequences from an NPZ file, or from arrays under the same names."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from odyssey.datasets.choice import DataChoice
from odyssey.datasets.codec import Codec
from odyssey.datasets.records import SPLIT_NAMES, Corpus, Record, reading, split_named, transcript
from odyssey.datasets.sequences import KINDS
from odyssey.errors import OdysseyError

MOST_BYTES = 16 * 10**9
_ROLES = {"x": "x", "inputs": "x", "y": "y", "target": "y", "targets": "y", "labels": "y"}
_ROLES |= {"lengths": "lengths", "split": "split", "group": "group", "groups": "group"}


def role_of(key: str) -> tuple[str, int | None] | None:
    """What an array named x, y_train or valid_lengths holds, and for which split."""
    words = re.split(r"[_\- ]", key.lower())
    splits = [SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES]
    roles = [_ROLES[word] for word in words if word in _ROLES]
    understood = len(roles) == 1 and len(splits) == len(words) - 1 <= 1
    return (roles[0], splits[0] if splits else None) if understood else None


def read_npz(path: Path, choice: DataChoice) -> Corpus:
    with reading(path, ValueError, EOFError, zipfile.BadZipFile):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_BYTES:
                raise ValueError(f"It unpacks to more than the limit of {MOST_BYTES // 10**9} GB.")
        with np.load(path, allow_pickle=False) as file:
            try:
                arrays = {key: file[key] if role_of(key) else None for key in file}
            except ValueError as error:
                raise ValueError(
                    f"{error}. A pickle can run code, so it is never opened. For sequences of different "
                    "lengths, pad them or join them end to end, and add an array `lengths`."
                ) from None
    return read_arrays(arrays, str(path), choice)


def read_arrays(arrays: Mapping[str, Any], name: str, choice: DataChoice) -> Corpus:
    task = choice.task_for(name)
    by_split: dict[int | None, dict[str, tuple[str, Any]]] = {}
    for key, array in arrays.items():
        if role := role_of(key):
            by_split.setdefault(role[1], {})[role[0]] = key, array
    needed = ["x"] if KINDS[task].predicts_inputs else ["x", "y"]
    if not by_split or any(role not in own for own in by_split.values() for role in needed):
        raise OdysseyError(
            f"{name}: Expected arrays named {' and '.join(needed)}, or {needed[0]}_train and so on for each "
            f"split. It has: {', '.join(arrays) or 'none'}."
        )
    flat = [own for own in by_split.values() if "lengths" not in own and _is_matrix(own["x"][1])]
    vectors = bool(choice.vectors) and KINDS[task].per == "sequence" and len(flat) == len(by_split)
    for own in flat if vectors else []:
        own["x"] = own["x"][0], _unmasked(own["x"][1])[:, None]
    ordered = sorted(by_split.items(), key=lambda item: item[0] or 0)
    records = [record for split, own in ordered for record in _records(own, split, name, task, choice.tokens)]
    notes = (
        [f"Arrays that are not used: {', '.join(idle)}."]
        if (idle := [k for k in arrays if not role_of(k)])
        else []
    )
    if not records:
        raise OdysseyError(f"{name}: It has no sequences.")
    first = records[0]
    codec = Codec(features=[f"channel {n + 1}" for n in range(first.inputs.shape[1])], vectors=vectors)
    if task == "forecast":
        codec = _forecast(records, codec, name)
    elif "regression" in task:
        task = "framewise-regression" if first.target.ndim == 2 else "regression"
        for record in records:
            if (record.target.ndim, record.target.shape[-1]) != (first.target.ndim, first.target.shape[-1]):
                raise OdysseyError(f"{record.place(0)}: Its target's shape is unlike the first sequence's.")
        codec = codec.changed(targets=[f"target {n + 1}" for n in range(first.target.shape[-1])])
    elif task == "framewise":
        _cut_padding(records, notes)
    elif task == "ctc":
        texts = isinstance(next(iter(ordered[0][1]["y"][1])), str)
        codec = codec.changed(spelled=texts and choice.tokens != "words")
    return Corpus(task, records, codec, notes)


def _records(
    given: dict[str, tuple[str, Any]], split: int | None, name: str, task: str, tokens: str | None
) -> list[Record]:
    # A pandas column would be indexed by its labels, not by position.
    arrays = {role: a if isinstance(a, list | tuple) else _unmasked(a) for role, (_, a) in given.items()}
    if scalars := [
        role for role, array in arrays.items() if isinstance(array, np.ndarray) and not array.ndim
    ]:
        raise OdysseyError(f"{name}: {given[scalars[0]][0]} must be an array or a list.")
    x, y, lengths = arrays["x"], arrays.get("y"), arrays.get("lengths")
    key = given["x"][0]
    if lengths is None and KINDS[task].per == "frame" and _is_one_series(x, y, task):
        arrays = {role: [array] for role, array in arrays.items()}
    elif lengths is not None:
        lengths = np.asarray(lengths)
        if lengths.ndim != 1 or lengths.dtype.kind not in "iuf" or (lengths % 1).any() or (lengths < 0).any():
            raise OdysseyError(f"{name}: {given['lengths'][0]} must hold a whole number for each sequence.")
        ends = np.cumsum(lengths, dtype=int)
        for role in {"x", "y"} & arrays.keys():
            if len(arrays[role]) == lengths.sum() != len(lengths):  # joined end to end
                arrays[role] = np.split(np.asarray(arrays[role]), ends[:-1])
    for role, array in arrays.items():
        if len(array) != len(arrays["x"]):
            raise OdysseyError(
                f"{name}: {key} has {len(arrays['x'])} sequences, but {given[role][0]} has {len(array)}. "
                "The axes are sequence, step and channel."
            )

    def record(number: int) -> Record:
        own, place = {role: array[number] for role, array in arrays.items()}, f"{name}, {key}[{number}]"
        inputs = numbers(own["x"], place)
        if inputs.ndim not in (1, 2):
            raise OdysseyError(f"{place}: A sequence has the shape (steps, channels), not {inputs.shape}.")
        padded, length = len(inputs), int(own.get("lengths", len(inputs)))
        if length > padded:
            raise OdysseyError(f"{place}: Its length is given as {length}, but it has {padded} steps.")
        target = _target(own["y"], task, padded, length, place, tokens) if "y" in own else None
        mark = own.get("split")
        marks = [split_named(each, place) for each in np.ravel(mark)] if mark is not None else [split]
        group = str(own["group"]) if "group" in own else None
        inputs = inputs[:length] if inputs.ndim == 2 else inputs[:length, None]
        own_split = marks[0] if len(set(marks)) == 1 else np.array(marks)
        return Record(inputs, target, lambda frame: f"{place}[{frame}]" if frame else place, own_split, group)

    return [record(number) for number in range(len(arrays["x"]))]


def _is_matrix(x: Any) -> bool:
    try:
        return np.ndim(x) == 2
    except ValueError:  # rows of unequal lengths
        return False


def _is_one_series(x: Any, y: Any, task: str) -> bool:
    """Where every step has a target, two axes are steps and channels, unless y has a row for each row."""
    if not len(x) or np.ndim(x[0]) > 1:
        return False
    if np.ndim(x[0]) == 0:
        return True
    many = not isinstance(x, np.ndarray) or (y is not None and np.shape(y) == x.shape and task != "forecast")
    return not many


def _unmasked(values: Any) -> np.ndarray:
    return values.astype(float).filled(np.nan) if np.ma.is_masked(values) else np.asarray(values)


def _cut_padding(records: list[Record], notes: list[str]) -> None:
    """Negative labels that only ever end a sequence are padding. Elsewhere, -1 is a class like any other."""
    if any(record.target.dtype.kind not in "if" for record in records):
        return
    lengths = [int((record.target >= 0).sum()) for record in records]
    if any(
        (record.target[:length] < 0).any() or np.isnan(record.target).any()
        for record, length in zip(records, lengths, strict=True)
    ):
        return
    classes = {
        label
        for record, length in zip(records, lengths, strict=True)
        for label in np.unique(record.target[:length])
    }
    if len(classes) > 1 and lengths != [len(record.target) for record in records]:
        notes.append("Steps with a negative label, all of them at the ends, are read as padding.")
        for record, length in zip(records, lengths, strict=True):
            record.inputs, record.target = record.inputs[:length], record.target[:length]


def numbers(values: Any, place: str) -> np.ndarray:
    try:
        array = _unmasked(values)
        if array.dtype.kind not in "biufO":
            raise TypeError(f"they are {array.dtype}")
        return array if array.dtype == np.float32 else array.astype(float)
    except (ValueError, TypeError) as error:
        raise OdysseyError(f"{place}: Expected numbers, as many in every step: {error}") from None


def _target(value: Any, task: str, padded: int, length: int, place: str, tokens: str | None) -> np.ndarray:
    if task == "ctc" and isinstance(value, str):
        return transcript(value, tokens)
    if task in ("forecast", "regression", "framewise-regression"):
        target = np.atleast_1d(numbers(value, place)).astype(float)
        if target.ndim == 1 and task == "regression" and (len(target) != padded or padded == 1):
            return target
        return target.reshape(len(target), -1)[: length if len(target) == padded else None]
    target = np.asarray(value)
    if target.dtype.kind in "OS":
        missing = [label is None or label != label for label in target.ravel()]
        target = np.full(target.shape, np.nan) if any(missing) else target.astype(str)
    dimensions = 0 if task == "classification" else 1
    if target.ndim == dimensions + 1 and target.shape[-1] == 1:
        target = target[..., 0]
    elif target.ndim == dimensions + 1 and np.isin(target, (0, 1)).all() and (target.sum(-1) == 1).all():
        target = np.asarray(target.argmax(-1))  # one-hot
    if target.ndim != dimensions:
        wanted = "one label" if task == "classification" else "a row of labels"
        raise OdysseyError(
            f"{place}: Task '{task}' needs {wanted} for a sequence, not the shape {target.shape}."
        )
    if task == "ctc":
        return target[target != ("" if target.dtype.kind == "U" else -1)]
    return target[:length] if dimensions and len(target) == padded else target


def _forecast(records: list[Record], codec: Codec, name: str) -> Codec:
    """y, if it is given, is the series to predict, and x is what else is known at the same steps."""
    if records[0].target is None:
        return codec.changed(targets=codec.features)
    targets = [f"target {n + 1}" for n in range(records[0].target.shape[1])]
    for record in records:
        if record.target is None or len(record.target) != len(record.inputs):
            raise OdysseyError(f"{record.place(0)}: A forecast's y needs a value for each step of x.")
        record.inputs, record.target = np.concatenate([record.target, record.inputs], axis=1), None
    return codec.changed(targets=targets, features=targets + codec.features)
