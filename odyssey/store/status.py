"""How far a study has got."""

from dataclasses import dataclass
from typing import Any

from odyssey.store.locks import is_locked
from odyssey.store.reader import Folder, Store


@dataclass(frozen=True)
class Status:
    study: str
    metric: str
    running: bool
    trials: int  # the most that was asked for, per variant
    variants: list[dict[str, Any]]  # the counts, and the best trial
    baseline: dict[str, Any] | None = None  # a trivial predictor's name, and its valid and test metrics

    def count(self, column: str) -> int:
        return sum(row[column] for row in self.variants)


def status(folder: Folder) -> Status:
    """Count a store's trials by variant and outcome."""
    return status_of(Store(folder))


def status_of(store: Store) -> Status:
    results = list(dict.fromkeys([store.objective, "valid_metric", "test_metric"]))
    columns = [*store.key, "status", *results]
    by_variant: dict[str, list[dict[str, Any]]] = {variant: [] for variant in store.variants}
    for row in store.trials.select(columns).to_pylist():
        by_variant[row["variant"]].append(row)

    def summary(variant: str, rows: list[dict[str, Any]]) -> dict[str, Any]:
        scored = [row for row in rows if row[store.objective] is not None]
        best = min(scored, key=lambda row: row[store.objective], default=dict.fromkeys(columns))
        planned = store.manifest["planned"][variant]
        return {
            "variant": variant,
            "planned": planned,
            **{kind: sum(row["status"] == kind for row in rows) for kind in ("ok", "diverged", "failed")},
            "waiting": planned - len(rows),
            **{f"best_{column}": best[column] for column in store.key[1:]},
            **{column: best[column] for column in results},
        }

    return Status(
        store.manifest["study"]["name"],
        store.manifest["data"]["metric"],
        is_locked(store.folder),
        store.manifest["study"]["trials"],
        [summary(variant, rows) for variant, rows in by_variant.items()],
        store.manifest["data"].get("baseline"),
    )
