"""Run a block along a line or over a plane. Arrays are (..., lanes, units)."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from odyssey.cells.blocks import Block, Side
from odyssey.engine.unroll import SequenceLayout, reset_state_where, unroll_steps
from odyssey.networks.stack import everywhere


def line(
    block: Block, first: Side, crossing: Sequence[Side], layout: SequenceLayout
) -> tuple[Side, list[Side]]:
    """Along the block's first dimension: the side that it ends with, and all sides that leave each place.

    Only that dimension waits on itself. The others follow afterwards, for all places at once.
    """
    last, along = unroll_steps(_along, block, first, (tuple(crossing), layout.reset_mask), layout)
    arriving = _arriving(first, along, 0)
    if layout.reset_mask is not None:
        arriving = tuple(jnp.where(layout.reset_mask[..., None], 0, array) for array in arriving)
    return last, everywhere(block, [arriving, *crossing], [along])


def _along(block: Block, side: Side, place: tuple[tuple[Side, ...], Array | None]) -> tuple[Side, Side]:
    crossing, restart = place
    side = block([reset_state_where(restart, tuple(map(jnp.zeros_like, side)), side), *crossing])[0]
    return side, side


def plane(block: Block, lefts: Side, tops: Side, below: Side, layout: SequenceLayout) -> tuple[Side, Side]:
    """Row by row: what leaves each place (rows, columns) downwards, and in depth.

    `lefts` enter the rows, and `tops` the columns. Depth waits on neither, so it follows for the whole plane.
    """
    row_layout = layout._replace(length=jnp.array(len(tops[0])), reset_mask=None)

    def row(above: Side, own: tuple[Side, Side]) -> tuple[Side, Any]:
        along, down, _ = line(block, own[0], [above, own[1]], row_layout)[1]
        return down, (along, down)

    along, down = jax.lax.scan(row, tops, (lefts, below))[1]
    sides = [_arriving(lefts, along, 1), _arriving(tops, down, 0), below]
    return down, everywhere(block, sides, [along, down])[-1]


def _arriving(first: Side, leaving: Side, axis: int) -> Side:
    return tuple(
        jnp.concatenate([jnp.expand_dims(start, axis), jax.lax.slice_in_dim(array, 0, -1, axis=axis)], axis)
        for start, array in zip(first, leaving, strict=True)
    )
