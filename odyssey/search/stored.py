"""One of a store's trials, brought back: its settings, its data and its weights."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from odyssey.datasets.sequences import Dataset
from odyssey.errors import OdysseyError, unknown
from odyssey.models.file import Card, read_model
from odyssey.networks.weights import Weights
from odyssey.search.devices import restrict_jax_to_cpu
from odyssey.search.execution import Resources, workforce
from odyssey.search.keeper import card_of, model_path
from odyssey.search.origins import StudySource, restore, variant_named
from odyssey.search.planning import plan
from odyssey.search.study import Study
from odyssey.search.trials import Trial
from odyssey.store.reader import Store
from odyssey.store.schema import label

Levels = Mapping[str, Any] | Iterable[str] | None


class Stored:
    """The best of the trials that match. Its data is read only if it is needed."""

    def __init__(
        self,
        store: Store,
        variant: str | None,
        number: int | None,
        levels: Levels,
        source: StudySource | None,
        data: Mapping[str, Any] | None,
    ) -> None:
        self.store, self._source, self._data = store, source, data
        self.row = _chosen(store, variant, number, levels)
        self.key = store.key_of(self.row)

    @cached_property
    @restrict_jax_to_cpu()
    def restored(self) -> tuple[Study, Dataset, Trial]:
        study, dataset = restore(self.store, [self.row["variant"]], self._source, self._data)
        (trial,) = plan(study, dataset, {self.key})
        return study, dataset, trial

    @restrict_jax_to_cpu()
    def model(self) -> tuple[Card, Weights]:
        store, row = self.store, self.row
        if (kept := model_path(store.folder, self.key)).exists():
            return read_model(kept)
        study, dataset, trial = self.restored
        print(f"Training {trial} again, as its weights were not kept.", file=sys.stderr)
        with workforce(dataset, Resources(), 1, partial(print, file=sys.stderr)) as opened:
            [[(_, result)]] = opened.train([trial], replace(study.stop, max_epochs=row["best_epoch"]))
        if isinstance(result, str):
            raise OdysseyError(f"{trial} failed. {result}")
        if result.best is None:
            raise OdysseyError(f"{trial} diverged at once this time, on another machine or version.")
        card = card_of(trial, result, store.manifest, dataset)
        if card.valid_metric != row["valid_metric"]:
            print(
                f"Its validation metric is {card.valid_metric:.6g}, "
                f"and the store has {row['valid_metric']:.6g}: "
                "a population, or another machine or version, does not repeat a trial exactly.",
                file=sys.stderr,
            )
        return card, result.weights


def _chosen(store: Store, variant: str | None, number: int | None, levels: Levels) -> dict[str, Any]:
    pairs = (
        levels.items() if isinstance(levels, Mapping) else [text.partition("=")[::2] for text in levels or []]
    )
    wanted = {str(name).strip(): value for name, value in pairs}
    if foreign := wanted.keys() - set(store.key[1:-1]):
        raise OdysseyError(unknown("`each` setting", foreign.pop(), store.key[1:-1]))
    if not len(store.trials):
        raise OdysseyError(f"{store.folder} has no finished trial yet.")
    name = None if variant is None else variant_named(store, variant)
    rows = [
        row
        for row in store.trials.select([*store.key, "train_loss", "valid_metric", "best_epoch"]).to_pylist()
        if name in (None, row["variant"])
        and number in (None, row["trial"])
        and all(_same(row[setting], value) for setting, value in wanted.items())
    ]
    if not (scored := [row for row in rows if row["valid_metric"] is not None]):
        asked = label(name or "", wanted, number).strip().removesuffix(" None")  # type: ignore[arg-type]
        fault = "diverged in its first epoch or failed, so it has no model" if rows else "is not in the store"
        raise OdysseyError(f"{store.folder}: {asked} {fault}.")
    return min(scored, key=lambda row: (row[store.objective], store.variants.index(row["variant"])))


def _same(stored: Any, given: Any) -> bool:
    try:
        return float(stored) == float(given)
    except ValueError:
        return str(stored).lower() == str(given).strip().lower()
