"""Gate maps: what each unit's gates do on average, for one input, and for each class."""

from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from odyssey.cells.layers import Highway
from odyssey.errors import OdysseyError
from odyssey.networks.base import Network
from odyssey.probes.sample import Sample
from odyssey.probes.walk import Visit, walk

MOST_CLASSES = 20
_MOST_STEPS_SHOWN = 200


def gate_maps(network: Network, sample: Sample, labels: Sequence[Any]) -> Iterator[dict[str, Any]]:
    """A row of `values` over the units, for each layer, gate and map."""
    counts = np.bincount(sample.classes[sample.classes >= 0])
    commonest = sorted(np.argsort(-counts, kind="stable")[: min(MOST_CLASSES, np.count_nonzero(counts))])
    for visit in walk(network, sample):
        if not visit.gates:
            raise OdysseyError("It has no gates. In a cell of your own, odyssey.sigmoid marks one.")
        yield from _maps(visit, {number: str(labels[number]) for number in commonest})


def _maps(visit: Visit, classes: dict[int, str]) -> Iterator[dict[str, Any]]:
    live = np.arange(len(visit.classes))[:, None] < visit.lengths
    own_steps = range(visit.lengths[0])[:: -1 if visit.where["direction"] == "backward" else 1]
    shown = dict(enumerate(own_steps[:_MOST_STEPS_SHOWN]))  # in the input's order
    highways = [module for _, module in nnx.iter_modules(visit.cell) if isinstance(module, Highway)]

    def row(
        gate: str, turn: int | None, kind: str, values: Any, step: Any = None, of: Any = None
    ) -> dict[str, Any]:
        what = {"gate": gate, "turn": turn, "map": kind, "step": step, "class": of}
        return visit.where | what | {"values": np.asarray(values, np.float32).ravel()}

    for (gate, turn), values in visit.gates.items():
        own = gate, turn if (gate, 2) in visit.gates else None
        activity = np.asarray(values).reshape(*live.shape, -1)
        if gate == "transform" and turn <= len(highways):
            yield row(*own, "bias", highways[turn - 1].b[Highway.TRANSFORM])
        mean = activity[live].mean(axis=0, dtype=float)
        yield row(*own, "mean", mean)
        yield from (row(*own, "sample", activity[n, 0], step) for step, n in shown.items())
        labelled = activity[visit.classes >= 0].mean(axis=0, dtype=float) if classes else None
        for number, label in classes.items():
            yield row(
                *own,
                "class",
                activity[visit.classes == number].mean(axis=0, dtype=float) - labelled,
                of=label,
            )
    outputs = np.asarray(jax.tree.leaves(visit.outputs)[0])
    yield from (row("", None, "output", outputs[n, 0], step) for step, n in shown.items())
