"""Find and read a study file, and apply the command line's changes to it."""

import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from odyssey.bundled import STUDIES
from odyssey.cells.own import Source, is_own
from odyssey.datasets.choice import PATHS, catalogue
from odyssey.errors import OdysseyError, unknown
from odyssey.search.study import Study, parse_study
from odyssey.search.variants import variant_name
from odyssey.zoo import FEED_FORWARD

_LARGEST_FILE = 1_000_000
_PATHS = [f"data.{key}" for key in PATHS]


def bundled_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(STUDIES.glob("*.toml"))}


def load_study(
    source: str | Path | Mapping[str, Any],
    trials: int | None = None,
    variants: str | Iterable[Any] | None = None,
    changes: Mapping[str, Any] | Iterable[str] | None = None,
    data: Mapping[str, Any] | None = None,
) -> Study:
    """The study in a file or a dict, or the bundled one of that name.

    `changes` are dotted keys with their values, as a mapping or as "key=value" strings. `data` has keys
    for [data]; if it names no data itself, arrays are to come.
    """
    path = None if isinstance(source, Mapping) else _find(source)
    folder = path.parent if path and path.parent != STUDIES else Path()
    try:
        table = {"name": path.stem} | _read(path) if path else {"name": "study"} | _plain(source)
        changed = [(f"data.{key}", value) for key, value in (data or {}).items()] + _changes(changes)
        _make_room(table, {key for key, _ in changed}, replaces_data=data is not None)
        for key, value in changed:
            _assign(table, key, _from_here(value) if key in _PATHS else _plain(value))
        if trials is not None:
            table["trials"] = _plain(trials)
        left_out = table.get("variants", [])
        if variants is not None:
            table["variants"] = _chosen(variants, table.get("variants"))
        study = parse_study(table, lambda base, _: Source.read(base, folder), left_out)
        choice = study.data.within(folder)
        if choice.name is None and choice.vectors is None and _take_vectors(table, left_out):
            choice = choice.model_copy(update={"vectors": True})
        return study.model_copy(update={"data": choice})
    except OdysseyError as error:
        raise OdysseyError(f"In study '{source}': {error}" if path else f"In the study: {error}") from None


def _take_vectors(table: dict[str, Any], left_out: Any) -> bool:
    """Whether no variant could read a sequence. Those left out count, so that all runs see the same data."""
    entries = [*table.get("variants", []), *(left_out if isinstance(left_out, list) else [])]
    bases = [entry.get("base", entry.get("name")) if isinstance(entry, dict) else entry for entry in entries]
    return bool(bases) and all(base in FEED_FORWARD for base in bases)


def _make_room(table: dict[str, Any], keys: set[str], replaces_data: bool) -> None:
    """Drop what a change takes the place of: the other way to give a size, or another source of data."""
    if isinstance(params := table.get("params"), dict):
        for size, other in permutations(("hidden_size", "param_budget")):
            if any(key.startswith(f"params.{size}") for key in keys):
                params.pop(other, None)
    if isinstance(data := table.get("data"), dict):
        is_copy = "copy" in catalogue().get(str(data.get("name")), {})
        if "data.name" in keys or (
            "name" in data and (not is_copy if "data.path" in keys else replaces_data)
        ):
            data.clear()
        elif replaces_data:
            table["data"] = {key: value for key, value in data.items() if f"data.{key}" not in _PATHS}


def _from_here(path: Any) -> Any:
    """A path that was typed in a shell or a script means what it means there, if it means anything."""
    if (
        isinstance(path, str | Path)
        and Path(str(path).partition(".py:")[0] + ".py" * (".py:" in str(path))).exists()
    ):
        return str(Path(path).absolute())
    return path


def _chosen(variants: str | Iterable[Any], entries: Any) -> list[Any]:
    """A name stands for the study's own variant, if it has one."""
    defined = {str(variant_name(entry)): entry for entry in entries} if isinstance(entries, list) else {}
    if isinstance(variants, str):
        variants = [variants] if variants in defined else filter(None, map(str.strip, variants.split(",")))
    elif isinstance(variants, Mapping) or not isinstance(variants, Iterable):
        variants = [variants]
    return [
        defined.get(entry, _from_here(entry) if is_own(entry) else entry)
        if isinstance(entry, str)
        else _plain(entry)
        for entry in variants
    ]


def _changes(changes: Mapping[str, Any] | Iterable[str] | None) -> list[tuple[str, Any]]:
    if isinstance(changes, Mapping):
        return [(str(key), value) for key, value in changes.items()]
    if isinstance(changes, str) or not isinstance(changes, Iterable):
        return [] if changes is None else [_assignment(str(changes))]
    return [_assignment(str(change)) for change in changes]


def _plain(value: Any) -> Any:
    """NumPy's numbers and arrays, and tuples, as TOML would give them."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def _find(source: str | Path) -> Path:
    if not isinstance(source, str | Path):
        raise OdysseyError(f"A study is a file's path or a bundled study's name, not {source!r}.")
    path, bundled = Path(source).expanduser(), bundled_studies()
    if path.is_file():
        return path
    if str(source) in bundled:
        return bundled[str(source)]
    raise OdysseyError(f"There is no file '{source}'. {unknown('bundled study', str(source), bundled)}")


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LARGEST_FILE:
        raise OdysseyError(f"The file is over {_LARGEST_FILE:,} bytes, the limit for a study file.")
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise OdysseyError(f"The file is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise OdysseyError(f"The file is not valid TOML. {error}.") from None
    if not table:
        raise OdysseyError("The file is empty.")
    return table


def _assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals:
        raise OdysseyError(f"--set takes KEY=VALUE, such as stop.max_epochs=5, not '{text}'.")
    # As people type them: TOML has neither True nor .5.
    for spelling in (value, value.lower(), value.replace(".", "0.", value.startswith("."))):
        with suppress(tomllib.TOMLDecodeError):
            return key.strip(), tomllib.loads(f"value = {spelling}")["value"]
    return key.strip(), value.strip()  # a shell takes the quotes off a string


def _assign(table: dict[str, Any], key: str, value: Any) -> None:
    *parents, last = key.split(".")
    for parent in parents:
        inner = table.get(parent)
        table[parent] = dict(inner) if isinstance(inner, dict) else {}
        table = table[parent]
    table[last] = value
