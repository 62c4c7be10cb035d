"""What training asks of every network."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax import Array

from odyssey.cells.base import Cell, OneHot
from odyssey.cells.init import Init
from odyssey.engine.unroll import SequenceLayout
from odyssey.errors import OdysseyError

Builder = Callable[[int, int, Init], Any]  # of a cell, a layer or a block
Dropout = Callable[[Array, Any], Array]  # of the nth layer's outputs


Inputs = Array | OneHot  # (time, lanes, features)

# With fewer symbols, a product with one-hot rows is as quick as looking up the weights' rows.
_MANY_SYMBOLS = 128


def as_inputs(frames: Array, symbols: int, is_noisy: bool = False) -> Inputs:
    """A data set's frames, of numbers or of symbols. Rows that are to get noise must be written out."""
    if not symbols:
        return frames.astype("float32")
    rows = OneHot(frames.astype("int32"), symbols)
    return rows.written_out() if is_noisy or symbols < _MANY_SYMBOLS else rows


def steps_and_lanes(inputs: Inputs) -> tuple[int, ...]:
    return jax.tree.leaves(inputs)[0].shape[:2]


class Shape(NamedTuple):
    inputs: int
    width: int  # of each direction of each layer
    outputs: int
    depth: int = 1
    bidirectional: bool = False
    image: tuple[int, int] | None = None  # a whole input's rows and columns, if all are of one size


class Network(nnx.Module):
    """Built as `Network(builder, shape, init, **settings)`. It ends in a linear read-out."""

    # Any sequences; an input of one size, all at once; or a source and the start of its translation.
    reads: ClassVar[Literal["sequences", "wholes", "pairs"]] = "sequences"
    can_be_bidirectional: ClassVar[bool] = False
    has_time_loop: ClassVar[bool] = True  # whether it calls `unroll_steps`
    deepest: ClassVar[int] = 1000
    layers: Any

    def __init__(self, features: int, outputs: int, init: Init) -> None:
        self.V, self.b = nnx.Param(init(features, outputs)), nnx.Param(init.bias(outputs))
        self.bypassed: Array | None = nnx.data(None)  # a layer that hands on its input, in a lesion

    def __call__(
        self, inputs: Any, layout: SequenceLayout, state: Any = None, dropout: Dropout | None = None
    ) -> tuple[list[Array], Any]:
        """The arrays (time, lanes, units) that `read` takes, and the last state.

        A network that reads wholes gives one step.
        """
        raise NotImplementedError

    def initial_state(self, lanes: int) -> Any:
        raise NotImplementedError

    def read(self, outputs: list[Array]) -> Array:
        """The logits of outputs (..., units)."""
        parts = zip(outputs, jnp.split(self.V[...], len(outputs)), strict=True)
        logits = sum((ys.reshape(-1, ys.shape[-1]) @ V for ys, V in parts), self.b[None])
        return logits.reshape(*outputs[0].shape[:-1], -1)

    def unless_bypassed(self, layer: Any, below: Any, above: Any) -> Any:
        if self.bypassed is None:
            return above
        return jax.tree.map(lambda x, y: jnp.where(self.bypassed == layer, x, y), below, above)

    def bypassable(self) -> range:
        """The layers whose input has the form of their output, counted from 1."""
        raise NotImplementedError

    def as_cells(self, inputs: Any) -> tuple[Any, dict[int, list[Cell]]]:
        """For probes: what enters the first cell, and each layer's cell for each direction."""
        raise OdysseyError("Of a network that sweeps a plane, only lesions can be measured.")

    def work(self) -> int:
        """Roughly, the multiplications for each frame or whole input."""
        return size_of(self)


def size_of(module: nnx.Module) -> int:
    return sum(array.size for array in jax.tree.leaves(nnx.state(module, nnx.Param)))
