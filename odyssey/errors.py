"""Errors that a user can put right."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class OdysseyError(Exception):
    """A fault with a known cause. The command line shows its message and no traceback."""


class Terminated(SystemExit):
    """A run has checkpointed its trials, after a SIGTERM."""

    def __init__(self) -> None:
        super().__init__(143)


def unknown(kind: str, name: str, valid: Iterable[str]) -> str:
    """Say that `name` is not a valid `kind`, and which valid one is nearest."""
    by_lower_case = {option.lower(): option for option in valid}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.4)
    hint = f" Did you mean '{by_lower_case[nearest[0]]}'?" if nearest else ""
    return f"Unknown {kind} '{name}'.{hint} Valid: {abridged(list(by_lower_case.values()), 60)}."


def abridged(items: Sequence[object], most: int = 12) -> str:
    shown = [
        repr(item) if str(item).strip() != str(item) or item == "," else str(item) for item in items[:most]
    ]
    return ", ".join(shown) + f" and {len(items) - most:,} more" * (len(items) > most)
