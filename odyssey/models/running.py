"""A model's network over encoded sequences, at few enough shapes that few programs are compiled."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from odyssey.datasets.codec import END
from odyssey.datasets.sequences import KINDS
from odyssey.engine.unroll import SequenceLayout
from odyssey.errors import OdysseyError
from odyssey.networks.base import as_inputs

_FRAMES_AT_ONCE = 8192
_FEWEST_STEPS, _MOST_LANES = 32, 256


def advance(
    model: Any, inputs: Array, length: Array, state: Any, targets: int | None = None
) -> tuple[Array, Any]:
    """The logits of a sequence's first `length` frames, going on from `state`; and the state after them.

    In translation, `targets` is the most frames that can follow the source.
    """
    logits, state = _in_lanes(model, jnp.asarray(inputs)[:, None], jnp.reshape(length, 1), state, targets)
    return logits[..., 0, :], state


def run(model: Any, inputs: np.ndarray, targets: int | None = None) -> tuple[np.ndarray, Any]:
    """`advance` over a whole sequence, of any length."""
    is_whole = model.network.reads == "wholes" or model.card.settings["bidirectional"]
    size, parts, state = len(inputs) if is_whole else _FRAMES_AT_ONCE, [], None
    for first in range(0, len(inputs), size):
        (part,), state = _side_by_side(model, [inputs[first : first + size]], 1, state, targets)
        parts.append(part)
    return parts[-1] if parts[-1].ndim == 1 else np.concatenate(parts), state


def logits_of(model: Any, sequences: list[np.ndarray]) -> list[np.ndarray]:
    """Those of about one length run together."""
    by_steps: dict[int, list[int]] = {}
    for number, inputs in enumerate(sequences):
        by_steps.setdefault(_steps(model, len(inputs)), []).append(number)
    found: dict[int, np.ndarray] = {}
    for steps, numbers in by_steps.items():
        if steps >= _FRAMES_AT_ONCE:
            found |= {number: run(model, sequences[number])[0] for number in numbers}
            continue
        lanes = min(_FRAMES_AT_ONCE // steps, _MOST_LANES, _rounded_up(len(numbers)))
        for first in range(0, len(numbers), lanes):
            own = numbers[first : first + lanes]
            found |= zip(own, _side_by_side(model, [sequences[n] for n in own], lanes)[0], strict=True)
    return [found[number] for number in range(len(sequences))]


def _rounded_up(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _steps(model: Any, length: int) -> int:
    return length if model.network.reads == "wholes" else max(_FEWEST_STEPS, _rounded_up(length))


def _side_by_side(
    model: Any, sequences: list[np.ndarray], lanes: int, state: Any = None, targets: int | None = None
) -> tuple[list[np.ndarray], Any]:
    lengths = np.resize(list(map(len, sequences)), lanes)
    padded = np.zeros((_steps(model, int(lengths.max())), lanes, *sequences[0].shape[1:]), sequences[0].dtype)
    for lane, inputs in enumerate(sequences):
        padded[: len(inputs), lane] = inputs
    logits, state = _compiled(model, padded, lengths, state, targets)
    by_lane = np.moveaxis(np.asarray(logits), -2, 0)
    return [own[: len(x)] if own.ndim > 1 else own for own, x in zip(by_lane, sequences, strict=False)], state


def _in_lanes(
    model: Any, frames: Array, lengths: Array, state: Any, targets: int | None
) -> tuple[Array, Any]:
    """`frames` are (time, lanes, ...). The last state is of use only if there is one lane."""
    card, network, (steps, lanes) = model.card, model.network, frames.shape[:2]
    if network.reads == "wholes" and steps != (due := math.prod(card.image) // card.inputs):
        raise OdysseyError(f"This model takes sequences of {due} frames, not {steps}.")
    layout = SequenceLayout(lengths.max(), jnp.arange(steps)[:, None] >= lengths[None] if lanes > 1 else None)
    if card.task == "translation":
        layout = layout._replace(
            source_lengths=jnp.argmax(frames == END, axis=0), max_lengths=(steps, targets or steps)
        )
    with jax.default_matmul_precision(card.settings.get("precision", "float32")):
        outputs, state = network(as_inputs(frames, card.codec.symbols), layout, state)
        if KINDS[card.task].per == "sequence":  # each direction is read where it ends
            ends = zip(outputs, (lengths - 1, 0), strict=False)
            outputs = [ys.at[end, jnp.arange(lanes)].get(mode="clip") for ys, end in ends]
        return network.read(outputs), state


_compiled = jax.jit(_in_lanes, static_argnames="targets")
