"""The time loop as one generated GPU kernel, in place of several kernel launches at each step."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from odyssey.engine.backends.base import LoopBody, StepFunction
from odyssey.engine.backends.kernel_source import KernelSource, generate_kernel
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.engine.jaxpr import TracedFunction, drop_leading_axes, execute_inlined
from odyssey.engine.split_products import SplitProductStep


@jax.tree_util.register_static
@dataclass(frozen=True)
class GpuKernel:
    """A `LoopBackend` that generates Triton source from the traced loop body.

    Under `jax.vmap`, one launch runs all trials of a population.

    Attributes:
        width: The network's width, padding included.
        compute_capability: That of the GPU, such as 90; or None to run in Triton's interpreter.
    """

    width: int
    compute_capability: int | None = None

    def rewrite_step(self, step: StepFunction) -> StepFunction:
        return SplitProductStep(step)

    def get_fallback(self) -> XlaLoop:
        return XlaLoop(is_accelerator=True)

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
        traced = _trace_inlined(body, drop_leading_axes(carry, 1), drop_leading_axes(xs, 2))
        kernel = generate_kernel(traced, self.width, reverse)

        def compute_step_inputs(x: Any) -> list[Array]:
            return traced.evaluate_outputs(kernel.step_inputs, traced.bind_argument(1, x))

        rows = jax.tree.map(lambda array: array.reshape(step_count * batch_size, *array.shape[2:]), xs)
        inputs = [
            jnp.asarray(length, "int32"),
            jnp.asarray(self.width if active_width is None else active_width, "int32"),
            *jax.tree.leaves(carry),
            *traced.evaluate_outputs(kernel.constants, {}),
            *jax.vmap(compute_step_inputs)(rows),
        ]
        next_carry, outputs = map(jax.tree.leaves, traced.outputs)
        output_types = [((batch_size, *atom.aval.shape), atom.aval.dtype) for atom in next_carry]
        output_types += [((step_count, batch_size, *atom.aval.shape), atom.aval.dtype) for atom in outputs]

        def run_trials(trial_count: int, is_batched: list[bool], *inputs: Array) -> tuple[Any, list[bool]]:
            sizes = np.array([step_count, batch_size, *is_batched], np.int32)
            shapes = [jax.ShapeDtypeStruct((trial_count, *shape), dtype) for shape, dtype in output_types]
            results = self.launch_kernel(kernel, trial_count * batch_size, [sizes, *inputs], shapes)
            return results, [True] * len(results)

        @jax.custom_batching.custom_vmap
        def run_trial(*inputs: Array) -> list[Array]:
            return [result[0] for result in run_trials(1, [False] * len(inputs), *inputs)[0]]

        run_trial.def_vmap(run_trials)
        return jax.tree.unflatten(jax.tree.structure(traced.outputs), run_trial(*map(jnp.asarray, inputs)))

    def launch_kernel(
        self, kernel: KernelSource, block_count: int, inputs: list[Any], shapes: list[jax.ShapeDtypeStruct]
    ) -> list[Array]:
        """Run `block_count` thread blocks of `kernel`, and return its outputs, which have `shapes`."""
        from odyssey.engine.backends import triton_runtime  # Triton is optional

        if self.compute_capability is None:
            return triton_runtime.interpret_kernel(kernel, block_count, inputs, shapes)
        return triton_runtime.launch_kernel(kernel, block_count, inputs, shapes, self.compute_capability)


def _trace_inlined(body: LoopBody, carry: Any, x: Any) -> TracedFunction:
    traced = TracedFunction(body, carry, x)

    def run_inlined(carry: Any, x: Any) -> Any:
        environment = traced.bind_argument(0, carry) | traced.bind_argument(1, x)
        return traced.evaluate_outputs(traced.outputs, environment, execute_inlined)

    return TracedFunction(run_inlined, carry, x)
