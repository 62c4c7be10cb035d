"""The blocks of a grid. Each has a side for every dimension, and the last dimension is depth."""

from collections.abc import Sequence
from typing import Literal

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax import Array

from odyssey.cells.base import ACTIVATIONS, Activation, project, sigmoid
from odyssey.cells.init import Init

Side = tuple[Array, ...]  # (h, m), or (h,) along a dimension with no memory
_DIMENSIONS = {1: ["depth"], 2: ["time", "depth"], 3: ["across", "down", "depth"]}


class Block(nnx.Module):
    """Built as `Block(dimensions, width, init, **settings)`."""

    depth_memory: bool

    def __call__(self, sides: Sequence[Side], known: Sequence[Side] = ()) -> list[Side]:
        """The outgoing sides. `known` are the first few of them, which need not be computed again."""
        raise NotImplementedError


class _Affine(nnx.Module):
    """W [h_1; ...; h_N] + b, with a matrix for each h: only one of them then has to be in a loop."""

    def __init__(self, dimensions: int, init: Init, bias: np.ndarray) -> None:
        whole = init(dimensions * bias.shape[-1], *bias.shape)
        self.W, self.b = nnx.List(map(nnx.Param, np.split(whole, dimensions))), nnx.Param(bias)

    def __call__(self, sides: Sequence[Side]) -> tuple[Array, ...]:
        products = [project(side[0], W) for side, W in zip(sides, self.W, strict=True)]
        return jnp.unstack(sum(reversed(products), self.b[...]))


class Grid(Block):
    """Kalchbrenner, Danihelka and Graves (2015), "Grid Long Short-Term Memory"."""

    def __init__(
        self,
        dimensions: int,
        width: int,
        init: Init,
        priority: Literal["depth", "time", "none"] = "depth",
        depth_memory: bool = True,
        activation: Activation = "tanh",
        forget_bias: float = 0.0,
    ) -> None:
        biases = [
            init.keeping(init.bias(4, width), 1, forget_bias) if has_memory else init.bias(1, width)
            for has_memory in [True] * (dimensions - 1) + [depth_memory]
        ]
        self.dimensions = nnx.List(_Affine(dimensions, init, bias) for bias in biases)
        self.priority = {"depth": dimensions - 1, "time": 0, "none": None}[priority]
        self.depth_memory, self.activation = depth_memory, activation

    def __call__(self, sides: Sequence[Side], known: Sequence[Side] = ()) -> list[Side]:
        new = dict(enumerate(known))
        for k in sorted(set(range(len(sides))) - set(new), key=lambda k: k == self.priority):
            seen = [new.get(j, side) for j, side in enumerate(sides)] if k == self.priority else sides
            new[k] = self._transform(k, seen)
        return [new[k] for k in range(len(sides))]

    def _transform(self, k: int, sides: Sequence[Side]) -> Side:
        *gates, block = self.dimensions[k](sides)
        if not gates:
            return (ACTIVATIONS[self.activation](block),)
        names = [f"{_DIMENSIONS[len(sides)][k]} {name}" for name in ("input", "forget", "output")]
        u, f, o = map(sigmoid, gates, names)
        m = f * sides[k][1] + u * jnp.tanh(block)
        return o * jnp.tanh(m), m


class MDLSTM(Block):
    """Graves, Fernández and Schmidhuber (2007): one memory, and a forget gate for each predecessor."""

    depth_memory = False

    def __init__(self, dimensions: int, width: int, init: Init, forget_bias: float = 0.0) -> None:
        bias = init.bias(dimensions + 2, width)
        bias[3:] += forget_bias
        self.affine = _Affine(dimensions, init, bias)

    def __call__(self, sides: Sequence[Side], known: Sequence[Side] = ()) -> list[Side]:
        if not known:
            block, i, o, *forgets = self.affine(sides)
            kept = sum(sigmoid(f, "forget") * side[1] for f, side in zip(forgets, sides, strict=False))
            m = kept + sigmoid(i, "input") * jnp.tanh(block)
            known = [(sigmoid(o, "output") * jnp.tanh(m), m)]
        return [known[0]] * (len(sides) - 1) + [known[0][:1]]
