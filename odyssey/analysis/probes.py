"""A probe's measurements, as a table short enough to read."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

Row = dict[str, Any]
PLACE = "layer", "direction", "turn"
_SHUT, _OPEN = 0.1, 0.9


def grouped(rows: list[Row], *columns: str) -> Iterator[tuple[Row, list[Row]]]:
    """In the order in which the groups first appear."""
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(map(row.get, columns)), []).append(row)
    return ((dict(zip(columns, key, strict=True)), own) for key, own in groups.items())


def columns_of(rows: list[Row], *columns: str) -> np.ndarray:
    """A row of floats for each column, with NaN for a blank."""
    return np.array([[row[column] for row in rows] for column in columns], float)


def summarise_probe(kind: str, table: pa.Table) -> list[Row]:
    summarise = {"lesion": _lesion, "gates": _gates, "spectrum": _spectrum, "gradients": _gradients}[kind]
    rows = list(summarise(table.drop_columns("of").to_pylist()))
    shown = [column for column in rows[0] if any(row[column] is not None for row in rows)]
    return [{column: row[column] for column in shown} for row in rows]


def _lesion(rows: list[Row]) -> Iterator[Row]:
    intact = rows[0]["loss"]
    for row in rows:
        yield row | {"increase": None if None in (row["loss"], intact) else row["loss"] - intact}


def _gates(rows: list[Row]) -> Iterator[Row]:
    for gate, own in grouped([row for row in rows if row["gate"]], *PLACE, "gate"):
        maps = {key["map"]: np.array([row["values"] for row in some]) for key, some in grouped(own, "map")}
        yield gate | {
            "bias": float(maps["bias"].mean()) if "bias" in maps else None,
            "mean": float(maps["mean"].mean()),
            "shut": float((maps["mean"] < _SHUT).mean()),
            "open": float((maps["mean"] > _OPEN).mean()),
            "class_difference": float(np.abs(maps["class"]).max()) if "class" in maps else None,
        }


def _spectrum(rows: list[Row]) -> Iterator[Row]:
    for where, own in grouped(rows, "stage", *PLACE):
        real, imag, centres, radii = columns_of(own, "real", "imag", "centre", "radius")
        yield where | {
            "eigenvalues": len(own),
            "spectral_radius": float(np.hypot(real, imag).max()),
            "mean_modulus": float(np.hypot(real, imag).mean()),
            "mean_centre": float(centres.mean()),
            "mean_radius": float(radii.mean()),
            "disc_bound": float((np.abs(centres) + radii).max()),
        }


def _gradients(rows: list[Row]) -> Iterator[Row]:
    """At lags 1, 2, 5, 10 and so on, and at the last."""
    for _, own in grouped(rows, "stage", *PLACE):
        yield from (row for row in own if str(row["lag"]).rstrip("0") in ("1", "2", "5") or row is own[-1])
