"""Generate the Triton source of a whole time loop from its traced body.

One thread block runs one sequence of one trial. It reads no global memory that the kernel writes, so the
source has no explicit barrier, and the result does not depend on thread timing.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import JaxprEqn, Literal, Var

from odyssey.engine.backends.kernel_emitter import (
    Statement,
    Tags,
    UnsupportedStepError,
    VectorEmitter,
    find_identifiers,
    format_dtype,
    remove_dead_statements,
)
from odyssey.engine.backends.kernel_products import ProductEmitter
from odyssey.engine.jaxpr import TracedFunction, filter_variables, get_array_type, is_cheap

KERNEL_NAME = "time_loop"
MIN_WIDTH = 2
MAX_WIDTH = 512


class KernelSource(NamedTuple):
    """A generated kernel.

    Its parameters are pointers, in this order:

    1. `sizes`, int32: the number of steps, the batch size, and for each input 1 if it has a leading axis
       of trials, or 0 if all trials share it.
    2. The inputs: the length, the active width, the initial carry, `constants` and `step_inputs`.
    3. The outputs: the final carry, and the stacked outputs.

    Attributes:
        text: The Python source of the function `KERNEL_NAME`.
        warp_count: The number of warps in a thread block.
        constants: The variables of the body that are inputs of their own shape.
        step_inputs: The variables of the body that are inputs of shape (time, batch, ...).
    """

    text: str
    warp_count: int
    constants: list[Var]
    step_inputs: list[Var]


def generate_kernel(body: TracedFunction, width: int, reverse: bool) -> KernelSource:
    """Generate the kernel that scans `body(carry, x) -> (carry, y)`, whose arrays hold `width`-unit vectors.

    Raises:
        UnsupportedStepError: If an operation on the carry is not element-wise, a sum, a move of whole
            vectors, or a product with a loop-invariant matrix.
    """
    if not MIN_WIDTH <= width <= MAX_WIDTH:
        raise UnsupportedStepError(f"its width must be from {MIN_WIDTH} to {MAX_WIDTH}, got {width}")
    return _KernelBuilder(body, width).build_source(reverse)


class _KernelBuilder:
    """Emits the operations that depend on the carry, and the cheap ones that feed them.

    Any other value becomes an input of the kernel, which XLA computes first, for all steps at once.
    """

    def __init__(self, body: TracedFunction, width: int) -> None:
        self._body = body
        self._emitter = VectorEmitter(width)
        self._products = ProductEmitter(self._emitter)
        self._carried = body.find_dependents(0)
        self._per_step = body.find_dependents(1)
        self._tags: dict[Var, Tags] = {}
        self._pointers: dict[Var, str] = {}
        self._loads: list[Statement] = []

    def build_source(self, reverse: bool) -> KernelSource:
        body, emitter = self._body, self._emitter
        next_carry, outputs = map(jax.tree.leaves, body.outputs)
        carry_names = [self._emit_load(variable) for variable in body.arguments[0]]
        for operation in body.find_required_operations(body.outputs, set()):
            if operation.outvars[0] in self._carried:
                self._emit_operation(operation)

        stores, zero_stores, final_stores = [], [], []
        for index, atom in enumerate(outputs):
            names = emitter.get_variables(self._get_tags(atom))
            address = f"y{index} + row * {atom.aval.size}"
            stores += self._format_stores(address, atom, names)
            zero_stores += self._format_stores(address, atom, ["0"] * len(names))
        for index, (atom, names) in enumerate(zip(next_carry, carry_names, strict=True)):
            final_stores += self._format_stores(f"carry{index}", atom, names)
        # One assignment, because the new value of one variable can be the old value of another.
        targets = [name for names in carry_names for name in names]
        values = [name for atom in next_carry for name in emitter.get_variables(self._get_tags(atom))]
        stores.append(f"{', '.join(targets)} = {', '.join(values)}")

        statements = remove_dead_statements(self._loads + emitter.statements, stores)
        setup = [line for statement in statements for line in statement.setup]
        live_names = find_identifiers(setup)
        inputs = [v for v, name in self._pointers.items() if name in live_names and v not in self._carried]
        constants = [variable for variable in inputs if variable not in self._per_step]
        step_inputs = [variable for variable in inputs if variable in self._per_step]

        # Each parameter's number of elements for one trial, and its offset for this block's sequence.
        extents = {"lengths": ("1", "0"), "active_widths": ("1", "0")}
        extents |= {self._pointers[v]: _get_extent(v, "batch_size") for v in body.arguments[0]}
        extents |= {self._pointers[v]: (str(get_array_type(v).size), "0") for v in constants}
        extents |= {self._pointers[v]: _get_extent(v, "row_count") for v in step_inputs}
        trials = {name: f"trial * tl.load(sizes + {2 + index})" for index, name in enumerate(extents)}
        extents |= {f"carry{n}": _get_extent(atom, "batch_size") for n, atom in enumerate(next_carry)}
        extents |= {f"y{n}": _get_extent(atom, "row_count") for n, atom in enumerate(outputs)}

        def format_row(iteration: str) -> str:
            step = f"length - 1 - ({iteration})" if reverse else iteration
            return f"tl.maximum(0, tl.minimum({step}, step_count - 1)).to(tl.int64) * batch_size"

        # The analysis of masked loads needs to see that the width is a multiple of the vector size.
        alignment = 1 if emitter.width % 4 else 4
        lines = [
            "step_count = tl.load(sizes)",
            "batch_size = tl.load(sizes + 1).to(tl.int64)",
            "row_count = step_count * batch_size",
            "trial = tl.program_id(0) // batch_size",
            "sequence = tl.program_id(0) % batch_size",
            *(
                f"{name} += {trials.get(name, 'trial')} * {size} + {offset}"
                for name, (size, offset) in extents.items()
            ),
            f"units = tl.arange(0, {emitter.block_size})",
            f"is_unit = units < {emitter.width}",
            "length = tl.minimum(tl.load(lengths), step_count)",
            f"active_width = tl.minimum(tl.load(active_widths), {emitter.width})",
            f"active_width = (active_width + {alignment - 1}) // {alignment} * {alignment}",
            "is_active = units < active_width",
            f"next_row = {format_row('0')}",
            *setup,
            "for iteration in range(length):",
            *_indent_lines(["row = next_row", f"next_row = {format_row('iteration + 1')}"]),
            *_indent_lines([line for statement in statements for line in statement.body] + stores),
            "for step in range(length, step_count):",
            *_indent_lines(["row = step * batch_size", *zero_stores]),
            *final_stores,
        ]
        text = "\n".join([f"def {KERNEL_NAME}(sizes, {', '.join(extents)}):", *_indent_lines(lines), ""])
        return KernelSource(text, self._products.warp_count, constants, step_inputs)

    def _get_tags(self, atom: Any) -> Tags:
        if isinstance(atom, Literal):
            return self._emitter.emit_literal(atom.val, get_array_type(atom).dtype)
        if atom not in self._tags and not self._try_inline(atom):
            self._emit_load(atom)
        return self._tags[atom]

    def _try_inline(self, variable: Var) -> bool:
        """Compute a value that does not depend on the carry in the kernel, if that is cheap and possible."""
        operation = self._body.producers.get(variable)
        if operation is None or not is_cheap(operation):
            return False
        try:
            results = self._emitter.emit_operation(operation, list(map(self._get_tags, operation.invars)))
            tags = results[operation.outvars.index(variable)]
            if (tags >= 0).any():
                self._emitter.get_variables(tags)
        except UnsupportedStepError:
            return False
        self._tags[variable] = tags
        return True

    def _emit_operation(self, operation: JaxprEqn) -> None:
        if operation.primitive.name == "dot_general":
            results = [self._emit_product(operation)]
        else:
            results = self._emitter.emit_operation(operation, list(map(self._get_tags, operation.invars)))
        self._tags.update(zip(operation.outvars, results, strict=True))

    def _emit_product(self, operation: JaxprEqn) -> Tags:
        contracted_axes, (batch_axes, _) = operation.params["dimension_numbers"]
        vector_index = 0 if self._carried.intersection(filter_variables(operation.invars[:1])) else 1
        vector, matrix = operation.invars[vector_index], operation.invars[1 - vector_index]
        vector_type, matrix_type, result_type = map(get_array_type, (vector, matrix, operation.outvars[0]))
        vector_axes = list(contracted_axes[vector_index])
        matrix_axes = list(contracted_axes[1 - vector_index])
        # With its contracted axes first or last, the matrix is two-dimensional in memory.
        all_matrix_axes = list(range(matrix_type.ndim))
        is_transposed = matrix_axes != all_matrix_axes[: len(matrix_axes)]
        if (
            batch_axes
            or isinstance(matrix, Literal)
            or matrix in self._carried | self._per_step
            or {vector_type.dtype, matrix_type.dtype, result_type.dtype} != {np.dtype("float32")}
            or vector_type.size * result_type.size != matrix_type.size
            or vector_axes != sorted(vector_axes)
            or (is_transposed and matrix_axes != all_matrix_axes[-len(matrix_axes) :])
        ):
            raise UnsupportedStepError(
                f"its product of shapes {vector_type.shape} and {matrix_type.shape} "
                "is not of a state vector and a weight matrix"
            )
        width = self._emitter.width
        if vector_type.size % width or result_type.size % width:
            raise UnsupportedStepError(
                f"a size of its recurrent matrix {matrix_type.shape} is no multiple of the width, {width}"
            )
        inputs = self._emitter.get_variables(self._get_tags(vector))
        output_count = result_type.size // width
        names = self._products.emit_product(inputs, self._get_pointer(matrix), output_count, is_transposed)
        return self._emitter.create_tags(names, result_type.shape)

    def _get_pointer(self, variable: Var) -> str:
        format_dtype(get_array_type(variable).dtype)
        return self._pointers.setdefault(variable, f"input{len(self._pointers)}")

    def _emit_load(self, variable: Var) -> list[str]:
        """Make `variable` an input of the kernel, and return the names that hold it."""
        emitter, array_type = self._emitter, get_array_type(variable)
        part_size = emitter.get_part_size(array_type.shape)
        is_per_step = variable in self._per_step and variable not in self._carried
        base = self._get_pointer(variable) + (f" + next_row * {array_type.size}" if is_per_step else "")
        names = []
        for address in _format_addresses(base, array_type.size, part_size):
            name = emitter.create_variable()
            names.append(name)
            if part_size == 1:
                load = f"tl.broadcast_to(tl.load({address}), [{emitter.block_size}])"
            else:
                load = f"tl.load({address} + units, is_unit, 0)"
            if is_per_step:  # loaded one step ahead, which hides the memory latency
                prefetch = f"{name}_next = {load}"
                self._loads.append(Statement([name], [f"{name} = {name}_next", prefetch], [prefetch]))
            else:
                self._loads.append(Statement([name], setup=[f"{name} = {load}"]))
        self._tags[variable] = emitter.create_tags(names, array_type.shape)
        return names

    def _format_stores(self, base: str, atom: Any, names: list[str]) -> list[str]:
        part_size = self._emitter.get_part_size(atom.aval.shape)
        mask = "units == 0" if part_size == 1 else "is_unit"
        addresses = _format_addresses(base, atom.aval.size, part_size)
        return [
            f"tl.store({address} + units, {name}, {mask})"
            for address, name in zip(addresses, names, strict=True)
        ]


def _format_addresses(base: str, size: int, part_size: int) -> list[str]:
    return [f"{base} + {offset}" if offset else base for offset in range(0, size, part_size)]


def _get_extent(atom: Any, row_count: str) -> tuple[str, str]:
    return f"{row_count} * {atom.aval.size}", f"sequence * {atom.aval.size}"


def _indent_lines(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
