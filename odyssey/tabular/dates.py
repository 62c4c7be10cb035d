"""Dates and times, however they are spelled. A column is read in every way that fits all of it."""

import re
from contextlib import suppress
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from odyssey.errors import OdysseyError

_DAY = 86_400 * 10**6  # microseconds
_EPOCH = date(1970, 1, 1).toordinal()
_EVEN = 6  # the longest gap over the usual one: trading days stay within this
_ORDERS = "dmy", "mdy", "ymd", "dm", "md"
_MONTHS = {name: n for n, name in enumerate("jan feb mar apr may jun jul aug sep oct nov dec".split(), 1)}  # noqa: SIM905
_FILLER = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|at|t|m")
_PARTS = (
    r"(?i)^(?P<day>.*?)(?:(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)


class UnreadableDate(OdysseyError):
    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def moments(cells: pa.Array, numbers: np.ndarray | None = None) -> np.ndarray:
    """Numbers that put the cells in order. `numbers` is their plain reading, if any: 01.1960 has two."""
    if numbers is not None and (_runs_one_way(numbers) or _unevenness(numbers) < _EVEN):
        return numbers
    if numbers is None:
        with suppress(pa.ArrowInvalid):
            return cells.cast(pa.timestamp("us")).cast(pa.int64()).to_numpy()
    parts = pc.extract_regex(pc.replace_substring_regex(cells, r"\s", " "), _PARTS)
    texts, clocks = parts.field("day").unique(), _clocks(parts)
    rows = pc.index_in(parts.field("day"), texts).to_numpy()
    by_order = [np.array([_day(text, order) for text in texts.to_pylist()], float) for order in _ORDERS]
    fitting = [days for days in by_order if not np.isnan(days).any()]
    readings = [days[rows].astype(np.int64) * _DAY + clocks for days in map(_in_centuries, fitting)]
    if texts.to_pylist() == [""]:  # times of day, which may pass midnight
        readings = [clocks, (clocks - _after_widest_gap(clocks, _DAY)) % _DAY]
    readings.sort(key=_unevenness)
    # The dates' spacing decides, or else the file's own order.
    if likely := [r for r in readings if _unevenness(r) < _EVEN] or list(filter(_runs_one_way, readings)):
        return next(filter(_runs_one_way, likely), likely[0])
    if numbers is not None or texts.to_pylist() == [""]:
        return clocks if numbers is None else numbers
    if not readings:
        row = max(int(np.isnan(days[rows, 0]).argmax()) for days in by_order)
        raise UnreadableDate(row, f"'{cells[row]}' is not a date that can be read. Write it as YYYY-MM-DD.")
    if len({np.argsort(reading, kind="stable").tobytes() for reading in readings}) > 1:
        row = int(np.ptp(readings, axis=0).astype(bool).argmax())
        raise UnreadableDate(
            row, f"'{cells[row]}' could have its day or its month first. Write it as YYYY-MM-DD."
        )
    return readings[0]


def _runs_one_way(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _unevenness(values: np.ndarray) -> float:
    gaps = np.diff(np.unique(values))
    return float(gaps.max() / np.median(gaps)) if len(gaps) else 1.0


def _clocks(parts: pa.StructArray) -> np.ndarray:
    """Microseconds since midnight, in UTC if a zone is given."""

    def number(name: str) -> np.ndarray:
        cells = pc.replace_substring(parts.field(name), ",", ".")
        return pc.if_else(pc.equal(cells, ""), "0", cells).cast(pa.float64()).to_numpy()

    half, sign = (np.asarray(pc.utf8_lower(parts.field(name))) for name in ("half", "sign"))
    hours = np.where(half == "", number("hour"), number("hour") % 12 + 12 * (half == "pm"))
    zone = np.where(sign == "-", -1, 1) * (60 * number("zone") + number("zone_minute"))
    return np.round(((60 * hours + number("minute") - zone) * 60 + number("second")) * 1e6).astype(np.int64)


def _day(text: str, order: str) -> tuple[float, float]:
    """Days since 1970, and the year if it has just two digits. NaN if it is no date in this order."""
    words = [word for word in re.findall(r"[^\W\d]+|\d+", text.lower()) if not _FILLER.fullmatch(word)]
    if len(words) == 1 and words[0].isdecimal() and len(words[0]) in (6, 8):
        sizes = {"y": 4, "m": 2, "d": len(words[0]) - 6}
        words = re.findall("".join(f"(.{{{sizes[part]}}})" for part in order if sizes[part]), words[0])[:1]
        words = list(words[0]) if words else []
    fields, rest, unit = dict[str, int](), list[str](), ""
    for word in words:
        if word in ("q", "w"):
            unit = word
        elif word[:3] in _MONTHS:
            fields["m"] = _MONTHS[word[:3]]
        elif word.isdecimal() and len(word) == 4 and "y" not in fields:
            order, fields["y"] = "ymd" if not fields and not rest else order, int(word)
        else:
            rest.append(word)
    has_day = len(fields) + len(rest) == 3 or "y" not in order
    wanted = [part for part in order if part not in fields and (part != "d" or has_day)]
    try:
        short = "y" in wanted
        fields |= dict(zip(wanted, map(int, rest), strict=True))
        year = fields.get("y", 2000) + (2000 if short else 0)
        if unit == "w":
            day = date.fromisocalendar(year, fields["m"], fields.get("d", 1))
        else:
            day = date(year, 3 * fields["m"] - 2 if unit else fields["m"], fields.get("d", 1))
    except (ValueError, OverflowError):
        return np.nan, np.nan
    return day.toordinal() - _EPOCH, fields["y"] if short else -1


def _in_centuries(dates: np.ndarray) -> np.ndarray:
    """Two-digit years start after the longest stretch that none of them is in."""
    days, years = dates.T
    if not len(short := years[years >= 0]):
        return days
    first = _after_widest_gap(short, 100)
    return days - 36_525 * (years >= first) * (short.min() < first or first >= 69)


def _after_widest_gap(values: np.ndarray, period: int) -> int:
    """On a circle."""
    distinct = np.unique(values)
    return int(distinct[np.diff(distinct, prepend=distinct[-1] - period).argmax()])
