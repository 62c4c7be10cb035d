"""Spare units with zero weights, so that networks of nearby widths share a compiled program."""

from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def padded_width(width: int, step: int = 16) -> int:
    """Round up to a multiple of `step`, or to one of 128 / `step` widths per doubling if those are fewer."""
    step = max(step, 2 ** width.bit_length() * step // 256)
    return -(-width // step) * step


class Padding:
    """Where the weights of a network lie within those of a wider one.

    An axis that grows with the width is taken to hold some other entries, such as inputs, and then
    blocks of units, such as gates. Whether that is so for a user's cell is tested in `vetting`.
    """

    def __init__(self, weights: Any, wider: Any, width: int, wider_width: int) -> None:
        unpadded_sizes = {0}

        def real(size: int, full: int) -> np.ndarray:
            blocks, rest = divmod(full - size, max(wider_width - width, 1))
            if rest or not 0 <= blocks * width <= size:
                raise ValueError("An axis does not grow by whole blocks of units.")
            units = np.tile(np.arange(wider_width) < width, blocks)
            unpadded_sizes.add(size - blocks * width)
            return np.concatenate([np.ones(size - blocks * width, bool), units])

        self._structure = jax.tree.structure(wider)
        self.masks = [
            [real(*sizes) for sizes in zip(array.shape, twin.shape, strict=True)]
            for array, twin in zip(jax.tree.leaves(weights), jax.tree.leaves(wider), strict=True)
        ]
        # A kernel skips the units past this width in every block of `wider_width` entries of a matrix. If
        # entries that are not units could pass for such a block, it must skip nothing.
        is_ambiguous = any(size and size % wider_width == 0 for size in unpadded_sizes)
        self.active_width = wider_width if is_ambiguous else width

    def widen(self, weights: Any) -> Any:
        arrays = []
        for array, axes in zip(jax.tree.leaves(weights), self.masks, strict=True):
            arrays.append(np.zeros(list(map(len, axes)), array.dtype))
            arrays[-1][np.ix_(*axes)] = array
        return jax.tree.unflatten(self._structure, arrays)

    def narrow(self, weights: Any) -> list[np.ndarray]:
        pairs = zip(jax.tree.leaves(weights), self.masks, strict=True)
        return [np.asarray(np.asarray(array)[np.ix_(*axes)]) for array, axes in pairs]


def zero_padding(gradients: Any, masks: list[list[Any]]) -> Any:
    """Zero the spare weights' gradients, so that those weights stay exactly zero."""

    def along(array: Any, axis_and_mask: tuple[int, Any]) -> Any:
        axis, mask = axis_and_mask
        return jnp.where(jax.lax.broadcast_in_dim(mask, array.shape, [axis]), array, 0)

    arrays, structure = jax.tree.flatten(gradients)
    cropped = [reduce(along, enumerate(axes), array) for array, axes in zip(arrays, masks, strict=True)]
    return jax.tree.unflatten(structure, cropped)
