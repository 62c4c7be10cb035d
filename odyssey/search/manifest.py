"""What a store records about its study, and whether a run may add to it."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from odyssey.cells.own import Source
from odyssey.datasets.baselines import trivial_baseline, trivial_loss
from odyssey.datasets.choice import catalogue
from odyssey.datasets.sequences import KINDS, Dataset
from odyssey.errors import OdysseyError
from odyssey.search.execution import Workforce
from odyssey.search.study import Study
from odyssey.search.trials import Trial, key_columns
from odyssey.store.files import MANIFEST
from odyssey.store.locks import Shard
from odyssey.store.schema import objective_of
from odyssey.training.settings import DEFAULTS
from odyssey.zoo import describe


def manifest(study: Study, dataset: Dataset) -> dict[str, Any]:
    """The manifest of a store that holds `study` alone."""
    name = None if dataset.description else study.data.name
    entry = catalogue()[name] if name else {"description": dataset.description or str(study.data)}
    sources = {v.name: v.cell.cell for v in study.variants if isinstance(v.cell.cell, Source)}
    return {
        "study": study.to_dict(),
        "key": key_columns(study),
        "planned": {variant.name: study.trials * study.n_levels for variant in study.variants},
        "descriptions": {
            v.name: describe(v.base)
            for v in study.variants
            if v.name not in sources and (v.name == v.base or not v.params)
        },
        "cells": {name: {"sha256": s.sha256, "files": dict(s.files)} for name, s in sources.items()},
        "data": {
            "sha256": dataset.digest(),
            "metric": KINDS[dataset.task].metric,
            "task": dataset.task,
            "baseline": trivial_baseline(dataset)._asdict() | {"train_loss": trivial_loss(dataset)},
            **{field: entry.get(field) for field in ("description", "credit", "licence")},
        },
        "runs": [],
    }


def extended(stored: dict[str, Any] | None, fresh: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The manifest of the store in `folder`, once a run has added to it."""
    return (
        fresh
        if stored is None
        else combined(stored, fresh, f"{folder} holds a different study, so nothing was run")
    )


def combined(stored: dict[str, Any], fresh: dict[str, Any], refusal: str) -> dict[str, Any]:
    """The manifest of a store with the trials of both."""
    earlier = stored["study"]
    before, now = _by_name(earlier), _by_name(fresh["study"])
    both = [name for name in now if name in before]
    differences = list(_differences(_identity(stored, both), _identity(fresh, both), ""))
    differences += [
        f"variants.{name}: the source of {now[name]['base']} has changed; {MANIFEST} has the stored one"
        for name in both
        if stored.get("cells", {}).get(name) != fresh.get("cells", {}).get(name)
    ]
    if differences:
        raise OdysseyError(
            f"{refusal}:\n"
            + "".join(f"  {line}\n" for line in differences)
            + "Choose another folder with --out, or undo these changes."
        )
    # The order, and so the baseline, changes only with a run of all the variants and more.
    variants = now if before.keys() < now.keys() else before | now
    planned = {name: max(stored["planned"].get(name, 0), fresh["planned"].get(name, 0)) for name in variants}
    study = fresh["study"] | {
        "variants": list(variants.values()),
        "trials": max(earlier["trials"], fresh["study"]["trials"]),
    }
    runs = stored["runs"] + [run for run in fresh["runs"] if run not in stored["runs"]]
    merged = {key: stored.get(key, {}) | fresh.get(key, {}) for key in ("descriptions", "cells")}
    return fresh | merged | {"study": study, "planned": planned, "runs": runs}


def provenance(workforce: Workforce, trials: list[Trial], shard: Shard) -> dict[str, Any]:
    """The record of one run. It names no host, user or path, so that a store can be published."""
    precisions = " or ".join(sorted({trial.settings.precision for trial in trials}))
    software = workforce.pool.software
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": str(workforce.pool.device),
        "precision": f"float32, with products in {precisions}",
        "workers": len(workforce.pool.workers()),
        "population": workforce.sizing.most,
        "backends": {},  # filled in as they are selected
        "shard": "{}/{}".format(*shard),
        "system": software["system"],
        "versions": software["versions"] | {name: version(name) for name in ("optuna", "pyarrow")},
    }


def _by_name(study: dict[str, Any]) -> dict[str, Any]:
    return {variant["name"]: variant for variant in study["variants"]}


def _identity(manifest: dict[str, Any], variants: list[str]) -> dict[str, Any]:
    """What a trial's result depends on: not the number of trials or variants, or a file's name."""
    study = manifest["study"]
    # A setting that is newer than the store counts as its default.
    params = DEFAULTS | study["params"]
    defined = _by_name(study)
    crossed = {name: p for name, p in study["params"].items() if isinstance(p, dict) and "each" in p}
    return study | {
        "objective": objective_of(manifest),
        "trials": None,
        "params": params | {name: {"each": sorted(p["each"])} for name, p in crossed.items()},
        "variants": {name: defined[name] for name in variants},
        "data": {"name": study["data"].get("name"), "sha256": manifest["data"]["sha256"]},
    }


def _differences(stored: Any, given: Any, path: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(given, dict):
        for key in stored | given:
            yield from _differences(stored.get(key), given.get(key), f"{path}.{key}" if path else key)
    elif stored != given:
        was, now = ("not set" if value is None else json.dumps(value) for value in (stored, given))
        yield f"{path}: {was} in the store, {now} now"
