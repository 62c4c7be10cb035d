"""Compile a generated kernel to PTX for XLA to launch, or run it in Triton's interpreter."""

import hashlib
import linecache
import threading
from collections.abc import Callable
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special
import triton
from jax import Array
from triton.backends.compiler import GPUTarget
from triton.language.extra import libdevice
from triton.runtime.interpreter import TensorHandle

from odyssey.engine.backends.kernel_emitter import LIBDEVICE_FUNCTIONS
from odyssey.engine.backends.kernel_products import WARP_SIZE
from odyssey.engine.backends.kernel_source import KERNEL_NAME, KernelSource

_POINTER_TYPES = {"float32": "*fp32", "int32": "*i32", "bool": "*i1"}
# A driver rejects PTX that is newer than itself. Version 8.0, of CUDA 12.0, covers every GPU up to Hopper.
_OLDEST_PTX_VERSION = 80
# The compiler calls `ast.parse`, which is not thread-safe in Python 3.11. The interpreter keeps its program
# index in global state, and patches `triton.language` while it runs.
_triton_lock = threading.Lock()


class CompiledKernel(NamedTuple):
    ptx: str
    shared_memory_bytes: int


def launch_kernel(
    kernel: KernelSource,
    block_count: int,
    inputs: list[Any],
    shapes: list[jax.ShapeDtypeStruct],
    compute_capability: int,
) -> list[Array]:
    """Emit the XLA custom call that launches `block_count` thread blocks of `kernel`."""
    dtypes = tuple(str(array.dtype) for array in (*inputs, *shapes))
    compiled = compile_kernel(kernel.text, dtypes, kernel.warp_count, compute_capability)
    # Triton appends pointers to scratch memory, which these kernels do not use.
    scratch_shapes = [jax.ShapeDtypeStruct((4,), np.float32)] * (
        compiled.ptx.count(".param .u64") - len(dtypes)
    )
    dimensions = dict.fromkeys(("grid_y", "grid_z", "block_y", "block_z"), 1) | {
        "grid_x": block_count,
        "block_x": WARP_SIZE * kernel.warp_count,
        "shared_mem_bytes": compiled.shared_memory_bytes,
    }
    # XLA's own target for a PTX kernel. Unlike jax-triton, it is available on Python 3.11.
    call = jax.ffi.ffi_call("__gpu$xla.gpu.ptx", shapes + scratch_shapes)
    attributes = {name: np.int32(size) for name, size in dimensions.items()}
    outputs = call(*inputs, name=KERNEL_NAME, kernel_type="ptx", kernel_data=compiled.ptx, **attributes)
    return list(outputs[: len(shapes)])


@lru_cache(maxsize=256)
def compile_kernel(
    text: str, dtypes: tuple[str, ...], warp_count: int, compute_capability: int
) -> CompiledKernel:
    """Compile the source `text`, whose parameters point to `dtypes`. This needs no GPU or CUDA toolkit."""
    # XLA aligns every buffer to at least 16 bytes.
    alignments = {(index,): [["tt.divisibility", 16]] for index in range(len(dtypes))}
    options = {
        "num_warps": warp_count,
        "num_stages": 1,
        "enable_fp_fusion": True,
        "ptx_version": _OLDEST_PTX_VERSION if compute_capability <= 90 else None,
    }
    with _triton_lock:
        function = _load_function(text, libdevice)
        signature = dict(zip(function.arg_names, map(_POINTER_TYPES.get, dtypes), strict=True))
        source = triton.compiler.ASTSource(function, signature, attrs=alignments)
        compiled = triton.compile(source, GPUTarget("cuda", compute_capability, WARP_SIZE), options)
    return CompiledKernel(compiled.asm["ptx"], compiled.metadata.shared)


def interpret_kernel(
    kernel: KernelSource, block_count: int, inputs: list[Any], shapes: list[jax.ShapeDtypeStruct]
) -> list[Array]:
    """Run `kernel` on the host. TRITON_INTERPRET=1 must have been set before Triton was imported."""
    ufuncs = {name: getattr(np, name, None) or getattr(scipy.special, name) for name in LIBDEVICE_FUNCTIONS}
    host_libdevice = SimpleNamespace(**{name: _wrap_ufunc(ufunc) for name, ufunc in ufuncs.items()})
    # Each call of a jitted function patches `triton.language` again, which would double the time.
    function = _load_function(kernel.text.replace("tl.sum(", "tl.sum.fn("), host_libdevice)

    def run_blocks(*arrays: Any) -> list[np.ndarray]:
        with _triton_lock, np.errstate(all="ignore"):
            # An element that the kernel does not write stays NaN.
            outputs = [np.full(shape.shape, np.nan).astype(shape.dtype) for shape in shapes]
            host_inputs = [np.array(array, order="C") for array in arrays]
            function[(block_count,)](*map(_make_pointer, host_inputs + outputs))
        return outputs

    return list(jax.pure_callback(run_blocks, shapes, *inputs))


def _make_pointer(array: np.ndarray) -> Any:
    """Return the interpreter's pointer to `array`. Its own conversion accepts only PyTorch's tensors."""
    pointer_type = triton.language.str_to_ty(_POINTER_TYPES[array.dtype.name], None)
    handle = TensorHandle(np.array([array.ctypes.data], np.uint64), pointer_type)
    return triton.language.tensor(handle, pointer_type)


def _wrap_ufunc(ufunc: Callable[..., np.ndarray]) -> Callable[..., Any]:
    """Adapt a NumPy function to the interpreter's tensors. The interpreter has no libdevice."""

    def apply_ufunc(*tensors: Any) -> Any:
        result = ufunc(*(tensor.handle.data for tensor in tensors))
        return triton.language.tensor(TensorHandle(result, tensors[0].handle.dtype), tensors[0].type)

    return apply_ufunc


def _load_function(text: str, math_library: Any) -> Any:
    """Triton reads a kernel's source through `inspect`, so `text` is registered in `linecache`."""
    filename = f"{KERNEL_NAME}_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace = {"__name__": __name__, "tl": triton.language, "libdevice": math_library}
    exec(compile(text, filename, "exec"), namespace)
    return triton.jit(namespace[KERNEL_NAME])
