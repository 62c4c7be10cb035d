"""A forecast predicts each target's next change, so that it can follow a series beyond its training range."""

import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.records import TEST, TRAIN, VALID, Record
from odyssey.datasets.sequences import Baseline
from odyssey.errors import OdysseyError

# A column drifts if a straight line in time explains this share of its variance.
_DRIFTS = 0.5


def forecast_codec(codec: Codec, training: list[np.ndarray], notes: list[str]) -> Codec:
    """A drifting column's later levels would be unlike any in training, so only its changes are given."""
    targets = range(len(codec.targets))
    changes = np.concatenate([np.diff(rows[:, targets], axis=0) for rows in training])
    if len(changes) < 2:
        raise OdysseyError("The series is too short: its training part has under three steps.")
    explained = total = np.zeros(len(codec.features))
    for rows in training:
        time, centred = np.arange(len(rows)) - (len(rows) - 1) / 2, rows - rows.mean(axis=0)
        explained = explained + (time @ centred) ** 2 / max(time @ time, 0.5)
        total = total + (centred**2).sum(axis=0)
    drifting = explained > _DRIFTS * total
    if drifting.any():
        names = ", ".join(np.array(codec.features)[drifting])
        notes.append(f"These drift, so the network sees their changes and not their levels: {names}.")
    size = np.sqrt((changes**2).mean(axis=0))
    return codec.changed(
        levels=np.flatnonzero(~drifting).tolist(),
        changes=sorted({*targets, *np.flatnonzero(drifting).tolist()}),
        target_mean=[0.0] * len(targets),
        target_scale=np.where(size > 0, size, 1).tolist(),
    )


def next_changes(raw: np.ndarray, codec: Codec) -> np.ndarray:
    return (np.diff(raw[:, : len(codec.targets)], axis=0) / codec.target_scale).astype(np.float32)


def forecast_baseline(records: list[Record], codec: Codec) -> Baseline:
    """The last value, or the training mean if that does better on validation."""
    targets = len(codec.targets)
    last, following = (np.concatenate([r.inputs[rows, :targets] for r in records]) for rows in np.s_[:-1, 1:])
    splits = np.concatenate([np.broadcast_to(np.asarray(r.split), len(r.inputs))[1:] for r in records])
    guesses = {"repeating the last value": last, "the training mean": following[splits == TRAIN].mean(axis=0)}
    baselines = []
    for name, guess in guesses.items():
        errors = (following - guess) ** 2
        baselines.append(Baseline(name, *(float(errors[splits == s].mean() ** 0.5) for s in (VALID, TEST))))
    return min(baselines, key=lambda baseline: baseline.valid)
