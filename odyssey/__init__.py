"""Find out which parts of a gated network matter, and which hyperparameters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from odyssey.errors import OdysseyError

if TYPE_CHECKING:
    from odyssey.analysis.compare import compare
    from odyssey.analysis.evaluator import FanovaEvaluator
    from odyssey.analysis.importance import importance
    from odyssey.cells.base import Cell, project, sigmoid
    from odyssey.launch import data, run
    from odyssey.merging import merge
    from odyssey.probing import probe
    from odyssey.repeating import repeat
    from odyssey.reporting.page import report
    from odyssey.sources.optuna_export import export_optuna
    from odyssey.store.sql import query
    from odyssey.store.status import status
    from odyssey.trained import export_model, load, sample

__all__ = [
    "Cell",
    "FanovaEvaluator",
    "OdysseyError",
    "compare",
    "data",
    "export_model",
    "export_optuna",
    "importance",
    "load",
    "merge",
    "probe",
    "project",
    "query",
    "repeat",
    "report",
    "run",
    "sample",
    "sigmoid",
    "status",
]

# Imported on first use: JAX alone takes a second, and most commands do without it.
_HOMES = {
    "FanovaEvaluator": "analysis.evaluator",
    "compare": "analysis.compare",
    "export_optuna": "sources.optuna_export",
    "importance": "analysis.importance",
    "merge": "merging",
    "probe": "probing",
    "query": "store.sql",
    "repeat": "repeating",
    "report": "reporting.page",
    "status": "store.status",
    **dict.fromkeys(("Cell", "project", "sigmoid"), "cells.base"),
    **dict.fromkeys(("data", "run"), "launch"),
    **dict.fromkeys(("export_model", "load", "sample"), "trained"),
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'odyssey' has no attribute '{name}'")
    return getattr(import_module(f"odyssey.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
