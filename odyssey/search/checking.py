"""Check the tables of a study file, and say in one message what is wrong."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    create_model,
)

from odyssey.datasets.choice import DataChoice
from odyssey.errors import OdysseyError, unknown
from odyssey.space import Choices, Each, Param, Range, parse_param
from odyssey.training.settings import Settings, Stop


def _checked(table: Any, *elsewhere: str) -> type[BaseModel]:
    """A model that holds a table to its types and bounds."""
    described: dict[str, Any] = {
        f.name: (f.type, Field(f.default, **f.metadata)) for f in fields(table) if f.name not in elsewhere
    }
    return create_model(
        table.__name__, __config__=ConfigDict(extra="forbid", strict=True, allow_inf_nan=False), **described
    )


SETTINGS, STOP = _checked(Settings), _checked(Stop, "objective")
# Where each key belongs. The study adds its own top level, as "".
TABLES: dict[str, type[BaseModel]] = {"data": DataChoice, "stop": STOP, "params": SETTINGS}


def parse_params(table: Any, place: str, model: type[BaseModel] = SETTINGS) -> dict[str, Param]:
    if not isinstance(table, dict):
        raise ValueError(f"Expected a table of settings, not {table!r}.")
    params = {name: _param(name, entry, place, model) for name, entry in table.items()}
    if params.get("param_budget") and "hidden_size" in params:
        raise OdysseyError(f"{place}: param_budget decides hidden_size, so give only one of them.")
    return params


def _param(name: str, entry: Any, place: str, model: type[BaseModel]) -> Param:
    """Check each value that the entry holds, and give it the setting's type: 0 becomes 0.0."""

    def typed(value: Any) -> Any:
        with explained(place, model):
            return getattr(model.model_validate({name: value}), name)

    if isinstance(entry, list) and name in model.model_fields:
        raise OdysseyError(
            f"{place}.{name}: A list is ambiguous. Write {{ choices = [...] }} to draw one value, "
            "{ each = [...] } to try them all, or { low = ..., high = ... }."
        )
    if not isinstance(entry, dict) or name not in model.model_fields:
        return typed(entry)
    if "same_as" in entry:
        raise OdysseyError(f"{place}.{name}: same_as belongs in a variant's table.")
    entry = {key: typed(value) if key in ("low", "high") else value for key, value in entry.items()}
    for key in entry.keys() & {"choices", "each"}:
        if isinstance(entry[key], list):
            entry[key] = [typed(value) for value in entry[key]]
            refuse_repeats(entry[key], f"{place}.{name}")
    with explained(f"{place}.{name}", Range, Choices, Each):
        return parse_param(entry)


def refuse_repeats(values: list[Any], place: str) -> None:
    if repeated := [value for value, count in Counter(values).items() if count > 1]:
        raise OdysseyError(f"{place}: {repeated[0]!r} is listed twice.")


@contextmanager
def explained(place: str, *models: type[BaseModel]) -> Iterator[None]:
    """Turn Pydantic's report into one message. `models` hold the keys that are valid at `place`."""
    try:
        yield
    except ValidationError as error:
        # A mistyped key also shows as a missing one; the former is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        path = [str(part) for part in (place, *fault["loc"]) if part]
        if fault["type"] == "extra_forbidden":
            key = path.pop()
            valid = [name for model in models or [TABLES[".".join(path)]] for name in model.model_fields]
            message = _misplaced(key, valid)
        elif fault["type"] == "value_error":
            message = str(fault["ctx"]["error"])
        elif fault["type"] == "missing":
            message = "This key is missing."
        elif fault["type"] == "model_type":
            message = f"Expected a table, [{path[-1]}], not {fault['input']!r}."
        else:
            message = f"{fault['msg']}, not {fault['input']!r}."
        raise OdysseyError(f"{'.'.join(path)}: {message}" if path else message) from None


def _misplaced(key: str, valid: list[str]) -> str:
    if key in valid:
        return f"'{key}' does not go with the other keys. Give low and high, or choices, or each."
    for table, model in TABLES.items():
        if key in model.model_fields:
            return f"'{key}' belongs {f'under [{table}]' if table else 'above the first [table]'}."
    return unknown("key", key, valid)
