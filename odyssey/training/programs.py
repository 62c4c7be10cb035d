"""The compiled programs: an epoch of training, and the scoring of a block."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax import Array, lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from odyssey.networks.padding import zero_padding
from odyssey.training.feed import Frames, Grid, Layout
from odyssey.training.forward import BatchResult, run_batch
from odyssey.training.noise import Noise
from odyssey.training.optimizers import Rates, Rule
from odyssey.training.packing import Batch

# XLA's autotuner would take most of the compile time, and would hold the GPU while another population
# trains. Without it, cuBLAS selects the products' algorithms, and the result does not depend on timing.
GPU_COMPILER_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}


class Own(NamedTuple):
    """What stays the same through a trial."""

    fixed: Any  # the network's arrays that are not trained
    masks: Any  # which weights are not padding
    seed: Any  # of its noise
    active_width: Any  # the units whose weights a kernel reads


class Programs:
    """The programs of one population's shape. They are freed with this object.

    Each is written for one trial, and takes a grid, that trial's arrays, and the arrays that all share.
    """

    spread: NamedSharding | None  # of the members' arrays
    copied: NamedSharding | None  # of the data

    def __init__(
        self, graph: Any, layout: Layout, rule: Rule, places: int, devices: int, platform: str
    ) -> None:
        self._mesh = Mesh(np.array(jax.local_devices()[:devices]), ["members"])
        self.spread, self.copied = NamedSharding(self._mesh, P("members")), NamedSharding(self._mesh, P())
        if devices == 1:
            self.spread = self.copied = None
        self._places, self._precision = places, rule.precision
        self._jit = partial(jax.jit, compiler_options=GPU_COMPILER_OPTIONS if platform == "gpu" else None)
        self.start = self._jit(
            jax.vmap(lambda weights, rates: rule.build(rates).init(weights)), out_shardings=self.spread
        )
        self.choose = self._jit(
            jax.vmap(lambda is_better, *both: jax.tree.map(partial(jnp.where, is_better), *both))
        )
        self.train = self._for_all(partial(train_epoch, graph, layout, rule))
        self.score = self._for_all(partial(score, graph, layout))

    def _for_all(self, program: Callable[..., Any]) -> Any:
        def on_device(grid: Grid, own: Any, shared: Any) -> Any:
            if self._places > self._mesh.size:
                return jax.vmap(lambda own: program(grid, *own, *shared))(own)
            # Mapped, a lone member's products would become batched ones, which are slower.
            return jax.tree.map(lambda a: a[None], program(grid, *jax.tree.map(lambda a: a[0], own), *shared))

        def everywhere(grid: Grid, own: Any, shared: Any) -> Any:
            run = partial(on_device, grid)
            if self._mesh.size > 1:
                specs = P("members"), P()
                run = jax.shard_map(run, mesh=self._mesh, in_specs=specs, out_specs=specs[0], check_vma=False)
            with jax.default_matmul_precision(self._precision):
                return run(own, shared)

        return self._jit(everywhere, static_argnums=0)


def train_epoch(
    graph: Any,
    layout: Layout,
    rule: Rule,
    grid: Grid,
    weights: Any,
    memory: optax.OptState,
    own: Own,
    rates: Rates,
    epoch: Array,
    frames: Frames,
    batches: Batch,
) -> tuple[Any, optax.OptState, Array]:
    """One update per batch. Returns the weights, the optimiser's memory and each batch's summed loss."""
    fixed, masks, seed, active_width = own
    optimizer, noise = rule.build(rates), Noise.of(rule, rates, seed, epoch)

    def loss(steps: int, weights: Any, batch: Batch, state: Any) -> tuple[Array, Any]:
        """Summed over frames and outputs, and averaged over the batch's sequences."""
        network = nnx.merge(graph, weights, fixed)
        if layout.stream:  # taken here, so that a learned initial state gets its gradient
            is_first = batch.starts[0] == 0
            state = jax.tree.map(partial(jnp.where, is_first), network.initial_state(grid.lanes), state)
        total, state, _ = run_batch(
            layout.head.loss, layout, grid, steps, network, frames, batch, state, noise, active_width
        )
        return total / (batch.lengths > 0).sum(), (total, state)

    by_bucket = [jax.grad(partial(loss, steps), has_aux=True) for steps in grid.buckets]

    def update(carried: tuple[Any, optax.OptState, Any], batch: Batch) -> tuple[Any, Array]:
        weights, memory, state = carried
        bucket = (batch.steps > jnp.array(grid.buckets)).sum()
        gradients, (total, state) = lax.switch(bucket, by_bucket, weights, batch, state)
        changes, memory = optimizer.update(zero_padding(gradients, masks), memory, weights)
        return (optax.apply_updates(weights, changes), memory, state), total

    state = nnx.merge(graph, weights, fixed).initial_state(grid.lanes) if layout.stream else None
    (weights, memory, _), losses = lax.scan(update, (weights, memory, state), batches)
    return weights, memory, losses


def score(
    graph: Any, layout: Layout, grid: Grid, weights: Any, own: Own, state: Any, frames: Frames, batch: Batch
) -> BatchResult:
    """Sum the metric over one evaluation batch."""
    network = nnx.merge(graph, weights, own.fixed)
    steps = grid.buckets[0]
    return run_batch(
        layout.head.metric, layout, grid, steps, network, frames, batch, state, active_width=own.active_width
    )
