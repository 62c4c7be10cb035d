"""Find this machine's accelerators without taking hold of them, and share them out among workers."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import jax
from jax._src.xla_bridge import backends_are_initialized  # JAX has no public test that leaves them closed
from jax.extend.backend import clear_backends

from odyssey.search.jobs import has_accelerator_plugin
from odyssey.training.sizing import Device

_DEVICE_FILES = Path("/dev")


def may_have_devices() -> bool:
    """Whether it is worth starting JAX to ask. XLA's flag makes simulated devices of the CPU."""
    named = os.environ.get("JAX_PLATFORMS") not in (None, "", "cpu")
    return named or has_accelerator_plugin() or "platform_device_count" in os.environ.get("XLA_FLAGS", "")


def share_out(found: Device) -> list[dict[str, str]]:
    """Each worker's variables. A GPU gets a process to itself; a TPU's cores belong to one process."""
    if found.platform != "gpu" or found.count == 1:
        return [{}]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(found.count)))
    return [{"CUDA_VISIBLE_DEVICES": name.strip()} for name in visible.split(",")[: found.count]]


def idle_card_advice() -> str | None:
    """For when the trials are about to run on the CPU, though nobody asked for that."""
    declined = os.environ.get("JAX_PLATFORMS") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") in (
        "",
        "-1",
    )
    if declined or not any(_DEVICE_FILES.glob("nvidia[0-9]*")):
        return None
    if has_accelerator_plugin():
        advice = "Check that the installed plugin supports it."
    else:
        advice = "Install JAX's CUDA plugin."
    return (
        f"This machine has an NVIDIA GPU that JAX cannot see. {advice} "
        "For Turing or later, with driver 580 or later: pip install '.[cuda]'. "
        "For an earlier driver or GPU, such as a V100: pip install '.[cuda12]'."
    )


@contextmanager
def restrict_jax_to_cpu() -> Iterator[None]:
    """Keep JAX off the accelerator, which the workers need, while this process builds and checks cells.

    JAX opens every platform at its first computation. If that has not happened yet, it opens only the CPU
    here, and is reset afterwards, so that the caller can still use the accelerator.
    """
    platforms = jax.config.values["jax_platforms"]
    if platforms == "cpu" or not (platforms or has_accelerator_plugin()) or backends_are_initialized():
        yield
        return
    jax.config.update("jax_platforms", "cpu")
    try:
        yield
    finally:
        jax.config.update("jax_platforms", platforms)
        clear_backends()
