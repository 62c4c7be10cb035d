"""A network's cells, one after another, each run by a plain scan that keeps all that it sees."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from odyssey.cells.base import GATE, Cell, first_state
from odyssey.engine.jaxpr import TracedFunction
from odyssey.networks.base import Network
from odyssey.probes.sample import Sample


class Visit(NamedTuple):
    """A cell's run. Arrays are (step, sequence, ...), with the steps in the cell's own direction."""

    where: dict[str, Any]  # its layer and direction
    cell: Cell
    lengths: np.ndarray
    classes: np.ndarray
    inputs: Any
    states: Any  # before each step
    outputs: Any
    gates: dict[tuple[str, int], Array]  # by name, and by turn among the gates of that name


def walk(network: Network, sample: Sample) -> Iterator[Visit]:
    below, layers = network.as_cells(jnp.asarray(sample.inputs))
    steps = len(jax.tree.leaves(below)[0])  # one, for a network that reads wholes
    lengths, (step, sequence) = np.minimum(sample.lengths, steps), np.ogrid[:steps, : len(sample.lengths)]
    orders = {"forward": step, "backward": np.where(step < lengths, lengths - 1 - step, step)}

    def facing(direction: str, arrays: Any) -> Any:
        return jax.tree.map(lambda array: np.asarray(array)[orders[direction], sequence], arrays)

    for layer, cells in layers.items():
        above = []
        for direction, cell in zip(orders, cells, strict=False):
            inputs, classes = facing(direction, (below, sample.classes))
            states, outputs, gates = _run(cell, inputs)
            where = {"layer": layer, "direction": direction if len(cells) > 1 else None}
            yield Visit(where, cell, lengths, classes, inputs, states, outputs, gates)
            above.append(facing(direction, outputs))
        below = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=-1), *above)


@jax.jit
@partial(jax.vmap, in_axes=(None, 1), out_axes=1)
def _run(cell: Cell, xs: Any) -> tuple[Any, Any, Any]:
    def step(state: Any, x: Any) -> tuple[Any, Any]:
        with jax.disable_jit():  # or a gate within a jitted helper would not show
            traced = TracedFunction(cell, state, x)
        marked = [
            op
            for op in traced.operations
            if op.primitive.name == "name" and op.params["name"].startswith(GATE)
        ]
        (following, y), gates = traced.evaluate_outputs(
            (traced.outputs, [mark.outvars[0] for mark in marked]),
            traced.bind_argument(0, state) | traced.bind_argument(1, x),
        )
        return following, (state, y, _by_turn(marked, gates))

    return jax.lax.scan(step, first_state(cell), xs)[1]


def _by_turn(marks: list[Any], values: list[Array]) -> dict[tuple[str, int], Array]:
    """One call may compute several gates, a row each."""
    found, turns = {}, Counter[str]()
    for mark, value in zip(marks, values, strict=True):
        name, rows = mark.params["name"].removeprefix(GATE), jnp.atleast_1d(value)
        for row in rows.reshape(-1, rows.shape[-1]):
            turns[name] += 1
            found[name, turns[name]] = row
    return found
