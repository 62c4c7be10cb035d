"""Trials of one compiled shape, in step on a device. A single trial is a population of one."""

from bisect import bisect_left
from collections.abc import Callable, Collection
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from flax import nnx
from jax import Array

from odyssey.cells.init import blank
from odyssey.engine.backends.base import LoopBackend
from odyssey.engine.backends.gpu_kernel import GpuKernel
from odyssey.engine.backends.xla_loop import XlaLoop
from odyssey.engine.jaxpr import drop_leading_axes
from odyssey.networks.base import Shape
from odyssey.networks.padding import Padding
from odyssey.networks.weights import Weights, names, parts
from odyssey.training.feed import Feed, Grid, Layout, Split
from odyssey.training.forward import BatchResult
from odyssey.training.optimizers import Rates, Rule
from odyssey.training.packing import Batch
from odyssey.training.programs import Own, Programs
from odyssey.training.trial import Member, shape_of

# With a kernel, only the products outside the time loops run over a bucket's padding. Up to this much more
# of it, one bucket is preferred, because the epoch is then one program and one call.
_MAX_SINGLE_BUCKET_PADDING_RATIO = 2

# Consecutive updates that one call of the training program runs.
Segment = tuple[Grid, Batch]
# From a trial and its unpadded initial weights, to the weights that it starts from instead.
WeightTransform = Callable[[Member, Any], Any]


class Form(NamedTuple):
    """The part of a population's compilation key that does not affect its results."""

    width: int
    places: int = 1  # its members, and copies of the last to fill up
    devices: int = 1  # that it is spread over
    platform: str = "cpu"
    train_backend: LoopBackend = XlaLoop()
    eval_backend: LoopBackend = XlaLoop()

    def reset_backends(self) -> "Form":
        """Return this form with the XLA loop of its platform as both backends."""
        xla_loop = XlaLoop(is_accelerator=self.platform != "cpu")
        return self._replace(train_backend=xla_loop, eval_backend=xla_loop)

    @property
    def has_kernel(self) -> bool:
        return isinstance(self.train_backend, GpuKernel) or isinstance(self.eval_backend, GpuKernel)


class _Newborn:
    """A member's first arrays, and where they lie in the population's wider ones."""

    def __init__(
        self,
        member: Member,
        shape: Shape,
        wider: tuple[Any, Any, Any] | None,
        width: int,
        transform_weights: WeightTransform | None,
    ) -> None:
        network, seed = member.born(shape)
        _, weights, fixed = own = parts(network)
        self.graph, like_weights, like_fixed = wider or own
        self.n_params = sum(array.size for array in jax.tree.leaves(weights))
        self.unchanging = dict(zip(names(fixed), map(np.asarray, jax.tree.leaves(fixed)), strict=True))
        self.padding = Padding(weights, like_weights, shape.width, width)
        self.weights = self.padding.widen(
            transform_weights(member, weights) if transform_weights else weights
        )
        self.own = Own(
            Padding(fixed, like_fixed, shape.width, width).widen(fixed),
            self.padding.masks,
            seed,
            np.int32(self.padding.active_width),
        )


class Population:
    """Every array has an axis of members first. Nothing is summed over it, so no member touches another.

    The arrays move to the device at their first use. Until then, a population can be built and compiled
    while another one occupies the device.
    """

    def __init__(
        self, members: list[Member], feed: Feed, form: Form, transform_weights: WeightTransform | None = None
    ) -> None:
        self.members, self.feed, self.form = members, feed, form
        shapes = [shape_of(member.settings, feed) for member in members]
        cell, settings, _ = members[0]
        wider = parts(cell.build(shapes[0]._replace(width=form.width), blank())) if cell.paddable else None
        self._born = [
            _Newborn(member, shape, wider, form.width, transform_weights)
            for member, shape in zip(members, shapes, strict=True)
        ]
        sizes = form.width, settings.batch_size, settings.truncation
        self.programs = _programs(
            self._born[0].graph,
            feed.layout,
            Rule.of(settings),
            form.places,
            form.devices,
            form.platform,
            sizes,
        )

    @cached_property
    def own(self) -> Own:
        padding_slots = [self._born[-1].own._replace(active_width=np.int32(0))] * (
            self.form.places - len(self._born)
        )
        return self._stacked([born.own for born in self._born] + padding_slots)

    @cached_property
    def _training_constants(self) -> Own:
        """`own`, with an active width of zero for the members that have stopped."""
        return self.own

    @cached_property
    def weights(self) -> Any:
        return self._stacked([born.weights for born in self._born])

    @cached_property
    def best(self) -> Any:
        """Each member's weights at its best epoch. Before its first `keep`, they are arbitrary."""
        return self.weights

    @cached_property
    def memory(self) -> Any:
        return self.programs.start(self.weights, self._rates(1))

    def _stacked(self, trees: list[Any]) -> Any:
        filled = trees + trees[-1:] * (self.form.places - len(trees))
        return jax.device_put(jax.tree.map(lambda *arrays: np.stack(arrays), *filled), self.programs.spread)

    def _rates(self, epoch: int) -> Rates:
        rates = [Rates.at(member.settings, epoch) for member in self.members]
        return Rates(*np.array(rates + rates[-1:] * (self.form.places - len(rates))).T)

    def make_segments(
        self, epoch: int, backend: LoopBackend, update_count: int | None = None
    ) -> list[Segment]:
        """Divide the first `update_count` updates of `epoch`, by default all, into calls of the program.

        A program with several length buckets branches at each update, and a GPU would then wait for the host
        to read the branch index. So on a GPU the host selects the bucket, and enqueues one call per update.
        """
        _, settings, seeds = self.members[0]
        grid, batches = self.feed.epoch(seeds.order, epoch, settings.batch_size, settings.truncation)
        grid = grid._replace(backend=backend)
        if self.form.platform == "gpu" and isinstance(backend, GpuKernel):
            mean_bucket = self.feed.get_mean_bucket(settings.batch_size, settings.truncation)
            if grid.buckets[-1] <= _MAX_SINGLE_BUCKET_PADDING_RATIO * mean_bucket:
                grid = grid._replace(buckets=grid.buckets[-1:])
        batches = Batch(*(column[:update_count] for column in batches))
        if self.form.platform != "gpu" or len(grid.buckets) == 1:
            return [(grid, batches)]
        segments = []
        for index, step_count in enumerate(batches.steps):
            bucket = grid.buckets[bisect_left(grid.buckets, step_count)]
            batch = Batch(*(column[index : index + 1] for column in batches))
            segments.append((grid._replace(buckets=(bucket,)), batch))
        return segments

    def run_segments(self, segments: list[Segment], epoch: int) -> tuple[Any, Any, list[Array]]:
        """Enqueue the updates of `segments`, without waiting for them or changing the population.

        Returns:
            The new weights, the new optimizer state, and each segment's losses, of shape (slots, updates).
        """
        weights, optimizer_state, losses = self.weights, self.memory, []
        rates = self._rates(epoch) if len(segments) == 1 else jax.device_put(self._rates(epoch))
        frames = self.feed.frames_on(self.programs.copied)
        for grid, batches in segments:
            weights, optimizer_state, segment_losses = self.programs.train(
                grid, (weights, optimizer_state, self._training_constants, rates), (epoch, frames, batches)
            )
            losses.append(segment_losses)
        return weights, optimizer_state, losses

    def train_epoch(self, epoch: int) -> list[float]:
        """Train on every sequence once. Returns each member's mean loss per prediction along the way."""
        segments = self.make_segments(epoch, self.form.train_backend)
        self.weights, self.memory, losses = self.run_segments(segments, epoch)
        totals = np.concatenate(jax.device_get(losses), axis=1, dtype=float).sum(axis=1)
        return (totals / max(self.feed.predictions, 1)).tolist()[: len(self.members)]

    def evaluate_batch(
        self, batch: Batch, backend: LoopBackend, weights: Any = None, state: Any = None
    ) -> BatchResult:
        """Enqueue one evaluation batch: for `weights`, or else for the members still in training."""
        weights, constants = (
            (self.weights, self._training_constants) if weights is None else (weights, self.own)
        )
        frames = self.feed.frames_on(self.programs.copied)
        grid = self.feed.scoring._replace(backend=backend)
        return self.programs.score(grid, (weights, constants, state), (frames, batch))

    def score(self, split: Split, weights: Any = None) -> list[float]:
        """Each member's metric, pooled over a split; by default of its current weights."""
        totals, state = [], None
        for block in split.blocks:
            total, state, _ = self.evaluate_batch(block, self.form.eval_backend, weights, state)
            totals.append(total)
        means = np.array(totals, float).sum(axis=0) / max(split.predictions, 1)
        return list(map(self.feed.layout.head.pooled, means.tolist()[: len(self.members)]))

    def deactivate_members(self, indices: Collection[int]) -> None:
        """Let kernels skip the products of members that have stopped. Only their best weights stay valid."""
        if indices:
            active_widths = np.array(self._training_constants.active_width)
            active_widths[list(indices)] = 0
            self._training_constants = self.own._replace(
                active_width=jax.device_put(active_widths, self.programs.spread)
            )

    def trace_training(self, segments: list[Segment]) -> list[jax.stages.Traced]:
        """Trace each program that `run_segments(segments)` calls. This allocates nothing on the device."""
        weights, constants = self._get_array_types()
        rates = self._rates(1)
        start = self.programs.start.trace(weights, rates)
        optimizer_state = self._get_stacked_types(drop_leading_axes(start.out_info, 1))
        frames = self.feed.frames_on(self.programs.copied)
        return [start] + [
            self.programs.train.trace(
                grid, (weights, optimizer_state, constants, rates), (1, frames, batches)
            )
            for grid, batches in dict(segments).items()
        ]

    def trace_evaluation(self, backend: LoopBackend) -> jax.stages.Traced:
        """Trace the program that evaluates a split's first batch. This allocates nothing on the device."""
        shared = self.feed.frames_on(self.programs.copied), self.feed.valid.blocks[0]
        grid = self.feed.scoring._replace(backend=backend)
        return self.programs.score.trace(grid, (*self._get_array_types(), None), shared)

    def trace_selection(self) -> jax.stages.Traced:
        """Trace the program that `keep` calls."""
        weights, _ = self._get_array_types()
        return self.programs.choose.trace(np.zeros(self.form.places, bool), weights, weights)

    def _get_array_types(self) -> tuple[Any, Own]:
        return self._get_stacked_types((self._born[0].weights, self._born[0].own))

    def _get_stacked_types(self, member_arrays: Any) -> Any:
        def get_stacked_type(array: Any) -> jax.ShapeDtypeStruct:
            dtype = jax.dtypes.canonicalize_dtype(array.dtype)
            return jax.ShapeDtypeStruct(
                (self.form.places, *array.shape), dtype, sharding=self.programs.spread
            )

        return jax.tree.map(get_stacked_type, member_arrays)

    def keep(self, improved: list[bool]) -> None:
        """Take these members' current weights as their best."""
        if all(improved):
            self.best = self.weights
        elif any(improved):
            self.best = self.programs.choose(np.resize(improved, self.form.places), self.weights, self.best)

    def n_params(self, member: int) -> int:
        return self._born[member].n_params

    def named(self, member: int, weights: Any) -> Weights:
        """Without their padding, and with the arrays that are not trained."""
        born, own = self._born[member], jax.tree.map(lambda array: np.asarray(array)[member], weights)
        return dict(zip(names(own), born.padding.narrow(own), strict=True)) | born.unchanging

    def saved(self, member: int) -> list[np.ndarray]:
        """All that it takes to go on."""
        own = jax.tree.map(lambda array: np.asarray(array)[member], (self.weights, self.best, self.memory))
        narrow = self._born[member].padding.narrow
        return jax.tree.leaves(
            jax.tree.map(lambda x: narrow(x) if _is_weights(x) else x, own, is_leaf=_is_weights)
        )

    def restore(self, saved: list[list[np.ndarray]]) -> None:
        like = self.weights, self.best, self.memory
        structure = jax.tree.structure(like)
        trees = [
            jax.tree.map(
                lambda x, born=born: born.padding.widen(x) if _is_weights(x) else x,
                jax.tree.unflatten(structure, arrays),
                is_leaf=_is_weights,
            )
            for born, arrays in zip(self._born, saved, strict=True)
        ]
        self.weights, self.best, self.memory = self._stacked(trees)


def _is_weights(node: Any) -> bool:
    """An optimiser's memory is counters, and trees in the shape of the weights."""
    return isinstance(node, nnx.State)


@lru_cache(maxsize=4)
def _programs(
    graph: Any, layout: Layout, rule: Rule, places: int, devices: int, platform: str, sizes: tuple[int, ...]
) -> Programs:
    """Only the last few shapes keep their programs, or memory would grow with every one compiled."""
    return Programs(graph, layout, rule, places, devices, platform)
