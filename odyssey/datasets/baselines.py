"""What a predictor scores that ignores its inputs. A network that does no better has learned nothing."""

import numpy as np

from odyssey.datasets.sequences import KINDS, Baseline, Dataset, Example, scored


def trivial_baseline(data: Dataset) -> Baseline:
    if data.baseline:
        return data.baseline
    if data.task == "ctc":
        return _constant_transcript(data)
    train, *held_out = (_targets(split, data.task) for split in data.splits.values())
    if data.task == "next-frame":
        on = (train.sum(axis=0, dtype=float) + 0.5) / (len(train) + 1)  # smoothed, for a key never played
        shares = [targets.mean(axis=0, dtype=float) for targets in held_out]
        losses = (-(share @ np.log(on) + (1 - share) @ np.log1p(-on)) for share in shares)
        return Baseline("each output's training frequency", *map(float, losses))
    if data.codec.target_scale:
        errors = ((targets - train.mean(axis=0)) * data.codec.target_scale for targets in held_out)
        return Baseline("the training mean", *(float(np.mean(error**2) ** 0.5) for error in errors))
    counts = np.bincount(train, minlength=data.outputs) + 0.5
    if data.task in ("language", "translation"):
        bits = -np.log2(counts / counts.sum())
        unit = "character" if data.task == "language" else "target token"
        return Baseline(f"each {unit}'s training frequency", *(float(bits[t].mean()) for t in held_out))
    return Baseline("the commonest training label", *(float(np.mean(t != counts.argmax())) for t in held_out))


def trivial_loss(data: Dataset) -> float | None:
    """The lowest training loss that a constant prediction has."""
    if data.task == "ctc":
        return None
    targets = _targets(data.train, data.task)
    if data.codec.target_scale:
        return float(0.5 * targets.var(axis=0, dtype=float).sum())
    if data.task == "next-frame":
        on = targets.mean(axis=0, dtype=float)
        shares = np.r_[on, 1 - on]
    else:
        shares = np.bincount(targets) / len(targets)
    return float(-(shares[shares > 0] @ np.log(shares[shares > 0])))


def _targets(split: list[Example], task: str) -> np.ndarray:
    if KINDS[task].per == "sequence":
        return np.stack([example.target for example in split])
    targets = np.concatenate([example.target for example in split])
    return targets[scored(targets)]


def _constant_transcript(data: Dataset) -> Baseline:
    label = np.bincount(np.concatenate([example.target for example in data.train])).argmax()

    def errors(split: list[Example], repeats: np.ndarray) -> np.ndarray:
        lengths, hits = np.array([(len(e.target), (e.target == label).sum()) for e in split]).T[..., None]
        edits = np.maximum(lengths, repeats) - np.minimum(hits, repeats)
        return edits.sum(axis=0) / max(lengths.sum(), 1)

    tried = np.unique(np.linspace(0, max(len(example.target) for example in data.train), 64).astype(int))
    best = tried[[errors(data.train, tried).argmin()]]
    valid, test = (errors(split, best).item() for split in (data.valid, data.test))
    return Baseline(f"the commonest training label, {best.item()} times over", valid, test)
