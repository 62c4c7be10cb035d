"""The .ts files of the UEA and UCR archives: a header, then a line for each sequence."""

import re
from pathlib import Path

import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.records import Corpus, Record, at, reading
from odyssey.errors import OdysseyError


def read_ts(path: Path, task: str | None) -> Corpus:
    with reading(path):
        lines = enumerate(map(str.strip, path.read_text(encoding="utf-8-sig").split("\n")), 1)
    header: dict[str, list[str]] = {}
    for _, line in lines:
        if line.startswith("@"):
            tag, *values = line.split()
            header[tag.lower()] = values
            if tag.lower() == "@data":
                break
    else:
        raise OdysseyError(f"{path}: It has no @data line, so it is not a UEA .ts file.")

    def is_set(tag: str) -> bool:
        return header.get(tag, [""])[:1] != [] and header.get(tag, [""])[0].lower() == "true"

    labelled = "classification" if is_set("@classlabel") else "regression" if is_set("@targetlabel") else None
    if (task := task or labelled) not in {labelled, "forecast", "next-frame"} - {None}:
        has = f"labels for {labelled}" if labelled else "no labels"
        raise OdysseyError(f'{path}: It has {has}. Give data.task as "{labelled or "forecast"}".')
    declared = {label.lower(): label for label in header.get("@classlabel", [])[1:]}
    declared |= {label: label for label in header.get("@classlabel", [])[1:]}
    records = []
    for number, line in lines:
        if not line or line.startswith(("#", "%")):
            continue
        place = f"{path}, line {number}"
        channels = re.split(r":(?![^(]*\))", line) if is_set("@timestamps") else line.split(":")
        label, target = channels.pop().strip() if labelled else "", None
        if task == "regression":
            target = _values(label, False, place)
        elif task == "classification":
            if not label or (declared and label.lower() not in declared):
                raise OdysseyError(f"{place}: The label '{label[:30]}' is not among those of @classLabel.")
            target = np.asarray(declared.get(label, declared.get(label.lower(), label)))
        records.append(Record(_frames(channels, is_set("@timestamps"), place), target, at(place)))
    if not records:
        raise OdysseyError(f"{path}: It has no sequences after @data.")
    features = [f"channel {n + 1}" for n in range(records[0].inputs.shape[1])]
    targets = {"forecast": features, "regression": ["the target"]}.get(str(task), [])
    return Corpus(str(task), records, Codec(features=features, targets=targets))


def _frames(channels: list[str], stamped: bool, place: str) -> np.ndarray:
    columns = [_values(channel, stamped, place) for channel in channels]
    if not columns:
        raise OdysseyError(f"{place}: Expected values, a colon and then the label.")
    for number, column in enumerate(columns, 1):
        if len(column) != len(columns[0]):
            raise OdysseyError(
                f"{place}: Channel {number} has {len(column)} values, but channel 1 has {len(columns[0])}."
            )
    return np.stack(columns, axis=1)


def _values(text: str, stamped: bool, place: str) -> np.ndarray:
    cells = re.findall(r",([^,()]*)\)", text) if stamped else text.split(",")
    try:
        return np.array([cell if cell.strip() not in ("", "?") else "nan" for cell in cells], float)
    except ValueError as error:
        raise OdysseyError(f"{place}: Not a number: {str(error).partition(': ')[2]}.") from None


def test_file_of(path: Path) -> Path | None:
    """The archives' Name_TEST.ts, beside a Name_TRAIN.ts."""
    if not path.stem.lower().endswith("train"):
        return None
    wanted = f"{path.stem[:-5]}test{path.suffix}".lower()
    return next((other for other in sorted(path.parent.iterdir()) if other.name.lower() == wanted), None)
