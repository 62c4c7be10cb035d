"""Test a user's cell before a study rests on it: its shapes, its gradients, and whether it can be padded."""

import re
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from odyssey.cells.base import Cell, first_state
from odyssey.cells.init import Init, blank
from odyssey.engine.unroll import SequenceLayout
from odyssey.errors import OdysseyError
from odyssey.networks.base import Builder, Shape
from odyssey.networks.padding import Padding, padded_width
from odyssey.networks.recurrent import Recurrent
from odyssey.networks.weights import parts

_STEPS = 6
_TOLERANCE = 2e-4


def check_shapes(cell: Builder, shape: Shape) -> None:
    """Quick, as nothing is compiled."""

    def step(cell: Cell) -> Any:
        return (first := first_state(cell)), cell(first, jnp.zeros(shape.inputs, "float32"))

    made = cell(shape.inputs, shape.width, blank())
    if jax.tree.leaves(nnx.state(made, nnx.RngState)):
        raise OdysseyError(
            "It keeps random keys, but a step must be a pure function. Use the `dropout` setting."
        )
    if not jax.tree.leaves(nnx.state(made, nnx.Param)) and jax.tree.leaves(made):
        raise OdysseyError("None of its arrays would be trained. Wrap each weight in nnx.Param.")
    first, results = jax.eval_shape(step, made)
    if not isinstance(results, tuple) or len(results) != 2:
        raise OdysseyError("A step must return the next state and the output: `return state, y`.")
    following, y = results
    if getattr(y, "shape", None) != (shape.width,):
        raise OdysseyError(
            f"At width {shape.width}, its output must be of shape ({shape.width},), not {_shapes(y)}."
        )
    if _shapes(first) != _shapes(following):
        raise OdysseyError(f"Its state starts as {_shapes(first)}, but a step makes it {_shapes(following)}.")
    if any(array.dtype != np.float32 for array in jax.tree.leaves((first, results))):
        raise OdysseyError("Its state and its output must be arrays of float32. Keep any counter as a float.")


def check_is_restorable(cell: Builder, shape: Shape) -> None:
    """A saved model, or a shared program, keeps a cell's arrays and nothing else that was drawn for it."""
    traces = []
    for seed in (0, 1):
        made = cell(shape.inputs, shape.width, Init(np.random.default_rng(seed)))
        for name, value in vars(made).items():
            if isinstance(value, list | dict | set):
                raise OdysseyError(f"self.{name} is a {type(value).__name__}. Use a tuple or an array.")
        traced = jax.make_jaxpr(lambda made: made(first_state(made), jnp.zeros(shape.inputs, "float32")))(
            made
        )
        traces.append(
            (re.sub("0x[0-9a-f]+", "", str(traced)), [np.asarray(c).tobytes() for c in traced.consts])
        )
    if traces[0] != traces[1]:
        raise OdysseyError(
            "It keeps a random draw as a Python value, which a saved model would lose. Use an array."
        )


def check_gradients(cell: Builder, shape: Shape) -> None:
    """The engine's, against plain autodiff of a scan."""
    graph, weights, inputs = _example(cell, shape._replace(depth=1, bidirectional=False))
    expected = _probe(_plain, graph, weights, inputs)
    if _is_finite(expected) and not _agree(_probe(_by_engine, graph, weights, inputs), expected):
        raise OdysseyError(
            "The engine's gradients for it differ from plain autodiff's, so it is not trained."
        )


def can_be_padded(cell: Builder, shape: Shape) -> bool:
    """Whether spare units leave its outputs and gradients as they are. Under layer norm they do not."""
    shape = shape._replace(depth=min(shape.depth, 2))
    graph, weights, inputs = _example(cell, shape)
    wider = padded_width(shape.width + 8)
    try:
        wider_graph, *like = parts(Recurrent(cell, shape._replace(width=wider), blank()))
        pads = [Padding(own, twin, shape.width, wider) for own, twin in zip(weights, like, strict=True)]
        widened = [pad.widen(own) for pad, own in zip(pads, weights, strict=True)]
        logits, gradients = _probe(_plain, wider_graph, widened, inputs)
    except Exception:  # whatever the cell objects to, it can still run at its true width
        return False
    return _agree((logits, pads[0].narrow(gradients)), _probe(_plain, graph, weights, inputs))


def _example(cell: Builder, shape: Shape) -> tuple[Any, list[Any], np.ndarray]:
    """Every weight is moved, or a part that starts at zero would not show."""
    init = Init(np.random.default_rng(0), std=0.5 / np.sqrt(shape.width + shape.inputs))
    graph, trained, fixed = parts(Recurrent(cell, shape, init))
    moved = jax.tree.map(lambda a: np.asarray(a) + init.bias(*a.shape) * (1 + 4 * (a.ndim < 2)), trained)
    return graph, [moved, fixed], init.rng.normal(size=(_STEPS, shape.inputs)).astype(np.float32)


def _probe(run: Any, graph: Any, weights: list[Any], inputs: np.ndarray) -> tuple[Array, Any]:
    def objective(trained: Any, fixed: Any, inputs: Array) -> tuple[Array, Array]:
        logits = run(nnx.merge(graph, trained, fixed), inputs)
        return jnp.sin(logits + 1).sum(), logits

    with jax.default_device(jax.devices("cpu")[0]):
        return jax.jit(jax.grad(objective, has_aux=True))(*weights, inputs)[::-1]


def _plain(network: Recurrent, inputs: Array) -> Array:
    for layer in network.layers:
        outputs = [
            jax.lax.scan(partial(type(cell).__call__, cell), first_state(cell), inputs, reverse=bool(n))[1]
            for n, cell in enumerate(layer)
        ]
        inputs = jnp.concatenate(outputs, axis=-1)
    return network.read(outputs)


def _by_engine(network: Recurrent, inputs: Array) -> Array:
    """Twice over in one lane, with padding after it, as a batch would have it."""
    lane = jnp.concatenate([inputs[::-1], inputs, jnp.zeros_like(inputs)])[:, None]
    layout = SequenceLayout(jnp.array(2 * _STEPS), jnp.arange(len(lane))[:, None] == _STEPS)
    return network.read(network(lane, layout)[0])[_STEPS : 2 * _STEPS, 0]


def _is_finite(arrays: Any) -> bool:
    return all(np.isfinite(array).all() for array in jax.tree.leaves(arrays))


def _agree(found: Any, expected: Any) -> bool:
    pairs = [
        (np.asarray(a), np.asarray(b)) for a, b in zip(*map(jax.tree.leaves, (found, expected)), strict=True)
    ]
    # A gradient that is zero in theory is rounding noise, which only the others can give a scale to.
    floor = 0.01 * max(np.abs(b).max(initial=0) for _, b in pairs)
    return all(np.abs(a - b).max(initial=0) <= _TOLERANCE * np.abs(b).max(initial=floor) for a, b in pairs)


def _shapes(tree: Any) -> str:
    return str(jax.tree.map(lambda array: list(array.shape), tree))
