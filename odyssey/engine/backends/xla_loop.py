"""The time loop as an XLA while loop. It supports every step, on every device."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import JaxprEqn, Var
from jax.typing import ArrayLike

from odyssey.engine.backends.base import LoopBody, StepFunction
from odyssey.engine.jaxpr import (
    TracedFunction,
    allocate_zeros,
    drop_leading_axes,
    execute_operation,
    get_array_type,
    is_cheap,
)

# Without `allow_negative_indices=False`, every index pays for a wrap-around test.
_read_row = partial(lax.dynamic_index_in_dim, axis=0, keepdims=False, allow_negative_indices=False)
_write_row = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


@jax.tree_util.register_static
@dataclass(frozen=True)
class XlaLoop:
    """A `LoopBackend` that hoists the expensive operations which do not depend on the carry.

    Attributes:
        is_accelerator: Whether to minimize kernel launches and host synchronization. The trip count is
            then static, with the steps past the length masked, and one write stores a step's outputs.
            Both would slow a CPU down.
    """

    is_accelerator: bool = False

    def rewrite_step(self, step: StepFunction) -> StepFunction:
        return step

    def get_fallback(self) -> Self:
        return self

    def scan_to_length(
        self,
        body: LoopBody,
        carry: Any,
        xs: Any,
        length: ArrayLike,
        reverse: bool = False,
        active_width: ArrayLike | None = None,
    ) -> tuple[Any, Any]:
        """See `LoopBackend.scan_to_length`."""
        step_count, batch_size = jax.tree.leaves(xs)[0].shape[:2]
        traced = TracedFunction(jax.vmap(body), carry, drop_leading_axes(xs, 1))
        hoisted = _find_hoisted_values(traced)
        hoisted_rows = jax.vmap(lambda x: traced.evaluate_outputs(hoisted, traced.bind_argument(1, x)))(xs)
        transposes = _transpose_matrices(traced) if batch_size > 1 else {}

        def execute_in_loop(operation: JaxprEqn, *operands: Array) -> list[Array]:
            if (matrix := transposes.get(operation.outvars[0])) is not None:
                return [jnp.matmul(operands[0], matrix, precision=operation.params["precision"])]
            if operation.primitive.name == "stack" and not self.is_accelerator:
                return [_stack_by_updates(operands, operation.params["axis"])]
            return execute_operation(operation, *operands)

        def run_step(carry: Any, index: Array) -> tuple[Any, Any]:
            x, values = jax.tree.map(lambda rows: _read_row(rows, index), (xs, hoisted_rows))
            environment = traced.bind_argument(0, carry) | traced.bind_argument(1, x)
            environment |= dict(zip(hoisted, values, strict=True))
            return traced.evaluate_outputs(traced.outputs, environment, execute_in_loop)

        run_loop = _run_static_loop if self.is_accelerator else _run_dynamic_loop
        return run_loop(run_step, carry, traced.outputs[1], step_count, length, reverse)


def _run_dynamic_loop(
    run_step: LoopBody, carry: Any, outputs: Any, step_count: int, length: Any, reverse: bool
) -> tuple[Any, Any]:
    """Run `length` iterations, with one buffer for each atom of `outputs`."""

    def run_iteration(iteration: Array, loop_state: tuple[Any, Any]) -> tuple[Any, Any]:
        carry, ys = loop_state
        index = length - 1 - iteration if reverse else iteration
        carry, y = run_step(carry, index)
        return carry, jax.tree.map(lambda rows, value: _write_row(rows, value, index), ys, y)

    return lax.fori_loop(0, length, run_iteration, (carry, allocate_zeros(outputs, step_count)))


def _run_static_loop(
    run_step: LoopBody, carry: Any, outputs: Any, step_count: int, length: Any, reverse: bool
) -> tuple[Any, Any]:
    """Run `step_count` iterations, with one buffer for all atoms of `outputs` that share a dtype."""
    atoms, structure = jax.tree.flatten(outputs)
    indices_by_dtype: dict[Any, list[int]] = {}
    for atom_index, atom in enumerate(atoms):
        indices_by_dtype.setdefault(atom.aval.dtype, []).append(atom_index)

    def run_iteration(carry: Any, index: Array) -> tuple[Any, list[Array]]:
        next_carry, y = run_step(carry, index)
        values = [value.reshape(len(value), -1) for value in jax.tree.leaves(y)]
        rows = [jnp.concatenate([values[n] for n in indices], 1) for indices in indices_by_dtype.values()]
        return jax.tree.map(
            partial(jnp.where, index < length), (next_carry, rows), (carry, list(map(jnp.zeros_like, rows)))
        )

    carry, buffers = lax.scan(run_iteration, carry, jnp.arange(step_count), reverse=reverse)
    ys = {}
    for indices, buffer in zip(indices_by_dtype.values(), buffers, strict=True):
        ends = np.cumsum([np.prod(atoms[n].aval.shape[1:], dtype=int) for n in indices])
        for atom_index, columns in zip(indices, jnp.split(buffer, ends[:-1], 2), strict=True):
            ys[atom_index] = columns.reshape(step_count, *atoms[atom_index].aval.shape)
    return carry, jax.tree.unflatten(structure, [ys[n] for n in range(len(atoms))])


def _find_hoisted_values(body: TracedFunction) -> list[Var]:
    """Return the expensive values that the loop reads and that depend on `x` but not on the carry."""
    independent = body.find_dependents(1) - body.find_dependents(0)
    expensive = [
        result
        for operation in body.operations
        for result in operation.outvars
        if result in independent and not is_cheap(operation)
    ]
    return body.find_required_values(body.outputs, expensive)


def _transpose_matrices(body: TracedFunction) -> dict[Var, Array]:
    """Map the result of each product `carry @ matrix.T` to the transpose, computed before the loop.

    For a batch, a product with the materialized transpose is up to twice as fast.
    """
    carried = body.find_dependents(0)
    varying = carried | body.find_dependents(1)
    return {
        operation.outvars[0]: body.evaluate_outputs(operation.invars[1], {}).T
        for operation in body.operations
        if operation.primitive.name == "dot_general"
        and operation.params["dimension_numbers"] == (((1,), (1,)), ((), ()))
        and [get_array_type(operand).ndim for operand in operation.invars] == [2, 2]
        and operation.invars[0] in carried
        and operation.invars[1] not in varying
    }


def _stack_by_updates(operands: tuple[Array, ...], axis: int) -> Array:
    """Stack by writing the operands one by one: XLA in JAX 0.10 does not vectorize a fused stack on a CPU."""
    stacked = jnp.zeros_like(jnp.stack(operands, axis))
    for index, operand in enumerate(operands):
        stacked = lax.dynamic_update_index_in_dim(stacked, operand, index, axis)
    return stacked
