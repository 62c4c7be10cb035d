"""The variables that tune a process for training. They must be set before JAX starts."""

import os

# An unknown flag aborts XLA; these exist in JAX 0.10.2 to 0.12.2.
_XLA_CPU_FLAGS = (
    # Compile a whole time loop as one kernel. Not unrolling it saves a fifth of the compile time.
    "--xla_backend_extra_options="
    "xla_cpu_small_while_loop_byte_threshold=1000000,xla_cpu_disable_loop_unrolling=1 "
    # Leave products and sums to the kernel library, but not the element-wise work around them.
    "--xla_cpu_experimental_ynn_fusion_type=dot,reduce"
)
# While a background thread traces, the training thread waits this long for the GIL after each call.
GIL_SWITCH_INTERVAL_SECONDS = 2e-4


def training_environment(one_core: bool = True) -> dict[str, str]:
    """A process that drives an accelerator keeps its threads, which compile and copy for it."""
    shared = {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "XLA_FLAGS": f"{_XLA_CPU_FLAGS} {os.environ.get('XLA_FLAGS', '')}",
        "JAX_ENABLE_X64": "0",
    }
    # PJRT_NPROC is the size of XLA's thread pool.
    return shared | dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS") * one_core, "1")
