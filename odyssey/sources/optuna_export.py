"""A store as an Optuna study, for optuna-dashboard."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from odyssey.errors import OdysseyError
from odyssey.sources.optuna_studies import opened
from odyssey.space import Range, parse_param
from odyssey.store.reader import Folder, Store
from odyssey.store.schema import OUTCOMES


def export_optuna(folder: Folder, storage: Folder, *, study: str | None = None) -> int:
    """Add a store's trials to an Optuna storage, and return how many were new to it.

    The value is the study's objective, so that Optuna's best trial is not picked on the test set.

    Args:
        folder: the store.
        storage: a URL such as `sqlite:///study.db`, or the path of an SQLite file or a journal.
        study: the name that the study gets there; its own by default.
    """
    store = Store(folder)
    described = store.manifest["study"]
    name, rows = study or described["name"], [r for r in store.trials.to_pylist() if r["status"] != "failed"]
    distributions = _distributions(store)
    # Optuna cannot add choices to a category later, so the variants are part of this.
    identity = described | {"trials": None, "data": store.manifest["data"]["sha256"]}
    with opened(str(storage), writable=True) as target:
        if name not in optuna.get_all_study_names(target):
            target.create_new_study([optuna.study.StudyDirection.MINIMIZE], name)
            optuna.load_study(study_name=name, storage=target).set_user_attr("odyssey", identity)
        exported = optuna.load_study(study_name=name, storage=target)
        if exported.user_attrs.get("odyssey") != identity:
            raise OdysseyError(f"The storage has a different study named '{name}'. Give another --study.")
        known = {tuple(trial.user_attrs.get("key", ())) for trial in exported.get_trials(deepcopy=False)}
        new = [row for row in rows if store.key_of(row) not in known]
        exported.add_trials(_trial(row, store, distributions) for row in new)
    return len(new)


def _trial(row: dict[str, Any], store: Store, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    used = {name: distribution for name, distribution in distributions.items() if row[name] is not None}
    outcomes = {name: row[name] for name in OUTCOMES if row[name] is not None and name != store.objective}
    return optuna.trial.create_trial(
        state=TrialState.FAIL if row[store.objective] is None else TrialState.COMPLETE,
        value=row[store.objective],
        params={name: row[name] for name in used},
        distributions=used,
        user_attrs={"key": list(store.key_of(row))} | outcomes,
    )


def _distributions(store: Store) -> dict[str, BaseDistribution]:
    """For each setting that can vary, one that covers every variant's."""
    found: dict[str, BaseDistribution] = {"variant": CategoricalDistribution(store.variants)}
    for name, by_variant in store.settings.items():
        entries = [_unbound(entry, store) for entry in by_variant.values()]
        if name == "hidden_size" and len(entries) < len(store.variants):
            continue  # it follows from param_budget
        values = sorted({value for entry in entries for value in _extremes(entry)})
        if ranges := [param for param in map(parse_param, entries) if isinstance(param, Range)]:
            kind: Any = IntDistribution if ranges[0].integer else FloatDistribution
            found[name] = kind(values[0], values[-1], log=ranges[0].scale == "log" and values[0] > 0)
        elif len(values) > 1:
            found[name] = CategoricalDistribution(values)
    return found


def _unbound(entry: Any, store: Store) -> Any:
    is_bound = isinstance(entry, dict) and "same_as" in entry
    return store.manifest["study"]["params"][entry["same_as"]] if is_bound else entry


def _extremes(entry: Any) -> list[Any]:
    if not isinstance(entry, dict):
        return [entry]
    return entry.get("choices") or entry.get("each") or [entry["low"], entry["high"]]
