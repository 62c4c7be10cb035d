"""Bring a store up to what its study asks for: run whatever is missing."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from odyssey.datasets.sequences import Dataset
from odyssey.errors import abridged
from odyssey.search.backend_selection import BackendRecord
from odyssey.search.checkpoints import prune_checkpoints
from odyssey.search.estimate import Estimate, estimate
from odyssey.search.execution import Resources, Workforce, workforce
from odyssey.search.keeper import Keeper, prune_models
from odyssey.search.manifest import extended, manifest, provenance
from odyssey.search.origins import remember
from odyssey.search.progress import Display
from odyssey.search.study import Study
from odyssey.search.trials import Trial, key_columns, rows
from odyssey.search.workers import usable_cores
from odyssey.store.files import MANIFEST, read_manifest, write_manifest
from odyssey.store.locks import Claim
from odyssey.store.reader import Store
from odyssey.store.writer import Writer


@dataclass(frozen=True)
class Plan:
    """What a run would do."""

    study: Study
    folder: Path
    total: int
    missing: int
    programs: int
    workers: int
    estimate: Estimate
    device: str = "cpu"
    backends: BackendRecord = field(default_factory=dict)  # those of each variant's first population


class Runner:
    """Compares a study's trials, or a shard's, with the store. Nothing is written before `run`."""

    def __init__(
        self, study: Study, dataset: Dataset, trials: list[Trial], folder: Path, quiet: bool
    ) -> None:
        self.study, self.dataset, self.trials, self.folder = study, dataset, trials, folder
        store = Store(folder) if (folder / MANIFEST).exists() else None
        self._fresh = manifest(study, dataset)
        self.manifest = extended(store.manifest if store else None, self._fresh, folder)
        key = key_columns(study)
        self.stored: list[dict[str, Any]] = (
            store.trials.select([*key, "status", study.objective]).to_pylist() if store else []
        )
        statuses = {tuple(row[column] for column in key): row["status"] for row in self.stored}
        self.failed = {key for key, status in statuses.items() if status == "failed"}
        self.missing = [trial for trial in trials if statuses.get(trial.key, "failed") == "failed"]
        self.display = Display(self.missing, self.stored, len(trials), quiet, study.objective)

    def dry_run(self, resources: Resources) -> Plan:
        counts = self.study, self.folder, len(self.trials), len(self.missing)
        if not self.missing:
            return Plan(*counts, 0, 0, Estimate(0, 0))
        with workforce(self.dataset, resources, len(self.missing), self.display.note) as opened:
            crews = [crew for queue in opened.build_queues(self.missing, self.study.stop) for crew in queue]
            programs = len({(crew.trials[0].kin, crew.form) for crew in crews})
            opened.selector.check_variants(crews, opened.pool, opened.sizing)
            variants = dict.fromkeys(trial.variant for trial in self.missing)
            backends = {variant: deepcopy(opened.selector.record[variant]) for variant in variants}
            workers, device = len(opened.pool.workers()), opened.pool.device
            shares_cores = not (device.is_accelerator or resources.scheduler)
            parallel = min(workers, len(crews), usable_cores() if shares_cores else workers)
            seconds = estimate(crews, programs, opened, self.study.stop, parallel)
        return Plan(*counts, programs, workers, seconds, str(device), backends)

    def run(self, claim: Claim, resources: Resources) -> Writer:
        note = self.display.note
        remember(self.study, self.manifest["data"]["sha256"])
        if not self.missing:
            note(f"The {len(self.trials)} trials asked for are in {self.folder} already.")
            return self._writer(claim, [])
        share = f", shard {claim.shard.number} of {claim.shard.of}," * (claim.shard.of > 1)
        counts = f"{len(self.missing)} of the {len(self.trials)} trials"
        note(f"Running {counts} of '{self.study.name}'{share} into {self.folder}.")
        for text in self._notes():
            note(text)
        with workforce(self.dataset, resources, len(self.missing), note) as opened:
            run_record = provenance(opened, self.missing, claim.shard)
            writer = self._writer(claim, [run_record])
            note(str(opened))
            self.record(opened, writer, partial(self._store_backends, claim, run_record))
        return writer

    def _store_backends(self, claim: Claim, run_record: dict[str, Any], backends: BackendRecord) -> None:
        """Update `run_record`, in memory and in the stored manifest, if `backends` has changed."""
        if backends == run_record["backends"]:
            return
        with claim.turn():
            stored = read_manifest(self.folder / MANIFEST)
            stored["runs"][stored["runs"].index(run_record)]["backends"] = backends
            write_manifest(self.folder / MANIFEST, stored)
        run_record["backends"] = deepcopy(backends)

    def _writer(self, claim: Claim, runs: list[dict[str, Any]]) -> Writer:
        with claim.turn():  # another shard may have changed the manifest since it was read
            stored = read_manifest(self.folder / MANIFEST) if (self.folder / MANIFEST).exists() else None
            self.manifest = extended(stored, self._fresh, self.folder)
            self.manifest["runs"] += runs
            writer = Writer(self.folder, self.manifest)
            if claim.is_alone:
                tidy(writer)
        return writer

    def record(
        self, opened: Workforce, writer: Writer, store_backends: Callable[[BackendRecord], None]
    ) -> None:
        keeper = Keeper(self.folder, self.manifest, self.dataset, self.stored)
        with (
            self.display,
            closing(opened.train(self.missing, self.study.stop, self.folder, self.failed)) as batches,
        ):
            for ended in batches:
                store_backends(opened.selector.record)
                made = [rows(self.study.name, trial, outcome) for trial, outcome in ended]
                with ExitStack() as stack:
                    for trial, outcome in ended:
                        stack.enter_context(keeper.keeping(trial, outcome))
                    writer.append([row for row, _ in made], [epoch for _, epochs in made for epoch in epochs])
                for (trial, _), (row, _) in zip(ended, made, strict=True):
                    self.display.advance(trial, row)

    def _notes(self) -> list[str]:
        """What was decided for the user, about their own data and cells."""
        notes, codec = list(self.dataset.notes), self.dataset.codec
        if not self.study.data.name:
            notes.insert(
                0,
                f"Inputs: {abridged(codec.features or codec.source_tokens or codec.labels)}.",
            )
        if slow := dict.fromkeys(trial.variant for trial in self.missing if not trial.kind.paddable):
            notes.append(
                f"Compiled for each width, as spare units could change their results: {', '.join(slow)}."
            )
        return notes


def tidy(writer: Writer) -> None:
    """Only when no other shard is writing."""
    writer.compact()
    store = Store(writer.folder)
    prune_models(store)
    prune_checkpoints(store)
