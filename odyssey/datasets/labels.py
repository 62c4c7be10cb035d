"""Labels as numbers, and the faults that only labels have."""

import numpy as np

from odyssey.datasets.codec import Label
from odyssey.datasets.records import TRAIN, Record, as_labels
from odyssey.datasets.sequences import SPLITS
from odyssey.errors import OdysseyError

MOST_LABELS = 20_000
UNLABELLED = ""


def number_labels(records: list[Record], declared: list[Label]) -> list[Label]:
    """Replace each record's labels by their positions in the list that is returned."""
    sizes = [record.target.size for record in records]
    pooled = [record.target.ravel() for record in records if record.target.size]
    if len({array.dtype.kind for array in pooled}) > 1:
        pooled = [array.astype(str) for array in pooled]
    distinct, inverse = np.unique(np.concatenate(pooled or [[]]), return_inverse=True)
    named = distinct != UNLABELLED if distinct.dtype.kind == "U" else np.ones(len(distinct), bool)
    found = distinct[named].tolist() if declared else as_labels(distinct[named])
    labels = declared or sorted(set(found), key=lambda x: (x.casefold(), x) if isinstance(x, str) else x)
    if not 2 <= len(labels) <= MOST_LABELS:
        raise OdysseyError(
            f"The target has {len(labels):,} distinct labels, and must have from 2 to {MOST_LABELS:,}."
            + ' For a measurement, use task = "regression".' * (len(labels) > 2)
        )
    positions = {label: position for position, label in enumerate(labels)}
    codes = np.full(len(distinct), -1, np.int32)
    codes[named] = [positions.get(label, len(labels)) for label in found]
    for record, own in zip(records, np.split(codes[inverse], np.cumsum(sizes)[:-1]), strict=True):
        if (foreign := own == len(labels)).any():
            label = record.target.ravel()[foreign.argmax()]
            raise OdysseyError(f"{record.place(int(foreign.argmax()))}: '{label}' is not one of its labels.")
        record.target = own.reshape(record.target.shape)
    return labels


def check_seen(records: list[Record], labels: list[Label]) -> None:
    """A label that training never shows cannot be learned, and is more often a slip than a class."""
    seen = np.zeros(len(labels) + 1, bool)
    seen[-1] = True  # unlabelled frames
    for record in records:
        seen[record.target[np.broadcast_to(np.equal(record.split, TRAIN), record.target.shape)]] = True
    for record in records if not seen.all() else []:
        if not (known := seen[record.target.ravel()]).all():
            frame = int(known.argmin())
            split = np.broadcast_to(np.asarray(record.split), known.shape)[frame]
            raise OdysseyError(
                f"{record.place(frame)}: The label '{labels[record.target.ravel()[frame]]}' is in the "
                f"{SPLITS[split]} split, but never in training."
            )


def frames_needed(transcript: np.ndarray) -> int:
    """CTC takes a frame for each label, and a blank between two that are equal."""
    return len(transcript) + int((transcript[1:] == transcript[:-1]).sum())


def check_alignments(records: list[Record]) -> None:
    for record in records:
        if (needed := frames_needed(record.target)) > len(record.inputs):
            raise OdysseyError(
                f"{record.place(0)}: CTC needs {needed} frames for these {len(record.target)} labels, with a "
                f"blank between repeats, but the sequence has {len(record.inputs)}."
            )
