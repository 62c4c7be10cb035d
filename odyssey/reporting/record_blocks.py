"""The report's record of a search: its best trials, and where it came from."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from odyssey.analysis.repeats import summarise_repeats
from odyssey.analysis.shares import Importance
from odyssey.analysis.trials import Trials
from odyssey.reporting.block import Block
from odyssey.reporting.tables import Table
from odyssey.reporting.variant_figures import learning_curves
from odyssey.store.reader import Store
from odyssey.store.schema import chosen_by
from odyssey.store.status import status_of

_BEST = 10
_REPEATS = (
    "The result's mean and deviation over n seeds, with the mean's 95% interval. "
    "“search” is the one result that the search itself gave for these settings."
)


def best_blocks(trials: Trials, by: str | None, select: str | None, settings: list[str]) -> Iterator[Block]:
    """Each variant's best trial, or the ten best of a search with no variants."""
    if not (ranking := trials.ranking(select)):
        return
    column, losses = ranking
    order = np.argsort(losses, kind="stable")
    order = order[np.isfinite(losses[order])]
    places = np.sort(np.unique(trials.labels(by)[order], return_index=True)[1]) if by else slice(_BEST)
    best, store = trials.rows.take(order[places]), trials.results.store
    if not len(best):
        return
    if store:
        yield Block(
            "learning",
            "Learning curves",
            _curves(store, best, by),
            f"The best trials, by {chosen_by(column)}.",
        )
    numbers = [name for name in ("trial", "number", "trial_id", "run_id") if trials.results.find(name)]
    names = [
        *[by] * bool(by),
        *numbers[:1],
        column,
        trials.objective,
        *settings,
        *["n_params", "epochs"] * bool(store),
    ]
    shown = {trials.results.column(str(name)): str(name) for name in names}
    rows = list(zip(*(best[name].to_pylist() for name in shown), strict=True))
    title = f"Each variant's best trial, by {column}" if by else f"The best trials, by {column}"
    yield Block("best", title, Table(list(shown.values()), rows))


def _curves(store: Store, best: pa.Table, by: str | None) -> Any:
    epochs, curves = store.epochs(best), {}
    # In the study's order, which gives each variant the same line in every figure.
    for trial in sorted(best.to_pylist(), key=lambda trial: store.variants.index(trial["variant"])):
        own = epochs.filter(np.all([epochs[name].to_numpy() == trial[name] for name in store.key], axis=0))
        name = str(trial[by]) if by else " ".join(str(trial[name]) for name in store.key)
        curves[name] = own["epoch"].to_numpy(), own[store.objective].to_numpy()
    if store.objective == "train_loss":
        return learning_curves(curves, "training loss", log=True)
    return learning_curves(curves, f"validation {store.manifest['data']['metric']}".partition(",")[0])


def repeat_blocks(store: Store) -> Iterator[Block]:
    if rows := summarise_repeats(store):
        yield Block("repeats", "The best settings, on fresh seeds", Table.of(rows), _REPEATS)


def provenance_blocks(trials: Trials, found: Importance) -> Iterator[Block]:
    rows = [[name, description] for name, description in found.settings.items()]
    if store := trials.results.store:
        rows += _provenance(store, set(found.settings))
    rows.append(["Analysis", f"Odyssey {version('odyssey-lstm')}. {' '.join(trials.notes)}"])
    yield Block("provenance", "The search", Table(["item", "value"], rows))
    if store:
        columns = ["variant", "planned", "ok", "diverged", "failed", "waiting"]
        counts = [[row[name] for name in columns] for row in status_of(store).variants]
        yield Block("counts", "Trials", Table(columns, counts))


def _provenance(store: Store, described: set[str]) -> Iterator[list[str]]:
    study, data = store.manifest["study"], store.manifest["data"]
    others = {name: param for name, param in study["params"].items() if name not in described}
    yield ["Other settings", _settings(others)]
    for variant in study["variants"]:
        if variant["name"] != variant["base"] or len(variant) > 2:
            yield [
                variant["name"],
                _settings({key: value for key, value in variant.items() if key != "name"}),
            ]
    patience = f"{study['stop']['patience']} without a gain in {chosen_by(store.objective)}"
    stop, pairing = study["stop"], "paired" if study["paired"] else "independent"
    yield [
        "Stop",
        f"at {stop['max_epochs']} epochs, or after more than {patience}",
    ]
    yield ["Draws", f"{study['sampler']}, {pairing} across variants, seed {study['seed']}"]
    origin = f"{data['credit']}. Licence: {data['licence']}" if data["credit"] else _settings(study["data"])
    yield ["Data", f"{origin}. Hash {data['sha256'][:16]}"]
    for name, cell in store.manifest.get("cells", {}).items():
        yield [f"Source of {name}", f"{', '.join(cell['files'])}. Hash {cell['sha256'][:16]}"]
    for number, run in enumerate(store.manifest["runs"], 1):
        versions = ", ".join(f"{name} {release}" for name, release in run["versions"].items())
        machine = f"{run['workers']} x {run['device']}, {run['system']}; {run['precision']}"
        # Runs of store format 1 may have no record of their backends.
        backends = {
            name for phases in run.get("backends", {}).values() for names in phases.values() for name in names
        }
        if backends:
            machine += f"; time loops: {', '.join(sorted(backends))}"
        yield [f"Run {number}", f"{run['started']}, {machine}; {versions}"]


def _settings(params: dict[str, Any]) -> str:
    def text(param: Any) -> str:
        return f"({_settings(param)})" if isinstance(param, dict) else str(param)

    return ", ".join(f"{name} = {text(param)}" for name, param in params.items())
