"""Emit the products of a state vector with a weight matrix, which dominate a kernel's time.

One thread block multiplies by the whole matrix at every step, so the cost is that of reading it. The
matrix is read in tiles of all units by `_CHUNK_SIZE` contracted indices. The first tiles stay in
registers, the next ones in the L1 cache, and the remainder bypass L1 so that they evict nothing.
"""

import math
from typing import NamedTuple

import numpy as np

from odyssey.engine.backends.kernel_emitter import Statement, UnsupportedStepError, VectorEmitter

WARP_SIZE = 32
_FLOATS_PER_LOAD = 4
_CHUNK_SIZE = 32
# The threads of a warp that read one 128-byte cache line of a matrix row.
_THREADS_PER_ROW = 8
# By block size: the warps of a thread block, and the weights that each thread keeps in registers.
_WARP_COUNTS = {16: 1, 32: 2, 64: 4, 128: 4, 256: 8, 512: 16}
_RESIDENT_WEIGHT_COUNTS = {16: 64, 32: 64, 64: 64, 128: 0, 256: 0, 512: 0}
# Of a thread's 255 registers, those for the gathered inputs and the tiles in flight.
_PRODUCT_REGISTER_COUNT = 128
# Of Hopper's 256 KiB. On a GPU with less, these tiles are read from L2 like the remainder.
_L1_CACHE_BYTES = 196 * 1024
_CACHED_LOAD = 'cache_modifier=".ca"'
_STREAMED_LOAD = 'cache_modifier=".cg"'
# Bounds the size of the source, and so the compile time.
_MAX_TILE_COUNT = 256


class _TileLayout(NamedTuple):
    """The assignment of a tile's elements to threads.

    The axes are (registers, warps, matrix rows in a warp, matrix columns in a warp, one 16-byte load).
    Triton gives consecutive loads to consecutive threads, so this order is the hardware's. No contracted
    axis spans warps, so the sums need no shared memory.

    Attributes:
        input_shape: The shape of the contracted indices, with 1 for the other axes.
        output_shape: The shape of the output indices, likewise.
    """

    input_shape: list[int]
    output_shape: list[int]

    @property
    def shape(self) -> list[int]:
        return list(map(max, self.input_shape, self.output_shape))

    def format_indices(self, index_shape: list[int]) -> str:
        """Return an expression for the input or output indices of a tile, with one row for each load."""
        loads = f"tl.arange(0, {math.prod(self.shape[:-1])})[:, None]"
        terms = []
        for axis, size in enumerate(index_shape[:-1]):
            if size > 1:
                coordinate = f"{loads} // {math.prod(self.shape[axis + 1 : -1])} % {size}"
                terms.append(f"{coordinate} * {math.prod(index_shape[axis + 1 :])}")
        if index_shape[-1] > 1:
            terms.append(f"tl.arange(0, {index_shape[-1]})[None, :]")
        return " + ".join(terms)


class ProductEmitter:
    """Emits the products of one kernel, which share its registers and its L1 cache.

    Attributes:
        warp_count: The number of warps that the tile layout is made for.
    """

    def __init__(self, emitter: VectorEmitter) -> None:
        self._emitter = emitter
        self.warp_count = _WARP_COUNTS[emitter.block_size]
        self._chunk_size = min(_CHUNK_SIZE, emitter.block_size)
        self._free_registers = _RESIDENT_WEIGHT_COUNTS[emitter.block_size] * WARP_SIZE * self.warp_count
        self._free_cache_bytes = _L1_CACHE_BYTES
        self._tile_count = 0

    def emit_product(
        self, inputs: list[str], pointer: str, output_count: int, is_transposed: bool
    ) -> list[str]:
        """Emit `concatenate(inputs) @ matrix`, for the units below `active_width` of each vector.

        Args:
            inputs: The variables that hold the vector operand.
            pointer: The variable that points to the row-major matrix.
            output_count: The number of vectors in the result.
            is_transposed: Whether the matrix's last axis is the contracted one.

        Returns:
            The variables that hold the result.
        """
        emitter = self._emitter
        width = emitter.width
        chunk_starts = range(0, width, self._chunk_size)
        self._tile_count += len(chunk_starts) * len(inputs) * output_count
        if self._tile_count > _MAX_TILE_COUNT:
            raise UnsupportedStepError(
                f"at width {width} its recurrent weights are too large: over {_MAX_TILE_COUNT} tiles"
            )

        prefix = emitter.create_variable()
        outputs = [emitter.create_variable() for _ in range(output_count)]
        input_stride = 1 if is_transposed else output_count * width
        output_stride = len(inputs) * width if is_transposed else 1
        layout = self._get_tile_layout(is_transposed)
        setup = [
            f"{prefix}_k = {layout.format_indices(layout.input_shape)}",
            f"{prefix}_n = {layout.format_indices(layout.output_shape)}",
            f"{prefix}_tile = {pointer} + ({prefix}_k * {input_stride} + {prefix}_n * {output_stride})",
        ]
        # Each thread accumulates its own terms. The sum across the threads of a warp is taken once.
        accumulator_shape = layout.shape[1:-1] if is_transposed else layout.shape[1:]
        body = [f"{name}_sum = tl.full({accumulator_shape}, 0, tl.float32)" for name in outputs]

        # In chunk order, so that the weights of a narrow trial get the registers and the cache.
        tile_lines: dict[tuple[int, int], list[str]] = {}
        for chunk_index, start in enumerate(chunk_starts):
            mask = f"{prefix}_mask{chunk_index}"
            setup.append(f"{mask} = ({prefix}_k < active_width - {start}) & ({prefix}_n < active_width)")
            for input_index, output_index in np.ndindex(len(inputs), output_count):
                lines = tile_lines.setdefault((start, input_index), [])
                offset = (input_index * width + start) * input_stride + output_index * width * output_stride
                tile = f"{prefix}_w{chunk_index}_{input_index}_{output_index}"
                load_arguments = f"{prefix}_tile + {offset}, {mask}, 0"
                if self._reserve_registers():
                    setup.append(f"{tile} = tl.load({load_arguments})")
                else:
                    policy = _CACHED_LOAD if self._reserve_cache(start) else _STREAMED_LOAD
                    lines.append(f"{tile} = tl.load({load_arguments}, {policy})")
                chunk = f"tl.reshape({prefix}_x{input_index}_{chunk_index}, {layout.input_shape})"
                term = f"tl.sum({chunk} * tl.reshape({tile}, {layout.shape}), 0)"
                if is_transposed:
                    term = f"tl.sum({term}, 3)"
                lines.append(f"{outputs[output_index]}_sum += {term}")

        # A gather stalls the loads, so as many inputs are gathered together as the registers allow.
        chunk_registers = len(chunk_starts) * layout.input_shape[0] * layout.input_shape[-1]
        tile_registers = output_count * self._chunk_size * emitter.block_size // (WARP_SIZE * self.warp_count)
        group_size = max(1, _PRODUCT_REGISTER_COUNT // (chunk_registers + tile_registers))
        for first_index in range(0, len(inputs), group_size):
            group = range(len(inputs))[first_index : first_index + group_size]
            for input_index in group:
                body += self._format_chunks(inputs[input_index], f"{prefix}_x{input_index}")
            for start in chunk_starts:
                lines = [line for input_index in group for line in tile_lines[start, input_index]]
                body += (
                    [f"if active_width > {start}:", *(f"    {line}" for line in lines)] if start else lines
                )

        for name in outputs:
            total = f"tl.reshape(tl.sum({name}_sum, {2 if is_transposed else 1}), [{emitter.block_size}])"
            # Without the gather, the sum's replicated layout would spread to the element-wise operations.
            body.append(f"{name} = tl.where(is_active, tl.gather({total}, units, 0), 0)")
        emitter.statements.append(Statement(outputs, body, setup))
        return outputs

    def _get_tile_layout(self, is_transposed: bool) -> _TileLayout:
        block_size = self._emitter.block_size
        columns_per_warp = self._chunk_size if is_transposed else block_size // self.warp_count
        threads_per_row = min(_THREADS_PER_ROW, columns_per_warp // _FLOATS_PER_LOAD)
        row_count = WARP_SIZE // threads_per_row
        column_count = threads_per_row * _FLOATS_PER_LOAD
        if is_transposed:
            return _TileLayout(
                [self._chunk_size // column_count, 1, 1, threads_per_row, _FLOATS_PER_LOAD],
                [1, block_size // row_count, row_count, 1, 1],
            )
        return _TileLayout(
            [self._chunk_size // row_count, 1, row_count, 1, 1],
            [1, block_size // column_count, 1, threads_per_row, _FLOATS_PER_LOAD],
        )

    def _format_chunks(self, name: str, prefix: str) -> list[str]:
        """Return lines that assign chunk n of the vector `name` to `{prefix}_{n}`.

        The gather passes the vector through shared memory once, from where each thread reads the elements
        that its tiles need. Triton cannot slice a tensor, so it is then split in halves repeatedly.
        """
        split_count = (self._emitter.block_size // self._chunk_size).bit_length() - 1
        gathered = f"tl.gather(tl.where(is_active, {name}, 0), units, 0)"
        reshaped = f"tl.reshape({gathered}, {[2] * split_count + [self._chunk_size]})"
        lines = [f"{prefix}_0 = tl.permute({reshaped}, {[split_count, *range(split_count)]})"]
        for level in range(split_count):
            lines += [
                f"{prefix}_{n}, {prefix}_{n + 2**level} = tl.split({prefix}_{n})" for n in range(2**level)
            ]
        return lines

    def _reserve_registers(self) -> bool:
        self._free_registers -= self._chunk_size * self._emitter.block_size
        return self._free_registers >= 0

    def _reserve_cache(self, start: int) -> bool:
        width = self._emitter.width
        self._free_cache_bytes -= np.float32().nbytes * width * min(self._chunk_size, width - start)
        return self._free_cache_bytes >= 0
