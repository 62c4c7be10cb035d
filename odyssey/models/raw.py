"""Whatever a user gives a model, as sequences of raw features."""

import math
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from odyssey.datasets.assembly import check_finite
from odyssey.datasets.codec import Codec
from odyssey.datasets.readers.arrays import numbers
from odyssey.datasets.readers.audio import features_of, mfcc
from odyssey.datasets.readers.iam import read_strokes
from odyssey.datasets.readers.ink import ink_features
from odyssey.datasets.readers.rolls import LOWEST_PIANO_KEY
from odyssey.datasets.readers.sheet import open_sheet, sheet_of
from odyssey.datasets.readers.tables import read_inputs
from odyssey.datasets.readers.text import encode_text
from odyssey.datasets.readers.uea import read_ts
from odyssey.datasets.records import Record
from odyssey.datasets.translation import encode_source
from odyssey.errors import OdysseyError

_FIRST_KEYS = {88: LOWEST_PIANO_KEY, 128: 0}


def sequences(raw: Any, codec: Codec, task: str) -> tuple[list[np.ndarray], bool]:
    """The sequences, and whether `raw` is a collection of them."""
    if codec.vectors and hasattr(raw, "columns") and not codec.columns:
        raw = np.asarray(raw)
    if isinstance(raw, list | tuple | np.ndarray) and _is_collection(raw, codec):
        return [own for item in raw for own in sequences(item, codec, task)[0]], True
    if isinstance(raw, str) and task == "language":
        found, many = [encode_text(raw, codec, "The text")], False
    elif isinstance(raw, str) and task == "translation":
        found, many = [encode_source(raw, codec)], False
    elif isinstance(raw, str | PathLike):
        records, many = _from_file(Path(raw).expanduser(), codec)
        found = [_checked(record, codec) for record in records]
    elif codec.columns and (isinstance(raw, Mapping) or hasattr(raw, "columns")):
        records, many = read_inputs(sheet_of(raw, "The table"), codec)
        found = [_checked(record, codec) for record in records]
    else:
        found, many = [_from_array(raw, codec)], False
    if not all(map(len, found)):
        raise OdysseyError("A sequence has no frames.")
    return found, many


def _is_collection(items: Any, codec: Codec) -> bool:
    if np.isscalar(items) or getattr(items, "ndim", 1) == 0 or not len(items):
        return False
    first, axes = items[0], 1
    while isinstance(first, list | tuple) and first:
        first, axes = first[0], axes + 1
    if isinstance(first, str | PathLike | Mapping) or hasattr(first, "columns"):
        return True
    axes += np.ndim(first)
    if codec.vectors:
        return axes > 1
    if axes == 2 and codec.image:
        return len(items[0]) == math.prod(codec.image) > codec.image[1]
    if axes == 2:  # rows of symbols, of sound or of a single channel
        flat = codec.symbols or codec.front_end == "audio" or len(codec.features) == 1
        return bool(flat) and len(items[0]) != len(codec.features)
    return axes > 2 + (codec.front_end == "ink" and axes == 3 and len(items[0][0]) == 3)


def _from_file(path: Path, codec: Codec) -> tuple[list[Record], bool]:
    if not path.exists():
        raise OdysseyError(f"There is no file '{path}'.")
    if codec.front_end:
        is_audio = codec.front_end == "audio"
        features = features_of(path, codec.sample_rate) if is_audio else ink_features(read_strokes(path))
        return [Record(features, None, lambda _: str(path))], False
    if path.suffix.lower() == ".ts":
        return read_ts(path, "next-frame").records, True
    if not codec.columns:
        kind = "strings" if codec.source_tokens else "arrays"
        raise OdysseyError(f"This model was not trained on a table, so it takes {kind}, not {path}.")
    return read_inputs(open_sheet(path, codec.columns), codec)


def _from_array(raw: Any, codec: Codec) -> np.ndarray:
    if codec.front_end == "ink" and len(raw) and np.ndim(raw[0]) == 2:
        raw = ink_features([numbers(stroke, "A stroke") for stroke in raw])
    array = numbers(raw, "The input")
    if codec.symbols:
        if array.ndim != 1 or not np.isin(array, np.arange(codec.symbols)).all():
            raise OdysseyError(f"This model takes a row of symbols, from 0 to {codec.symbols - 1}.")
        return array.astype(np.int32)
    if codec.vectors:
        array = array.reshape(1, -1)
    elif codec.image and array.shape in (codec.image, (math.prod(codec.image),)):
        array = array.reshape(-1, len(codec.features))
    elif array.ndim == 1 and codec.sample_rate:
        array = mfcc(array / 2**15 if np.asarray(raw).dtype == np.int16 else array, codec.sample_rate)
    elif array.ndim == 1:
        array = array[:, None]
    elif array.ndim == 2 and codec.lowest_key is not None and array.shape[1] in _FIRST_KEYS:
        array = array[:, codec.lowest_key - _FIRST_KEYS[array.shape[1]] :][:, : len(codec.features)]
    return _checked(Record(array, None, lambda frame: f"The input, frame {frame}"), codec)


def _checked(record: Record, codec: Codec) -> np.ndarray:
    if record.inputs.shape[1:] != (len(codec.features),):
        raise OdysseyError(
            f"This model takes sequences of shape (frames, {len(codec.features)}), not {record.inputs.shape}."
        )
    check_finite(record.inputs, record, codec.features)
    return record.inputs
