"""Compile a JSB epoch for an H100, on a machine without one, and count its kernel launches and spills.

It needs only the `cuda` extra. The last line of its output is JSON.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
from common import cores, print_machine
from jax.experimental import topologies
from jsb_workload import load_jsb
from triton.backends.nvidia.compiler import get_ptxas

from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.engine.backends.triton_runtime import compile_kernel
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.training.feed import Feed
from odyssey.training.population import Form, Population
from odyssey.training.settings import Settings
from odyssey.training.trial import Member, Seeds
from odyssey.zoo import built_in

COMPUTE_CAPABILITY = 90
H100_DESCRIPTION = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84942979072
  registers_per_core_limit: 65536 registers_per_block_limit: 65536 cuda_compute_capability { major: 9 }
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 10 } device_description_str: "NVIDIA H100 80GB HBM3"
"""
# These HLO instructions only rename buffers or mark an order. Every other one is counted as a launch.
FREE_OPCODES = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "copy-done", "async-done"}


@jax.tree_util.register_static
@dataclass(frozen=True)
class RecordingKernel(GpuKernel):
    """Collects the arguments of `compile_kernel` during tracing, and compiles nothing."""

    kernels: set = field(default_factory=set, hash=False)

    def launch_kernel(self, kernel, block_count, inputs, shapes):
        dtypes = tuple(str(array.dtype) for array in (*inputs, *shapes))
        self.kernels.add((kernel.text, dtypes, kernel.warp_count, self.compute_capability))
        return [jnp.zeros(shape.shape, shape.dtype) for shape in shapes]


def build_population(feed, variant, width, slot_count):
    declared = built_in(variant)
    cell = declared.blueprint.given(Settings().to_dict() | declared.defaults)
    member = Member(cell, Settings(width, input_noise=0.3), Seeds(0))
    return Population([member], feed, Form(width, slot_count, platform="gpu"))


def compile_epoch(population, backend):
    """Return the optimized HLO of each program that an epoch calls."""
    topology = topologies.get_topology_desc(platform="cuda", target_config=H100_DESCRIPTION, topology="1x1x1")
    population.programs.spread = jax.NamedSharding(jax.sharding.Mesh(topology.devices, ["members"]), jax.P())
    _, *programs = population.trace_training(population.make_segments(1, backend))
    return [program.lower().compile().as_text() for program in programs]


def parse_computations(hlo):
    """Map the name of each computation, "ENTRY" for the main one, to its instructions as (opcode, text)."""
    computations = {}
    for entry, name, body in re.findall(r"^(ENTRY )?%(\S+) .*\{\n((?:.+\n)+?)\}", hlo, re.MULTILINE):
        computations[entry.strip() or name] = re.findall(r"%\S+ = .*? ([a-z][\w-]*)\((.*)", body)
    return computations


def list_launches(computations, name):
    """Return a computation's launches outside its loops, and the same for each loop's iteration."""
    launch_count, loops = 0, []
    for opcode, text in computations[name]:
        if opcode == "conditional" or (opcode == "while" and "known_trip_count" not in text):
            raise SystemExit(f"The host would wait for the GPU at a `{opcode}` in {name}.")
        if opcode == "while":  # with a known trip count, the condition does not run
            loops.append(list_launches(computations, re.search(r"body=%([\w.-]+)", text)[1]))
        elif opcode == "call":
            inner_count, inner_loops = list_launches(computations, re.search(r"to_apply=%([\w.-]+)", text)[1])
            launch_count += inner_count
            loops += inner_loops
        elif opcode not in FREE_OPCODES:
            launch_count += 1
    return launch_count, loops


def count_update_launches(hlo):
    """Return the launches of one update outside its time loops, and those of one step of all of them."""
    launch_count, loops = list_launches(parse_computations(hlo), "ENTRY")
    is_whole_epoch = len(loops) == 1  # otherwise it is one update, with a forward and a backward loop
    if is_whole_epoch:
        launch_count, loops = loops[0]
    return launch_count, sum(count for count, _ in loops)


def measure_registers(kernel):
    """Return the registers of each thread, and the bytes that it spills, as ptxas reports them."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kernel.ptx").write_text(compile_kernel(*kernel).ptx, encoding="utf-8")
        command = [get_ptxas(COMPUTE_CAPABILITY).path, "-v", "-arch=sm_90a", "kernel.ptx"]
        report = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stderr
    return [int(re.search(rf"(\d+) {label}", report)[1]) for label in ("registers", "bytes spill stores")]


def list_kernels(population):
    backend = RecordingKernel(population.form.width, COMPUTE_CAPABILITY)
    population.trace_training(population.make_segments(1, backend))
    population.trace_evaluation(backend)
    return backend.kernels


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variant", default="V")
    parser.add_argument("--width", type=int, default=200, help="of the population whose launches are counted")
    parser.add_argument("--trials", type=int, default=50, help="in that population")
    parser.add_argument("--spill-widths", type=int, nargs="+", default=list(range(24, 201, 8)))
    options = parser.parse_args()
    print_machine("triton")
    dataset, description = load_jsb()
    feed = Feed(dataset)
    print(f"{options.trials} trials of {options.variant} at width {options.width}, on {description}")

    counts = {}
    for name, backend in ("kernel", GpuKernel(options.width, COMPUTE_CAPABILITY)), ("xla", XlaLoop(True)):
        programs = compile_epoch(
            build_population(feed, options.variant, options.width, options.trials), backend
        )
        counts[name] = list(map(max, zip(*map(count_update_launches, programs), strict=True)))
        print("{}: {} launches per update, and {} per time step".format(name, *counts[name]), flush=True)
    if counts["kernel"][1]:
        raise SystemExit("The kernel backend left a time loop to XLA.")

    spill_bytes = {}
    with ThreadPoolExecutor(len(cores())) as executor:
        reports = {
            width: executor.map(
                measure_registers, list_kernels(build_population(feed, options.variant, width, 2))
            )
            for width in options.spill_widths
        }
        for width, report in reports.items():
            register_count, spill_bytes[width] = map(max, zip(*report, strict=True))
            print(
                f"width {width}: {register_count} registers, {spill_bytes[width]} bytes spilled", flush=True
            )
    summary = {
        "kernel_launches_per_update": counts["kernel"][0],
        "xla_launches_per_step": counts["xla"][1],
        "spill_bytes": max(spill_bytes.values()),
    }
    print(json.dumps(summary))


if __name__ == "__main__":
    main()
