"""Connectionist temporal classification (Graves et al., 2006). The blank is the last output.

Both recursions run on the engine's own loops. Unlike Optax's CTC, they then stop at the true length,
and take lanes that hold several sequences.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from odyssey.engine.unroll import SequenceLayout, reset_state_where, unroll_steps
from odyssey.tasks.heads import Head

_NEVER = -1e30  # a log-probability; minus infinity would give NaN gradients

# Entry n is the log-probability of the first n labels: by paths that end in a blank, and in the label.
State = tuple[Array, Array]


class Transcript(Head):
    """Each frame's target is its sequence's labels, padded with -1. A result stands at the last frame."""

    def loss(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        chances = jax.nn.log_softmax(logits)
        emitted = jnp.take_along_axis(chances, jnp.maximum(targets, 0), axis=-1, mode="promise_in_bounds")
        repeats = targets == jnp.roll(targets, 1, axis=-1)
        first = jax.vmap(_start)(emitted[0])
        frames = emitted, chances[..., -1], repeats, layout.reset_mask
        # The recursion shifts values between positions, which a GPU kernel does not support.
        layout = layout._replace(backend=layout.backend.get_fallback())
        paths = unroll_steps(_advance, (), first, frames, layout)[1]
        return -jnp.logaddexp(*(_at_last_label(ending, targets) for ending in paths))

    def metric(self, logits: Array, targets: Array, layout: SequenceLayout) -> Array:
        """The edit distance from the best path."""
        best, blank = logits.argmax(-1), logits.shape[-1] - 1
        positions = jnp.arange(targets.shape[-1] + 1)

        def advance(
            state: tuple[Array, Array], frame: tuple[Array, ...]
        ) -> tuple[tuple[Array, Array], Array]:
            symbol, labels, restart = frame
            distances, previous = reset_state_where(restart, (positions, jnp.full_like(symbol, blank)), state)
            matched = jnp.concatenate([distances[:1] + 1, distances[:-1] + (labels != symbol)])
            longer = jnp.minimum(distances + 1, matched)
            longer = _with_omissions(longer)
            distances = jnp.where((symbol != blank) & (symbol != previous), longer, distances)
            return (distances, symbol), distances

        first = jax.vmap(lambda symbol: (positions, jnp.full_like(symbol, blank)))(best[0])
        frames = best, targets, layout.reset_mask
        distances = layout.backend.get_fallback().scan_to_length(advance, first, frames, layout.length)[1]
        return jnp.where(jnp.isfinite(logits).all(-1), _at_last_label(distances, targets), jnp.nan)


def _start(emitted: Array) -> State:
    never = jnp.full_like(emitted, _NEVER)
    return jnp.pad(never, (1, 0)), jnp.pad(never, (1, 0), constant_values=_NEVER)


def _advance(_: tuple[()], state: State, frame: tuple[Array, ...]) -> tuple[State, State]:
    emitted, blank, repeats, restart = frame
    in_blank, in_label = reset_state_where(restart, _start(emitted), state)
    either = jnp.logaddexp(in_blank, in_label)
    entering = lax.select(repeats, in_blank[:-1], either[:-1])
    in_label = jnp.logaddexp(in_label[1:], entering) + emitted
    state = either + blank, jnp.pad(in_label, (1, 0), constant_values=_NEVER)
    return state, state


def _with_omissions(distances: Array) -> Array:
    """Let no entry exceed the one before it by over 1. By doubling: XLA's running minimum is quadratic."""
    for power in range((len(distances) - 1).bit_length()):
        n = 2**power
        distances = jnp.minimum(distances, jnp.concatenate([distances[:n], distances[:-n] + n]))
    return distances


def _at_last_label(rows: Array, targets: Array) -> Array:
    return jnp.take_along_axis(rows, (targets >= 0).sum(-1, keepdims=True), axis=-1)[..., 0]
