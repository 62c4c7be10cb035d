"""Train a population for a while. Between stints it is plain arrays, to be stored, moved or regrouped."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from odyssey.training.backend_check import PopulationSpec
from odyssey.training.feed import Feed
from odyssey.training.population import Form
from odyssey.training.prefetch import PopulationLoader
from odyssey.training.settings import Stop
from odyssey.training.trial import Member, Progress, Result, finite

# Returning a job to the scheduler takes seconds. After the first trial stops, the job continues for at
# least this long, so that more results are returned together.
MIN_RESULT_BATCHING_SECONDS = 20.0


@dataclass(frozen=True)
class Stint:
    members: list[Member]
    form: Form
    stop: Stop
    progress: list[Progress] | None = None  # all at the same epoch
    seconds: float = math.inf  # it ends with the first epoch after this long
    fewest: int = 0  # it ends when only this many are still training
    last_shrink_epoch: float = math.inf  # after this epoch, `fewest` no longer applies
    result_batching_seconds: float = MIN_RESULT_BATCHING_SECONDS
    next_population: PopulationSpec | None = None  # the one to compile meanwhile

    def run(self, loader: PopulationLoader, is_stop_requested: Callable[[], bool]) -> list[Result | Progress]:
        return run_stint(self, loader.feed, is_stop_requested, loader)


def run_stint(
    stint: Stint,
    feed: Feed,
    is_recalled: Callable[[], bool] = lambda: False,
    loader: PopulationLoader | None = None,
) -> list[Result | Progress]:
    """The result of each member that has stopped, and the progress of each that has not."""
    lap = time.perf_counter()
    deadline = lap + stint.seconds
    loader = loader or PopulationLoader(feed)
    population = loader.take_population(stint.members, stint.form)
    if stint.next_population:
        loader.prefetch_population(stint.next_population)
    if stint.progress:
        population.restore([own.arrays for own in stint.progress])
    progress = [
        replace(p, history=list(p.history), arrays=[])
        for p in stint.progress or [Progress()] * len(stint.members)
    ]
    live, epoch = list(range(len(progress))), len(progress[0].history)
    while True:
        epoch, epoch_began = epoch + 1, time.perf_counter()
        losses, metrics = population.train_epoch(epoch), population.score(feed.valid)
        now, improved = time.perf_counter(), [False] * len(progress)
        for n in live:  # each is charged its share of the time
            improved[n] = progress[n].record(
                losses[n], metrics[n], (now - epoch_began) / len(live), stint.stop.objective
            )
            progress[n].seconds += (now - lap) / len(live)
        population.keep(improved)
        stopped = {n for n in live if progress[n].has_stopped(stint.stop)}
        population.deactivate_members(stopped)
        live, lap = [n for n in live if n not in stopped], now
        if len(live) < len(progress):
            deadline = min(deadline, now + stint.result_batching_seconds)
        min_live_count = stint.fewest if epoch <= stint.last_shrink_epoch else 0
        if len(live) <= min_live_count or now >= deadline or is_recalled():
            break

    ended = [own for n, own in enumerate(progress) if n not in live and own.best]
    tests = population.score(feed.test, population.best) if ended else []
    share = (time.perf_counter() - lap) / max(len(ended), 1)

    def outcome(n: int, own: Progress) -> Result | Progress:
        if n in live:
            return replace(own, arrays=population.saved(n))
        if own.best is None:
            return Result(True, population.n_params(n), own.history, None, None, own.seconds)
        test, weights = finite(tests[n]), population.named(n, population.best)
        diverged = own.history[-1].diverged or test is None
        return Result(
            diverged, population.n_params(n), own.history, own.best, test, own.seconds + share, weights
        )

    return [outcome(n, own) for n, own in enumerate(progress)]
