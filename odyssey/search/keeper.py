"""Keep the weights of each variant's best trial, as the trials come in."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from odyssey.datasets.sequences import Dataset
from odyssey.models.file import Card, write_model
from odyssey.search.trials import Key, Trial, file_stem
from odyssey.store.files import MODELS
from odyssey.store.reader import Store
from odyssey.store.schema import objective_of
from odyssey.training.trial import Result

_NAME = re.compile(r".*-[0-9a-f]{12}\.safetensors")


def model_path(folder: Path, key: Key) -> Path:
    return folder / MODELS / f"{file_stem(key)}.safetensors"


def prune_models(store: Store) -> None:
    """Remove those that a kill left behind, or a shard that knew of no better. Only when alone."""
    kept = {model_path(store.folder, store.key_of(row)) for row in store.best()}
    for path in set((store.folder / MODELS).glob("*")) - kept:
        if _NAME.fullmatch(path.name):
            path.unlink()


def card_of(trial: Trial, result: Result, manifest: dict[str, Any], dataset: Dataset) -> Card:
    assert result.best and result.best.valid_metric is not None
    variant = next(variant for variant in manifest["study"]["variants"] if variant["name"] == trial.variant)
    return Card(
        study=manifest["study"]["name"],
        trial=str(trial),
        cell=variant["base"],
        cell_sha256=manifest.get("cells", {}).get(trial.variant, {}).get("sha256"),
        settings=trial.settings.to_dict() | trial.own,
        task=dataset.task,
        inputs=dataset.inputs,
        outputs=dataset.outputs,
        image=dataset.image,
        codec=dataset.codec,
        valid_metric=result.best.valid_metric,
        test_metric=result.test_metric,
    )


class Keeper:
    """Use it only while the store is locked. Of equal trials, the lowest number is the best."""

    def __init__(
        self, folder: Path, manifest: dict[str, Any], dataset: Dataset, stored: list[dict[str, Any]]
    ) -> None:
        self._folder, self._manifest, self._dataset = folder, manifest, dataset
        self._objective = objective_of(manifest)
        self._best: dict[Key, tuple[float, int]] = {}
        for row in stored:
            if row[self._objective] is not None:
                group, rank = (
                    tuple(row[name] for name in manifest["key"][:-1]),
                    (row[self._objective], row["trial"]),
                )
                self._best[group] = min(rank, self._best.get(group, rank))

    @contextmanager
    def keeping(self, trial: Trial, outcome: Result | str) -> Iterator[None]:
        """Around the recording of a trial, so that the store's best always has its weights."""
        if isinstance(outcome, str) or outcome.best is None:
            yield
            return
        group = trial.key[:-1]
        rank, beaten = (getattr(outcome.best, self._objective), trial.number), self._best.get(group)
        if is_best := beaten is None or rank < beaten:
            card = card_of(trial, outcome, self._manifest, self._dataset)
            write_model(model_path(self._folder, trial.key), card, outcome.weights)
            self._best[group] = rank
        yield
        if is_best and beaten:
            model_path(self._folder, (*group, beaten[1])).unlink(missing_ok=True)
