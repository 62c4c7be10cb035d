"""Tables as CSV and LaTeX, in which users' text stays text."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi omega"
)
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{
        character: f"{{{character}}}" for character in "[]*`"
    },  # these act after a line break, or form ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "-": "-{}",
    "\n": " ",
    "\r": " ",
    **{
        unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('mbd', 'md')}"): rf"$\{name}$"
        for name in _GREEK.split()
    },
}


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, records: list[dict[str, Any]]) -> "Table":
        return cls(list(records[0]), [list(record.values()) for record in records])

    @property
    def numeric(self) -> list[bool]:
        return [any(isinstance(row[n], int | float) for row in self.rows) for n in range(len(self.columns))]

    def csv(self) -> str:
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(
            map(_inert, row) for row in [self.columns, *self.rows]
        )
        return text.getvalue()

    def latex(self) -> str:
        header, *body = (" & ".join(map(_latex_cell, row)) + r" \\" for row in [self.columns, *self.rows])
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = [r"% Needs \usepackage{booktabs}", rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header]
        return "\n".join([*lines, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""])


def brief(value: Any) -> str:
    """A cell as a reader wants it."""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return "" if value is None else str(value)


def _latex_cell(value: Any) -> str:
    if not isinstance(value, int | float):
        return brief(value).translate(str.maketrans(_LATEX))
    digits, _, exponent = brief(value).partition("e")
    return rf"${digits} \times 10^{{{int(exponent)}}}$" if exponent else f"${digits}$"


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
