"""How a cell carries a change of its state through time: in one step, and over many."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.flatten_util import ravel_pytree

from odyssey.cells.base import Cell
from odyssey.errors import OdysseyError
from odyssey.networks.base import Network
from odyssey.probes.sample import Sample
from odyssey.probes.walk import Visit, walk

LARGEST_STATE = 4096


@jax.jit
def temporal_jacobian(cell: Cell, state: Any, x: Any) -> Array:
    """Entry (i, j) is the slope of the next state's j by this state's i, as Zilly et al. have it."""
    flat, unflatten = ravel_pytree(state)
    return jax.jacrev(lambda flat: ravel_pytree(cell(unflatten(flat), x)[0])[0])(flat).T


def discs(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres and radii of Geršgorin's, by row."""
    centres = np.diagonal(matrix)
    return centres, np.abs(matrix - np.diag(centres)).sum(axis=1)


def spectrum(network: Network, sample: Sample) -> Iterator[dict[str, Any]]:
    """At the middle of the first sequence. A stack's eigenvalues are those of its layers."""
    first = Sample(sample.inputs[:, :1], sample.lengths[:1], sample.classes[:, :1])
    for visit in walk(network, first):
        step = int(visit.lengths[0]) // 2
        state, x = jax.tree.map(lambda array, step=step: array[step, 0], (visit.states, visit.inputs))
        if not 0 < (size := sum(map(np.size, jax.tree.leaves(state)))) <= LARGEST_STATE:
            raise OdysseyError(f"Its state has {size:,} values, and may have from 1 to {LARGEST_STATE:,}.")
        matrix = np.asarray(temporal_jacobian(visit.cell, state, x), float)
        if not np.isfinite(matrix).all():
            raise OdysseyError(f"Its state has overflowed by step {step}, so it has no Jacobian there.")
        for value, centre, radius in zip(np.linalg.eigvals(matrix), *discs(matrix), strict=True):
            yield visit.where | {"real": value.real, "imag": value.imag, "centre": centre, "radius": radius}


def gradient_norms(network: Network, sample: Sample) -> Iterator[dict[str, Any]]:
    """Of a random unit direction of a cell's last output, by its state `lag` steps before.

    With no time, it is of the top layer's output, by the input `lag` layers below.
    """
    if network.reads == "wholes":
        yield from _quartiles({"layer": None, "direction": None}, _through_depth(list(walk(network, sample))))
        return
    for visit in walk(network, sample):
        if not jax.tree.leaves(visit.states):
            raise OdysseyError("It has no state, so nothing goes on through time.")
        arrays = visit.states, visit.inputs
        logs = np.asarray(_through_time(visit.cell, arrays, visit.lengths, _directions(visit.outputs)))
        lag, sequence = np.ogrid[: len(logs), : len(visit.lengths)]
        step = visit.lengths - 1 - lag
        yield from _quartiles(visit.where, map(np.compress, step >= 0, logs[step, sequence]))


def _directions(outputs: Any) -> Any:
    rng = np.random.default_rng(0)
    return jax.vmap(_rescaled)(
        jax.tree.map(lambda ys: rng.normal(size=ys.shape[1:]).astype(ys.dtype), outputs)
    )[0]


def _rescaled(gradient: Any) -> tuple[Any, Array]:
    """To unit norm, and the log10 of the norm that it had: a long product would leave float32's range."""
    norm = jnp.linalg.norm(ravel_pytree(gradient)[0])
    return jax.tree.map(lambda g: g / jnp.where(norm > 0, norm, 1), gradient), jnp.log10(norm)


@jax.jit
@partial(jax.vmap, in_axes=(None, 1, 0, 0), out_axes=1)
def _through_time(cell: Cell, arrays: tuple[Any, Any], length: Array, direction: Any) -> Array:
    def retreat(carried: tuple[Any, Array], now: tuple[Array, Any]) -> tuple[Any, Array]:
        (gradient, log), (step, (state, x)) = carried, now
        d_y = jax.tree.map(lambda d: d * (step == length - 1), direction)
        gradient, gain = _rescaled(jax.vjp(lambda state: cell(state, x), state)[1]((gradient, d_y))[0])
        carried = jax.tree.map(partial(jnp.where, step < length), (gradient, log + gain), carried)
        return carried, carried[1]

    last = jax.tree.map(lambda states: jnp.zeros_like(states[0]), arrays[0]), jnp.float32(0)
    return jax.lax.scan(retreat, last, (jnp.arange(len(jax.tree.leaves(arrays)[0])), arrays), reverse=True)[1]


def _through_depth(visits: list[Visit]) -> np.ndarray:
    gradient, gains = _directions(visits[-1].outputs), []
    for visit in reversed(visits):
        gradient, gain = _down(visit.cell, jax.tree.map(lambda xs: xs[0], visit.inputs), gradient)
        gains.append(gain)
    return np.cumsum(gains, axis=0)


@jax.jit
@partial(jax.vmap, in_axes=(None, 0, 0))
def _down(cell: Cell, x: Any, gradient: Any) -> tuple[Any, Array]:
    return _rescaled(jax.vjp(lambda x: cell((), x)[1], x)[1](gradient)[0])


def _quartiles(where: dict[str, Any], logs: Iterable[np.ndarray]) -> Iterator[dict[str, Any]]:
    """Over the sequences that reach each lag. One that is zero, or has overflowed, has no logarithm."""
    for lag, own in enumerate(logs, 1):
        found = np.quantile(
            np.where(np.isnan(own), np.inf, own), [0.25, 0.5, 0.75], method="nearest"
        ).tolist()
        values = [value if np.isfinite(value) else None for value in found]
        named = zip(("log10_low", "log10_norm", "log10_high"), values, strict=True)
        yield where | {"lag": lag, "sequences": len(own)} | dict(named)
