"""The column conventions of tuners and trackers."""

import re
from typing import NamedTuple

import pyarrow as pa

from odyssey.sources.results import Results
from odyssey.store.schema import OUTCOMES


class _Tuner(NamedTuple):
    name: str
    prefix: str  # of its settings' columns
    objective: str | None = None
    tracker: bool = False


_TUNERS = [
    _Tuner("Optuna", "params_", "value"),
    _Tuner("Ray Tune", "config/"),
    _Tuner("Ray Tune", "config."),
    _Tuner("MLflow", "params.", tracker=True),
    _Tuner("scikit-learn", "param_", "mean_test_score"),
]
_WANDB = {"name", "state", "runtime"}
_ODYSSEY = {"variant", "trial", "status", "valid_metric", "test_metric"}

_LOSSES = {"loss", "error", "err", "nll", "mse", "rmse", "mae", "perplexity", "ppl", "wer", "cer"}
_SCORES = {"acc", "accuracy", "score", "f1", "auc", "precision", "recall", "r2", "reward", "bleu"}
_TIMES = {"runtime", "duration", "seconds", "time"}
_RESULTS = {"metric", "objective", "response", "result", "val", "valid", "validation", "test"}
# As in loss_weight or test_size.
_KNOBS = {"weight", "scale", "coef", "factor", "lambda", "threshold", "size", "split", "steps", "type", "fn"}


def recognise(name: str, table: pa.Table, notes: list[str]) -> Results:
    columns = {column.lower(): column for column in table.column_names}
    if columns.keys() >= _ODYSSEY:
        other = {"study", "store", "trial", "status", *OUTCOMES}
        settings = {lower: column for lower, column in columns.items() if lower not in other}
        return Results(name, table, "Odyssey", settings, columns["test_metric"], notes=notes)
    for tuner in _TUNERS:
        marked = [column for column in table.column_names if column.lower().startswith(tuner.prefix)]
        # A lone param_count among plain columns is no convention.
        if marked and (not tuner.objective or _has_own_results(list(columns), len(marked))):
            settings = {column[len(tuner.prefix) :]: column for column in marked}
            objective = columns.get(tuner.objective or "")
            return Results(name, table, tuner.name, settings, objective, tracker=tuner.tracker, notes=notes)
    if columns.keys() >= _WANDB or "_runtime" in columns:
        return Results(name, table, "Weights & Biases", tracker=True, notes=notes)
    return Results(name, table, notes=notes)


def _has_own_results(columns: list[str], marked: int) -> bool:
    own = ("value", "mean_test_", "state")
    return any(column.startswith(own) for column in columns) or 2 * marked >= len(columns)


def words(name: str) -> set[str]:
    return set(re.findall(r"[a-z0-9]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower()))


def sounds_like_result(name: str) -> bool:
    found = words(name)
    return name.lower() in ("value", "y") or bool(
        found & (_LOSSES | _SCORES | _RESULTS) and not found & _KNOBS
    )


def sounds_like_time(name: str) -> bool:
    return bool(words(name) & _TIMES) and not words(name) & (_KNOBS | {"max", "limit", "budget"})


def sounds_maximised(name: str) -> bool | None:
    """None where the name does not tell."""
    return False if words(name) & _LOSSES else True if words(name) & _SCORES else None
