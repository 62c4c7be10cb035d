"""Which columns of a table are inputs, and their values as rows of numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odyssey.datasets.choice import DataChoice
from odyssey.datasets.codec import Codec
from odyssey.datasets.readers.sheet import Sheet, is_list
from odyssey.datasets.readers.steps import Steps
from odyssey.datasets.readers.targets import spellings
from odyssey.errors import OdysseyError

MOST_CATEGORIES = 1000


def input_columns(sheet: Sheet, choice: DataChoice, targets: list[str], roles: set[str | None]) -> list[str]:
    """A forecast's first inputs are the past of its targets."""
    past = targets if choice.task == "forecast" else []
    if choice.inputs is not None:
        named = [sheet.column(name) for name in choice.inputs]
        if given_away := [name for name in named if name in targets and not past]:
            raise OdysseyError(f"'{given_away[0]}' is the target, so it cannot be an input too.")
    else:
        others = [name for name in sheet.columns if name not in {*targets, *roles}]
        lists = [name for name in others if is_list(sheet.columns[name])]
        as_lists = lists or any(is_list(sheet.columns[name]) for name in past)
        named = lists if as_lists else [name for name in others if _is_measurement(sheet, name)]
        named.sort(key=str.casefold)  # so that the order of a file's columns changes nothing
        if idle := [name for name in others if name not in named]:
            sheet.notes.append(f"Columns that are not inputs: {', '.join(idle)}. `inputs` chooses others.")
    if not past + named:
        raise OdysseyError(f"{sheet.name}: No column is left to be an input. Name some with data.inputs.")
    return list(dict.fromkeys(past + named))


def _is_measurement(sheet: Sheet, name: str) -> bool:
    """Not text, an empty column, or a count of the rows, which gives away the class in a sorted file."""
    if sheet.is_text(name):
        return False
    column = sheet.columns[name]
    ends = (
        Sheet(sheet.name, {name: pa.concat_arrays([column[:50], column[-50:]])}, str).texts(name).to_pylist()
    )
    if not any(ends) and not pc.any(pc.not_equal(sheet.texts(name), "")).as_py():
        return False
    if not all(map(str.isdigit, ends)) or abs(int(ends[-1]) - int(ends[0])) != len(sheet) - 1:
        return True
    return len(sheet) < 3 or np.ptp(np.diff(sheet.numbers([name])[0])) != 0


def table_codec(steps: Steps, inputs: list[str]) -> Codec:
    features, categories = [], {}
    for name in (channel for column in inputs for channel in steps.channels.get(column, [column])):
        if not steps.sheet.is_text(name):
            features.append(name)
            continue
        categories[name] = sorted(set(spellings(steps.sheet, name).unique().to_pylist()) - {""})
        if len(categories[name]) > MOST_CATEGORIES:
            raise OdysseyError(
                f"{steps.sheet.name}: '{name}' is text with {len(categories[name]):,} distinct values, "
                f"such as '{categories[name][0]}'. An input may have {MOST_CATEGORIES:,}."
            )
        features += [f"{name}={level}" for level in categories[name]]
    return Codec(columns=inputs, features=features, categories=categories)


def feature_rows(steps: Steps, codec: Codec, strict: bool = False) -> np.ndarray:
    """A category that the codec does not know has no column to light, or is an error if `strict`."""
    sheet, known = steps.sheet, {name.casefold(): levels for name, levels in codec.categories.items()}
    columns = [sheet.find(name) or name for name in codec.columns]
    channels = {name.casefold(): own for name, own in steps.channels.items()}
    names = [channel for column in columns for channel in channels.get(column.casefold(), [column])]
    numeric = [name for name in names if name.casefold() not in known]
    values: dict[str, np.ndarray] = dict(zip(numeric, sheet.numbers(numeric), strict=True))
    for name in set(names) - set(numeric):
        cells, levels = spellings(sheet, name), known[name.casefold()]
        sheet.require(name, pc.not_equal(cells, "").to_numpy(zero_copy_only=False))
        places = (
            pc.index_in(cells, pa.array(levels)),
            pc.index_in(pc.utf8_lower(cells), pc.utf8_lower(pa.array(levels))),
        )
        codes = pc.coalesce(*places).fill_null(-1).to_numpy()
        if codes[row := int(codes.argmin())] < 0:
            fault = f"{sheet.place(row)}: {name} is '{cells[row]}', which training never saw."
            if strict:
                raise OdysseyError(fault)
            sheet.notes.append(f"{fault} It counts as no category.")
        values[name] = codes[:, None] == np.arange(len(levels))
    return np.column_stack([values[name] for name in names])
