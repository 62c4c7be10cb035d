"""The unit that a report is made of."""

from typing import NamedTuple

from odyssey.reporting.drawing import Drawing
from odyssey.reporting.tables import Table


class Block(NamedTuple):
    """Blocks of several searches that have the same name stand side by side."""

    name: str  # also that of its files
    title: str
    content: Drawing | Table
    caption: str = ""
