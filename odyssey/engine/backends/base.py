"""The interface of a time loop."""

from collections.abc import Callable
from typing import Any, Protocol

from jax.typing import ArrayLike

StepFunction = Callable[[Any, Any, Any], tuple[Any, Any]]
LoopBody = Callable[[Any, Any], tuple[Any, Any]]


class LoopBackend(Protocol):
    """A hashable value, because it is part of the compilation key."""

    def scan_to_length(
        self,
        body: LoopBody,
        carry: Any,
        xs: Any,
        length: ArrayLike,
        reverse: bool = False,
        active_width: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """Scan `body` over the first `length` steps of `xs`. The result is not differentiable.

        Args:
            body: Maps `(carry, x)` to `(carry, y)` for one sequence.
            carry: The initial carry, a pytree of arrays of shape (batch, ...).
            xs: A pytree of arrays of shape (time, batch, ...).
            length: The number of steps to run, at most `time`.
            reverse: Whether to run from step `length - 1` down to step 0.
            active_width: The number of units that are not width padding, or None for all of them.
                A backend may skip the weights of the others, which are zero.

        Returns:
            The final carry, and the outputs of shape (time, batch, ...), which are zero from `length` on.
        """

    def rewrite_step(self, step: StepFunction) -> StepFunction:
        """Return an equivalent of `step(weights, state, x)` that suits this backend."""

    def get_fallback(self) -> "LoopBackend":
        """Return a backend for the same device that supports every loop body."""
