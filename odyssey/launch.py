"""A study file in; a store and its report out."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from odyssey.datasets.summary import Summary, summarise
from odyssey.search.devices import restrict_jax_to_cpu
from odyssey.search.execution import CHECKPOINT_SECONDS, Resources
from odyssey.search.origins import study_and_data
from odyssey.search.planning import plan
from odyssey.search.runner import Plan, Runner, tidy
from odyssey.store.files import REPORT
from odyssey.store.locks import Shard, locked
from odyssey.store.status import Status, status
from odyssey.training.backend_check import BackendMode


@dataclass(frozen=True)
class Run:
    """A finished run. It can stand for its store's path: `odyssey.query(run, sql)`."""

    folder: Path
    report: Path  # where it goes: of shards that share a store, the last to end writes it
    status: Status

    def __fspath__(self) -> str:
        return str(self.folder)


@restrict_jax_to_cpu()
def run(
    study: str | Path | Mapping[str, Any],
    *,
    data: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    trials: int | None = None,
    variants: str | Iterable[Any] | None = None,
    set: Mapping[str, Any] | Iterable[str] | None = None,
    workers: int | None = None,
    population: int | None = None,
    shard: str | tuple[int, int] | None = None,
    scheduler: str | None = None,
    checkpoint: float = CHECKPOINT_SECONDS,
    backend: BackendMode = "auto",
    report: bool = True,
    dry_run: bool = False,
    quiet: bool = False,
) -> Run | Plan:
    """Run the trials of `study` that the store `out` lacks, and write its report.

    Args:
        study: a study file, a bundled study's name, or a dict in the form of the file.
        data: keys for `[data]`, and with them any arrays (`x`, `y` and so on) or a `table`.
        out: the store's folder; `results/<name>` by default.
        trials: the total to reach for each variant, in place of the file's.
        variants: the variants to run, in place of the file's.
        set: changes to the file, such as `{"stop.max_epochs": 5}`.
        workers: the number of processes; one per usable core, or per GPU, by default.
        population: the most trials that a worker trains at once; by default 1 on a CPU.
        shard: run only this part of the trials, such as "2/8".
        scheduler: a Dask scheduler's address or file, to run on its workers.
        checkpoint: the seconds between checkpoints of a trial in progress.
        backend: the time loop. "auto" uses a generated GPU kernel where it agrees with the XLA loop and is
            faster, "kernel" wherever it agrees, and "xla" never.
        report: whether to write the report, which takes seconds.
        dry_run: write nothing, and return the plan with a measured estimate of its time.
        quiet: show no progress.
    """
    resources, part = Resources(workers, population, scheduler, checkpoint, backend), Shard.parse(shard)
    resolved, dataset = study_and_data(study, data, trials, variants, set)
    folder = Path("results", resolved.name) if out is None else Path(out).expanduser()
    planned = [trial for trial in plan(resolved, dataset) if trial.is_in(part)]
    if dry_run:
        return Runner(resolved, dataset, planned, folder, quiet).dry_run(resources)
    with locked(folder, part) as claim:
        writer = Runner(resolved, dataset, planned, folder, quiet).run(claim, resources)
        with claim.turn():
            if claim.is_alone:
                tidy(writer)
                if report:
                    from odyssey.reporting import page  # slow to import

                    page.report(folder)
            claim.lock.release()  # within the turn, so that of two shards that end together one is the last
    return Run(folder, folder / REPORT, status(folder))


@restrict_jax_to_cpu()
def data(
    study: str | Path | Mapping[str, Any],
    *,
    data: Mapping[str, Any] | None = None,
    set: Mapping[str, Any] | Iterable[str] | None = None,
) -> Summary:
    """Read and check a study's data, and train nothing. The result's `dataset` has the arrays."""
    resolved, dataset = study_and_data(study, data, changes=set)
    return summarise(str(resolved.data), dataset)
