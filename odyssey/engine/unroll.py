"""Backpropagation through time for any step function.

Autodiff of a plain scan adds an outer product to each weight gradient at every step, and cannot stop
at a length that is known only at run time. Here autodiff differentiates one step, and its operations
are divided into a forward loop, a backward loop, and one product per weight after them.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import JaxprEqn

from odyssey.engine.backends.base import LoopBackend, StepFunction
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.engine.jaxpr import Environment, allocate_zeros
from odyssey.engine.step_gradient import D_NEXT_STATE, D_Y, STATE, WEIGHTS, X, get_factors, get_gradient_plan


class SequenceLayout(NamedTuple):
    """How sequences occupy arrays of shape (time, batch, ...), and which backend loops over them.

    Attributes:
        length: The number of steps in use.
        reset_mask: Of shape (time, batch): true where a step starts from the initial state. That lets one
            batch element hold several sequences, and keeps a state from growing through padding.
        source_lengths: In translation, the source length of each batch element.
        max_lengths: In translation, the maximum source and target lengths.
        backend: The implementation of the time loops.
        active_width: The network's width without padding, or None if all units must be read.
    """

    length: Array
    reset_mask: Array | None = None
    source_lengths: Array | None = None
    max_lengths: tuple[int, int] | None = None
    backend: LoopBackend = XlaLoop()
    active_width: Array | None = None


def reset_state_where(is_reset: Array | None, initial_state: Any, state: Any) -> Any:
    """Return `initial_state` if the scalar `is_reset` is true, and otherwise `state`."""
    return state if is_reset is None else jax.tree.map(partial(lax.select, is_reset), initial_state, state)


def unroll_steps(
    step: StepFunction, weights: Any, state: Any, xs: Any, layout: SequenceLayout, reverse: bool = False
) -> tuple[Any, Any]:
    """Apply `step` to the first `layout.length` steps of `xs`, on `layout.backend`.

    Args:
        step: Maps `(weights, state, x)` to `(next_state, y)` for one sequence.
        weights: A pytree of arrays, shared by all steps and sequences.
        state: The initial state, a pytree of arrays of shape (batch, ...).
        xs: A pytree of arrays of shape (time, batch, ...).
        layout: The length, the backend and the active width. Resets are up to `step`.
        reverse: Whether to run from the last step in use to the first.

    Returns:
        The final state, and the outputs of shape (time, batch, ...), which are zero from the length on.

    Raises:
        UnsupportedStepError: If the backend is a `GpuKernel` that cannot express `step` or its gradient.
    """
    step = layout.backend.rewrite_step(step)
    return _unroll(step, layout.backend, reverse, weights, state, xs, layout.length, layout.active_width)


@partial(jax.custom_vjp, nondiff_argnums=(0, 1, 2))
def _unroll(
    step: StepFunction,
    backend: LoopBackend,
    reverse: bool,
    weights: Any,
    state: Any,
    xs: Any,
    length: Array,
    active_width: Array | None,
) -> tuple[Any, Any]:
    return backend.scan_to_length(partial(step, weights), state, xs, length, reverse, active_width)


def _run_forward_pass(
    step: StepFunction,
    backend: LoopBackend,
    reverse: bool,
    weights: Any,
    initial_state: Any,
    xs: Any,
    length: Array,
    active_width: Array | None,
) -> tuple[Any, Any]:
    plan = get_gradient_plan(step, weights, initial_state, xs)

    def run_forward_step(state: Any, x: Any) -> tuple[Any, Any]:
        environment = plan.bind_argument(WEIGHTS, weights) | plan.bind_argument(STATE, state)
        environment |= plan.bind_argument(X, x)
        next_state, *outputs = plan.evaluate_outputs((plan.next_state, plan.y, plan.residuals), environment)
        return next_state, outputs

    final_state, (ys, residuals) = backend.scan_to_length(
        run_forward_step, initial_state, xs, length, reverse, active_width
    )
    return (final_state, ys), (weights, initial_state, xs, residuals, length, active_width)


def _run_backward_pass(
    step: StepFunction, backend: LoopBackend, reverse: bool, saved: Any, cotangents: tuple[Any, Any]
) -> tuple[Any, Any, Any, None, None]:
    weights, initial_state, xs, residuals, length, active_width = saved
    d_final_state, d_ys = cotangents
    plan = get_gradient_plan(step, weights, initial_state, xs)
    step_count, batch_size = jax.tree.leaves(xs)[0].shape[:2]

    def bind_step_values(step_values: Any) -> Environment:
        x, residuals, d_y = step_values
        environment = plan.bind_argument(WEIGHTS, weights) | plan.bind_argument(X, x)
        return environment | plan.bind_argument(D_Y, d_y) | dict(zip(plan.residuals, residuals, strict=True))

    def run_backward_step(carry: tuple[Any, list[Array]], step_values: Any) -> tuple[Any, Any]:
        d_next_state, sums = carry
        d_state, terms, saved_cotangents = plan.evaluate_outputs(
            (plan.d_state, plan.accumulated_terms, plan.saved_cotangents),
            bind_step_values(step_values) | plan.bind_argument(D_NEXT_STATE, d_next_state),
        )
        return (d_state, jax.tree.map(jnp.add, sums, terms)), saved_cotangents

    initial_carry = d_final_state, allocate_zeros(plan.accumulated_terms, batch_size)
    (d_initial_state, sums), saved_cotangents = backend.scan_to_length(
        run_backward_step, initial_carry, (xs, residuals, d_ys), length, not reverse, active_width
    )

    def compute_deferred_operands(step_values: Any, saved_cotangents: list[Array]) -> Any:
        saved = dict(zip(plan.saved_cotangents, saved_cotangents, strict=True))
        factors = list(map(get_factors, plan.deferred_products))
        return plan.evaluate_outputs((factors, plan.d_x), bind_step_values(step_values) | saved)

    # Time and batch become one axis, because XLA transposes the operands of a product that contracts two.
    rows = jax.tree.map(
        lambda array: array.reshape(step_count * batch_size, *array.shape[2:]),
        ((xs, residuals, d_ys), saved_cotangents),
    )
    operands, d_xs = jax.vmap(compute_deferred_operands)(*rows)
    mask_rows = partial(_mask_past_length, length * batch_size)

    totals = {term: total.sum(0) for term, total in zip(plan.accumulated_terms, sums, strict=True)}
    for product, pair in zip(plan.deferred_products, operands, strict=True):
        # Stored rows past the length are zero, but an operand that is computed from them can be NaN.
        masked = [
            operand if factor in plan.stored_factors else mask_rows(operand)
            for factor, operand in zip(get_factors(product), pair, strict=True)
        ]
        totals[product.outvars[0]] = _sum_products(product, *masked)
    d_weights = plan.evaluate_outputs(plan.d_weights, plan.bind_argument(WEIGHTS, weights) | totals)
    d_xs = jax.tree.map(lambda d_x: mask_rows(d_x).reshape(step_count, batch_size, *d_x.shape[1:]), d_xs)
    return d_weights, d_initial_state, d_xs, None, None


def _sum_products(product: JaxprEqn, lhs_rows: Array, rhs_rows: Array) -> Array:
    """Return the sum of `product(lhs, rhs)` over the rows, as one product that also contracts the rows."""
    dimension_numbers = product.params["dimension_numbers"]
    if product.primitive.name == "scatter-add":
        window_axes = tuple(axis + 1 for axis in dimension_numbers.update_window_dims)
        zeros = allocate_zeros(product.outvars[0], 1)[0]
        dimension_numbers = dimension_numbers._replace(update_window_dims=window_axes)
        return lax.scatter_add(zeros, lhs_rows, rhs_rows, dimension_numbers, mode=product.params["mode"])
    (lhs_axes, rhs_axes), batch_axes = jax.tree.map(lambda axis: axis + 1, dimension_numbers)
    dimension_numbers = ((0, *lhs_axes), (0, *rhs_axes)), batch_axes
    return lax.dot_general(lhs_rows, rhs_rows, dimension_numbers, product.params["precision"])


def _mask_past_length(length: Array, rows: Array) -> Array:
    return jnp.where(lax.broadcasted_iota(jnp.int32, rows.shape, 0) < length, rows, 0)


_unroll.defvjp(_run_forward_pass, _run_backward_pass)
