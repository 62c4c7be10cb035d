"""The training loss with one layer put out of action, and no retraining."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

import jax
import numpy as np
from flax import nnx

from odyssey.cells.layers import Highway
from odyssey.datasets.sequences import Dataset, Example
from odyssey.networks.base import Network
from odyssey.probes.sample import spread
from odyssey.training.feed import Feed
from odyssey.training.forward import run_batch
from odyssey.training.trial import finite

MOST_FRAMES = 100_000
_SHUT = -1e30


def lesions(network: Network, dataset: Dataset) -> Iterator[dict[str, Any]]:
    """First the intact network, and then each lesion."""
    feed = Feed(_training_sample(dataset))
    run = jax.jit(
        partial(run_batch, feed.layout.head.loss, feed.layout, feed.scoring, feed.scoring.buckets[0])
    )

    def loss(network: Network) -> float | None:
        total, state = 0.0, None
        for block in feed.valid.blocks:
            own, state, _ = run(network, feed.frames, block, state)
            total += float(own)
        return finite(total / max(feed.valid.predictions, 1))

    yield _lesion(None, "none") | {"loss": loss(_bypassing(network, 0))}
    for where, damaged in damage(network):
        yield where | {"loss": loss(damaged)}


def damage(network: Network) -> Iterator[tuple[dict[str, Any], Network]]:
    """A highway layer has its transform gate shut. Any other layer hands on its input."""
    if isinstance(network.layers, Highway):
        for n, layer in enumerate(network.bypassable()):
            yield _lesion(layer, "gate shut"), _shutting(network, ("layers",), n)
        return
    paths: list[Any] = [path for path, module in nnx.iter_modules(network) if isinstance(module, Highway)]
    for (_, layer, backward), own in groupby(paths, lambda path: path[:3]):
        direction = ("forward", "backward")[backward] if len(network.layers[0]) > 1 else None
        for turn, path in enumerate(own, 1):
            kind = "gate shut" if turn > 1 else "gate shut, and so the input"
            yield _lesion(layer + 1, kind, direction, turn), _shutting(network, path)
    for layer in () if paths else network.bypassable():
        yield _lesion(layer, "bypassed"), _bypassing(network, layer)


def _lesion(
    layer: int | None, kind: str, direction: str | None = None, turn: int | None = None
) -> dict[str, Any]:
    return {"layer": layer, "direction": direction, "turn": turn, "lesion": kind}


def _bypassing(network: Network, layer: int) -> Network:
    """Layer 0 is none. As an array, it lets all lesions share a program."""
    copy = nnx.clone(network)
    copy.bypassed = jax.device_put(np.int32(layer))
    return copy


def _shutting(network: Network, path: Any, *layer: int) -> Network:
    copy = _bypassing(network, 0)
    highway: Any = dict(nnx.iter_modules(copy))[path]
    highway.b[...] = highway.b[...].at[*layer, Highway.TRANSFORM].set(_SHUT)
    return copy


def _training_sample(dataset: Dataset) -> Dataset:
    if dataset.task == "language":
        part = [Example(*(array[:MOST_FRAMES] for array in dataset.train[0]))]
    else:
        part = spread(dataset.train, max(1, len(dataset.train) * MOST_FRAMES // dataset.training_frames))
    return replace(dataset, train=part[:1], valid=part, test=part[:1])
