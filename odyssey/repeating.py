"""Each variant's best settings again, on seeds that had no part in choosing them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

from odyssey.analysis.repeats import summarise_repeats
from odyssey.analysis.settings import listed
from odyssey.errors import OdysseyError
from odyssey.search.devices import restrict_jax_to_cpu
from odyssey.search.execution import Resources, workforce
from odyssey.search.origins import StudySource, restore, variant_named
from odyssey.search.planning import plan
from odyssey.search.progress import Display
from odyssey.search.sampling import derive_seed
from odyssey.search.trials import Key, Trial, rows
from odyssey.store.locks import locked
from odyssey.store.reader import Folder, Store
from odyssey.store.writer import write_repeats
from odyssey.training.trial import Seeds

MOST_SEEDS = 1000


@restrict_jax_to_cpu()
def repeat(
    folder: Folder,
    *,
    seeds: int = 10,
    variants: str | Iterable[str] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    study: StudySource | None = None,
    data: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> list[dict[str, Any]]:
    """Rerun each variant's best trial, and return its test metric's mean and 95% interval.

    Args:
        folder: the store. The runs go into its `repeats` table, which no analysis of the search reads.
        seeds: the total to reach. Each has its own initial weights, noise and order of the data.
        variants: those to repeat; all by default.
        workers: the number of processes; one per usable core, or per GPU, by default.
        scheduler: a Dask scheduler's address or file, to run on its workers.
        study: the study file, if its data or cells are not where they were.
        data: the arrays or the table, if the study ran on some.
        quiet: show no progress.
    """
    if not isinstance(seeds, Integral) or not 2 <= seeds <= MOST_SEEDS:
        raise OdysseyError(f"An interval takes from 2 to {MOST_SEEDS:,} seeds, not {seeds!r}.")
    resources = Resources(workers, scheduler=scheduler)
    with locked(Store(folder).folder):
        store = Store(folder)
        chosen = [variant_named(store, name) for name in listed(variants)] or store.variants
        best = [store.key_of(row) for row in store.best() if row["variant"] in chosen]
        if not best:
            raise OdysseyError(f"{folder} has no trial with a validation metric to repeat.")
        done = {(*store.key_of(row), row["seed"]) for row in store.repeats().to_pylist()}
        if missing := {(*key, seed) for key in best for seed in range(seeds)} - done:
            _run(store, missing, resources, study, data, quiet)
            from odyssey.reporting.page import report  # slow to import

            report(store.folder)
    return [row for row in summarise_repeats(store) if row["variant"] in chosen]


def _run(
    store: Store,
    keys: set[Key],
    resources: Resources,
    source: StudySource | None,
    data: Mapping[str, Any] | None,
    quiet: bool,
) -> None:
    study, dataset = restore(store, {key[0] for key in keys}, source, data)
    best = {trial.key: trial for trial in plan(study, dataset, {key[:-1] for key in keys})}
    trials = [_on_seed(best[key[:-1]], key[-1], study.seed) for key in sorted(keys)]
    recorded, failures = store.repeats().to_pylist(), 0
    with (
        Display(trials, [], len(trials), quiet, study.objective) as display,
        workforce(dataset, resources, len(trials), display.note) as opened,
    ):
        for ended in opened.train(trials, study.stop, store.folder):
            for trial, outcome in ended:
                row = rows(study.name, trial, outcome)[0] | {"seed": trial.repeat}
                recorded += [] if isinstance(outcome, str) else [row]
                failures += isinstance(outcome, str)
                display.advance(trial, row)
            write_repeats(store, recorded)
    if failures:
        raise OdysseyError(f"{failures} of the runs failed. Running them again retries them.")


def _on_seed(trial: Trial, number: int, study_seed: int) -> Trial:
    seeds = Seeds(derive_seed(trial.seeds.own, "repeat", number), derive_seed(study_seed, "order", number))
    return replace(trial, seeds=seeds, repeat=number)
