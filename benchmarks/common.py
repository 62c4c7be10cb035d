"""What the benchmarks share."""

import os
import platform
from importlib.metadata import version
from pathlib import Path


def pin(cores):
    """Keep this process, and those that it starts, on these cores. Linux only."""
    os.sched_setaffinity(0, cores)


def cores():
    return sorted(os.sched_getaffinity(0))


def print_machine(*packages):
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(": ")[2] for line in lines if "model name" in line), platform.machine())
    versions = ", ".join(f"{name} {version(name)}" for name in ("jax", *packages))
    print(
        f"{processor}, {len(cores())} cores in use; Python {platform.python_version()}, {versions}",
        flush=True,
    )
