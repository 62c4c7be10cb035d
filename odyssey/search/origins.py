"""Where a study's data and cells come from: at its run, and when a store's trial has to be run again.

A store names no folder and is never trusted with code, so what a run found is noted in the user's cache.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from odyssey.cells.own import Source
from odyssey.datasets.catalogue import load_data
from odyssey.datasets.choice import DataChoice
from odyssey.datasets.readers.arrays import role_of
from odyssey.datasets.sequences import Dataset
from odyssey.errors import OdysseyError, unknown
from odyssey.files import cache_folder, write_atomically
from odyssey.search.study import Study, parse_study
from odyssey.search.study_file import load_study
from odyssey.store.reader import Store

StudySource = str | Path | Mapping[str, Any]


def study_and_data(
    source: StudySource,
    data: Mapping[str, Any] | None,
    trials: int | None = None,
    variants: str | Iterable[Any] | None = None,
    changes: Mapping[str, Any] | Iterable[str] | None = None,
) -> tuple[Study, Dataset]:
    keys, objects = _apart(data)
    study = load_study(source, trials, variants, changes, keys)
    if objects and study.data.name:  # the default, for a study with no [data]
        study = study.model_copy(update={"data": DataChoice()})
    return study, load_data(study.data, objects)


def _apart(data: Mapping[str, Any] | None) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """The keys of [data], and the arrays or the table."""
    if data is None:
        return None, {}
    if not isinstance(data, Mapping):
        raise OdysseyError('data must be a dict, such as {"task": "classification", "x": x, "y": y}.')
    has_arrays = any(
        (role := role_of(str(key))) and role[0] == "x" and not _is_names(v) for key, v in data.items()
    )
    objects = {
        key: value
        for key, value in data.items()
        if key == "table" or (has_arrays and role_of(str(key)) and not isinstance(value, str))
    }
    return {key: value for key, value in data.items() if key not in objects}, objects


def _is_names(value: Any) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list) and all(isinstance(item, str) for item in value)
    )


def remember(study: Study, data_sha256: str) -> None:
    with suppress(OdysseyError):  # without a cache, `--study` does the same
        for variant in study.variants:
            if isinstance(variant.cell.cell, Source):
                variant.cell.cell.remember()
        if study.data.path:
            choice = study.data.within(Path.cwd()).model_dump_json(exclude_none=True)
            write_atomically(cache_folder("origins") / f"{data_sha256}.json", choice.encode())


def find_cell(base: str, sha256: str, given: StudySource | None) -> Source:
    """A stored trial's cell. `given` is a study file, or the cell itself as "my_cells.py:MyCell"."""
    if source := Source.remembered(base.rpartition(":")[2], sha256):
        return source
    if given is None:
        raise OdysseyError(
            f"This needs the cell {base}, and code is run only if you name it. Give its study file with "
            f'--study, or in Python give cell="{base}".'
        )
    if ".py:" in str(given) and not isinstance(given, Mapping):
        sources = [Source.read(str(given), Path())]
    else:
        sources = [v.cell.cell for v in load_study(given).variants if isinstance(v.cell.cell, Source)]
    for source in sources:
        if source.sha256 == sha256 and str(source) == base:
            return source
    raise OdysseyError(
        f"{given} does not have {base} as it was in training. The store's study.json has that source."
    )


def restore(
    store: Store, variants: Iterable[str], source: StudySource | None, data: Mapping[str, Any] | None
) -> tuple[Study, Dataset]:
    """The store's study, with just these variants, and its data."""
    table, cells = store.manifest["study"], store.manifest.get("cells", {})
    entries = [entry for entry in table["variants"] if entry["name"] in set(variants)]
    study = parse_study(
        table | {"variants": entries},
        lambda base, name: find_cell(base, cells[name]["sha256"], source),
        left_out=None,
    )
    sha256, (keys, objects) = store.manifest["data"]["sha256"], _apart(data)
    choice = study.data
    if data is not None:
        choice = load_study({"data": table["data"]}, data=keys).data
    elif source is not None and ".py:" not in str(source):
        choice = load_study(source).data
    elif choice.path:
        with suppress(OSError, ValueError):
            choice = DataChoice.model_validate_json(
                (cache_folder("origins") / f"{Path(sha256).name}.json").read_bytes()
            )
    again = "Give its study file with --study, or in Python give data=."
    if not (objects or choice.name or (choice.path and Path(choice.path).exists())):
        raise OdysseyError(f"This needs the study's data, {choice}, which is not to be found. {again}")
    dataset = load_data(choice.model_copy(update={"vectors": study.data.vectors}), objects)
    if dataset.digest() != sha256:
        raise OdysseyError(f"The data, {choice}, is not what {store.folder} was trained on. {again}")
    return study, dataset


def variant_named(store: Store, name: str) -> str:
    """In any letter case. A user's cell also answers to its file and class."""
    folded = {variant.casefold(): variant for variant in store.variants}
    if name in store.variants:
        return name
    if found := folded.get(str(name).strip().rpartition(".py:")[2].casefold()):
        return found
    raise OdysseyError(unknown("variant", str(name), store.variants))
