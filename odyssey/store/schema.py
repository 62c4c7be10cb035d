"""The columns of the two tables."""

from typing import Any

import pyarrow as pa

_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_LEADING: dict[str, type] = {"study": str, "variant": str, "trial": int, "status": str}
OUTCOMES: dict[str, type] = {"n_params": int, "epochs": int, "best_epoch": int}
OUTCOMES |= dict.fromkeys(("train_loss", "valid_metric", "test_metric", "seconds"), float) | {"error": str}
_EPOCH = {"epoch": int, "train_loss": float, "valid_metric": float, "seconds": float}
RESERVED = {*_LEADING, *OUTCOMES, *_EPOCH, "seed", "store", "name", "base", "params"}


def settings_by_variant(study: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """For each setting, its entry in each variant that sets it. A width that a budget decides has none."""
    found: dict[str, dict[str, Any]] = {"hidden_size": {}}
    for variant in study["variants"]:
        for name, entry in (study["params"] | variant).items():
            derived = name == "hidden_size" and variant.get("param_budget")
            if name not in ("name", "base") and not derived:
                found.setdefault(name, {})[variant["name"]] = entry
    return found


def objective_of(manifest: dict[str, Any]) -> str:
    """The column whose lowest value marks a trial's best epoch, and a study's best trial."""
    return manifest["study"].get("objective", "valid_metric")


def chosen_by(column: str | None) -> str:
    """In words, for the column that picks the best trials."""
    return "training loss" if column == "train_loss" else "validation"


def label(variant: str, levels: dict[str, Any], number: int) -> str:
    return " ".join([variant, *(f"{name}={level}" for name, level in levels.items()), f"trial {number}"])


def schemas(manifest: dict[str, Any]) -> dict[str, pa.Schema]:
    """The schemas of `trials`, `epochs` and `repeats`."""
    entries = settings_by_variant(manifest["study"])
    settings = {name: type_of(next(iter(own.values()), 0)) for name, own in entries.items()}
    trials = _LEADING | settings | OUTCOMES
    key = {name: trials[name] for name in ("study", *manifest["key"])}
    tables = {
        "trials": trials,
        "epochs": key | _EPOCH,
        "repeats": key | {"seed": int, "status": str} | OUTCOMES,
    }
    return {
        table: pa.schema({name: _TYPES[kind] for name, kind in own.items()}) for table, own in tables.items()
    }


def type_of(param: Any) -> type:
    """A resolved study gives every constant, bound and choice its setting's type."""
    if isinstance(param, dict):
        if "same_as" in param:
            return int
        param = param["low"] if "low" in param else (param.get("choices") or param["each"])[0]
    return type(param)
