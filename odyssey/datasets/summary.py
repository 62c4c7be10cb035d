"""What was read, for a user to check before training on it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from odyssey.datasets.baselines import trivial_baseline
from odyssey.datasets.sequences import KINDS, Dataset, scored
from odyssey.errors import abridged


@dataclass(frozen=True)
class Summary:
    facts: dict[str, str]
    splits: list[dict[str, Any]]
    dataset: Dataset = field(repr=False)


def summarise(name: str, dataset: Dataset) -> Summary:
    codec, kind, trivial = dataset.codec, KINDS[dataset.task], trivial_baseline(dataset)
    inputs = codec.features or (codec.source_tokens and [*codec.source_tokens, *map(str, codec.labels)])
    if codec.levels is not None:
        inputs = [inputs[n] for n in codec.levels] + [f"change in {inputs[n]}" for n in codec.changes]
    outputs = codec.labels or codec.targets or codec.features
    facts = {
        "Data": name,
        "Task": f"{dataset.task}, judged by {kind.metric}",
        "Inputs": f"{dataset.inputs} ({abridged(inputs) or 'one-hot symbols'})"
        + ", scaled" * bool(codec.mean),
        "Outputs": f"{dataset.outputs} ({abridged(outputs)}{', and the blank' * (dataset.task == 'ctc')})",
        "Baseline": trivial.name,
        "Hash": dataset.digest(),
    }
    rows = []
    for (split, examples), score in zip(
        dataset.splits.items(), (None, trivial.valid, trivial.test), strict=True
    ):
        lengths = np.array([len(example.inputs) for example in examples])
        targets = np.concatenate([np.atleast_1d(example.target) for example in examples])
        rows.append(
            {
                "split": split,
                "sequences": len(examples),
                "frames": int(lengths.sum()),
                "predictions": len(examples) if kind.per == "sequence" else int(scored(targets).sum()),
                "shortest": int(lengths.min()),
                "median": int(np.median(lengths)),
                "longest": int(lengths.max()),
                "baseline": score,
            }
        )
    return Summary(facts, rows, dataset)
