"""Layers of one shape, run by one loop: the time to compile does not grow with their number."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from odyssey.cells.base import OneHot
from odyssey.cells.blocks import Side
from odyssey.cells.init import Init
from odyssey.engine.jaxpr import CHEAP_PRIMITIVES
from odyssey.networks.base import Dropout, Inputs, Network, size_of

# From a layer, its number from 0, what lies below it and its state; to what lies above it, and its state.
Cross = Callable[[Any, Array, Side, Any], tuple[Side, Any]]


class Stack(Network):
    """Untied, the arrays of `layers` have the layers as their first axis."""

    first = 1  # the number of its lowest layer in the network

    def stack(self, make: Callable[[], Any], count: int, tied: bool) -> None:
        made = [make() for _ in range(1 if tied else max(count, 1))]
        self.layers = made[0] if tied else jax.tree.map(lambda *arrays: np.stack(arrays)[:count], *made)
        self.count, self.tied = count, tied

    def climb(self, cross: Cross, below: Side, state: Any, dropout: Dropout | None) -> tuple[Side, Any]:
        """The top, and each layer's state. Dropout spares a memory."""

        def step(below: Side, own: tuple[Array, Any, Any]) -> tuple[Side, Any]:
            n, layer, state = own
            (h, *m), state = cross(self.layers if self.tied else layer, n, below, state)
            above = _dropped(h, n, dropout) if dropout else h, *m
            return self.unless_bypassed(n + self.first, below, above), state

        return jax.lax.scan(step, below, (jnp.arange(self.count), None if self.tied else self.layers, state))

    def bypassable(self) -> range:
        return range(self.first, self.first + self.count)

    def numbered_layers(self) -> dict[int, Any]:
        return {
            number: self.layers if self.tied else jax.tree.map(lambda array, n=n: array[n], self.layers)
            for n, number in enumerate(self.bypassable())
        }

    def blocks(self) -> int:
        """How many times a layer is applied for each frame or whole input."""
        return 1

    def work(self) -> int:
        uses = self.blocks() * (self.count if self.tied else 1)
        return size_of(self) + (uses - 1) * size_of(self.layers)


class Entry(nnx.Module):
    """An input as a side of a grid: a projection for h, and one for any memory."""

    def __init__(self, inputs: int, width: int, init: Init, memory: bool) -> None:
        self.W = nnx.List(nnx.Param(init(inputs, width)) for _ in range(1 + memory))

    def __call__(self, inputs: Inputs) -> Side:
        if isinstance(inputs, OneHot):
            return tuple(W[...].at[inputs.places].get(mode="promise_in_bounds") for W in self.W)
        rows = inputs.reshape(-1, inputs.shape[-1])
        return tuple((rows @ W[...]).reshape(*inputs.shape[:-1], -1) for W in self.W)


def everywhere(function: Callable[..., Any], *arguments: Any) -> Any:
    """Apply a function of vectors to arrays (..., units), as rows of one product.

    Only costly values are kept for the gradient. A scan would otherwise also stack copies of the weights.
    """
    places = jax.tree.leaves(arguments)[0].shape[:-1]
    rows = jax.tree.map(lambda a: a.reshape(-1, a.shape[-1]), arguments)
    results = jax.checkpoint(jax.vmap(function), prevent_cse=False, policy=_is_costly)(*rows)
    return jax.tree.map(lambda a: a.reshape(*places, -1), results)


def _is_costly(primitive: Any, *_: Any, **__: Any) -> bool:
    return primitive.name not in CHEAP_PRIMITIVES


def flattened(inputs: Array) -> Array:
    """Each lane's frames (time, lanes, features) as one step."""
    return inputs.swapaxes(0, 1).reshape(1, inputs.shape[1], -1)


def _dropped(h: Array, n: Array, dropout: Dropout) -> Array:
    """A plane is one step. Its units go first, so that spare ones change no other's draws."""
    if h.ndim == 3:
        return dropout(h, n)
    by_lane = h.transpose(2, 3, 0, 1)
    return dropout(by_lane.reshape(1, len(by_lane), -1), n).reshape(by_lane.shape).transpose(2, 3, 0, 1)
