"""The report's section on the settings."""

from collections.abc import Iterator

from odyssey.analysis.shares import Importance, Marginal, Term
from odyssey.reporting.block import Block
from odyssey.reporting.setting_figures import marginal_curves, pair_maps, share_bars
from odyssey.reporting.tables import Table

_SMALLEST_PAIR = 0.005
_MOST_BARS, _MOST_CURVES, _MOST_MAPS = 16, 8, 6
_BARS = "Blue bars are main effects, hatched bars are pairs, and lines are 95% intervals."
_CURVES = "Each curve averages over all other settings. Bands are 95% intervals."
_MAPS = (
    "On the right is what the two main effects leave of the marginal on the left. Yellow and blue are better."
)


def share_blocks(found: Importance, name: str, scope: str) -> Iterator[Block]:
    if found.terms:
        shown = _notable(found)[:_MOST_BARS]
        bars = share_bars(shown, max(1 - sum(term.share for term in shown), 0))
        yield Block(name, f"Shares of the variance, {scope}", bars, " ".join([_BARS, *found.notes[1:]]))


def detail_blocks(found: Importance, times: Importance | None, scope: str, label: str) -> Iterator[Block]:
    if not found.terms:
        return
    yield Block(
        "marginals", f"The effect of each setting, {scope}", marginal_curves(_leading(found), label), _CURVES
    )
    if times and times.terms:
        curves = marginal_curves(_leading(times), times.objective)
        yield Block("time", f"Training time, {scope}", curves, f"{_CURVES} Held-out R²: {times.r2:.2f}.")
    if found.pairs:
        yield Block("pairs", f"The largest pairs, {scope}", pair_maps(found.pairs[:_MOST_MAPS], found), _MAPS)
    shown = _notable(found)
    rows = [[t.name, *map(_per_cent, (t.share, t.low, t.high, found.total.get(t.name)))] for t in shown]
    caption = "A total includes all of a setting's interactions. Pairs under 0.5% are left out."
    yield Block(
        "terms",
        f"Shares in per cent, {scope}",
        Table(["term", "share", "low", "high", "total"], rows),
        caption,
    )


def by_variant_block(by: str, found: dict[str, Importance], names: list[str]) -> Block:
    names = names[:_MOST_CURVES]

    def row(variant: str, own: Importance) -> list[object]:
        mains = {term.name: term.share for term in own.mains}
        rest = 1 - sum(mains.values()) if mains else None
        shares = [_per_cent(share) for share in (*map(mains.get, names), rest)]
        return [variant, own.n_trials, None if own.r2 is None else round(own.r2, 2), *shares]

    table = Table([by, "trials", "R²", *names, "interactions"], [row(*item) for item in found.items()])
    caption = (
        "Main effects. A row is blank where there are too few trials, or the fit is no better than chance."
    )
    return Block("shares-by-variant", "Shares in per cent, for each variant", table, caption)


def _notable(found: Importance) -> list[Term]:
    return [term for term in found.terms if len(term.params) == 1 or term.share >= _SMALLEST_PAIR]


def _leading(found: Importance) -> dict[str, Marginal]:
    """In the order of the settings, so that figures line up."""
    largest = {term.name for term in found.mains[:_MOST_CURVES]}
    return {name: curve for name, curve in found.marginals.items() if name in largest}


def _per_cent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 1)
