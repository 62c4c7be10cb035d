"""Rebuild this folder's figures, and the tables of its README, from the store. Needs no data."""

import csv
import math
import re
import tomllib
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import odyssey
from odyssey.analysis.contest import TOP
from odyssey.analysis.differences import Row, Summary
from odyssey.analysis.shares import Importance
from odyssey.reporting.drawing import BLUE, GREY, PALE, drawn, labelled_rows, panels

HERE = Path(__file__).parent
STORE = HERE / "results"
PAPER = tomllib.loads((HERE / "paper.toml").read_text(encoding="utf-8"))
VARIANTS = list(PAPER["all"])
TITLES = {"all": "All trials", "top": "Best 10% by validation"}
LIMITS = {"all": (8.2, 13.0), "top": (8.3, 9.1)}
DOMINANT, SLIGHT, NEGLIGIBLE = 0.8, 0.1, 0.02  # shares of the variance


def metrics(subset: str) -> dict[str, np.ndarray]:
    """Untreated. A trial with no result is infinitely bad."""
    rows = odyssey.query(STORE, "FROM trials ORDER BY valid_metric NULLS LAST").to_pylist()
    found = {v: [row["test_metric"] or math.inf for row in rows if row["variant"] == v] for v in VARIANTS}
    fraction = TOP if subset == "top" else 1
    return {v: np.array(own[: math.ceil(round(fraction * len(own), 9))]) for v, own in found.items()}


def box(values: np.ndarray) -> np.ndarray:
    return np.quantile(np.nan_to_num(values), [0, 0.25, 0.5, 0.75, 1])


@drawn
def boxes(ours: dict[str, dict[str, np.ndarray]]) -> Figure:
    figure, grid = labelled_rows(VARIANTS, 2)
    for axes, (subset, title) in zip(grid, TITLES.items(), strict=True):
        sides = {
            "Odyssey": ([box(ours[subset][v]) for v in VARIANTS], -0.19, BLUE, PALE),
            "Greff et al.": ([PAPER[subset][v]["box"] for v in VARIANTS], 0.19, GREY, "0.92"),
        }
        keys = {}
        for side, (found, shift, edge, face) in sides.items():
            cut = np.minimum(found, LIMITS[subset][1] + 1)
            for row in np.flatnonzero(np.isinf(found).any(axis=1)):  # unknown past the paper's own axis
                last = np.max(found, where=np.isfinite(found), initial=0)
                cut[row] = np.where(np.isinf(found[row]), [last, last, np.nan, last, last], found[row])
                axes.annotate("?", (last, row + shift), (3, -1), textcoords="offset points", va="center")
            keys[side] = axes.bxp(
                [dict(zip(("whislo", "q1", "med", "q3", "whishi"), own, strict=True)) for own in cut],
                np.arange(len(VARIANTS)) + shift,
                widths=0.3,
                orientation="horizontal",
                patch_artist=True,
                manage_ticks=False,
                showfliers=False,
                showcaps=False,
                boxprops={"facecolor": face, "edgecolor": edge},
                whiskerprops={"color": edge},
                medianprops={"color": "black"},
            )["boxes"][0]
        axes.set(title=title, xlim=LIMITS[subset], xlabel="test NLL, nats a frame")
    figure.set_figheight(3.8)
    figure.legend(keys.values(), keys, loc="outside lower center", ncols=2)
    return figure


@drawn
def settings(found: Importance) -> Figure:
    figure, (left, right) = panels(2, 2.3)
    ours, rows = shares(found), np.arange(len(PAPER["shares"]))
    share, low, high = 100 * np.array([ours[name] for name in PAPER["shares"]]).T
    left.barh(rows - 0.19, share, 0.36, xerr=[share - low, high - share], color=BLUE, label="Odyssey")
    left.barh(
        rows + 0.19, [100 * s for s in PAPER["shares"].values()], 0.36, color="0.7", label="Greff et al."
    )
    left.set_yticks(rows, [name.replace("_", " ") for name in PAPER["shares"]])
    left.set(xlabel="share of V's variance, %", ylim=(len(rows) - 0.4, -0.6))
    left.legend(loc="lower right")
    curve = found.marginals["learning_rate"]
    right.fill_between(np.log10(curve.values), curve.low, curve.high, color=PALE)
    right.plot(np.log10(curve.values), curve.mean, color=BLUE)
    right.plot(
        np.log10(PAPER["marginal"]["learning_rate"]), PAPER["marginal"]["test_metric"], "o", color=GREY
    )
    right.set(xlabel="log10 of the learning rate", ylabel="test NLL, nats a frame")
    return figure


def shares(found: Importance) -> dict[str, tuple[float, float, float]]:
    """Each with its interval. That of all interactions is what the main effects' intervals leave."""
    mains = {term.name: (term.share, term.low, term.high) for term in found.mains}
    rest, high, low = np.clip(1 - np.sum(list(mains.values()), axis=0), 0, 1)
    pairs = {term.name: (term.share, term.low, term.high) for term in found.terms if len(term.params) == 2}
    return mains | pairs | {"interactions": (rest, low, high)}


def markdown(records: list[dict[str, str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [records[0], *(row.values() for row in records)]]
    return "\n".join([lines[0], "|---" * len(records[0]) + "|", *lines[1:]])


def nats(value: float) -> str:
    return f"{value:.3f}" if math.isfinite(value) else "off the axis"


def gap(row: Row) -> str:
    return f"{row.difference:+.3f} ({row.low:+.3f} to {row.high:+.3f})"


def percent(share: float, low: float, high: float) -> str:
    return f"{share:.1%} ({100 * low:.1f} to {100 * high:.1f})"


def variant_table(subset: str, ours: dict[str, np.ndarray], tests: dict[str, Row]) -> str:
    means = {"V": tests["NP"].baseline_mean} | {variant: row.mean for variant, row in tests.items()}
    records = []
    for variant, paper in PAPER[subset].items():
        row = tests.get(variant)
        records.append(
            {
                "Variant": variant,
                "Median": f"{nats(np.median(ours[variant]))} / {nats(paper['box'][2])}",
                "Mean": f"{nats(means[variant])} / {nats(paper['mean'])}",
                "Mean less V's": gap(row) if row else "",
                "p": f"{row.p:.2g}" if row else "",
                "Verdict": row.verdict if row else "",
                "The paper's verdict": "worse" if paper["worse"] else "not significant" * bool(row),
                "Welch's p, on our trials": f"{row.welch_p:.2g}" if row and row.welch_p else "",
            }
        )
    return markdown(records)


def survivors(tests: dict[str, dict[str, Row]]) -> str:
    records = []
    for subset, rows in tests.items():
        theirs = {variant for variant in rows if PAPER[subset][variant]["worse"]}
        worse, better = ({v for v, row in rows.items() if row.verdict == w} for w in ("worse", "better"))
        columns = {
            "Worse in both": theirs & worse,
            "Worse only in the paper": theirs - worse,
            "Newly worse": worse - theirs,
            "Newly better": better,
        }
        listed = {name: ", ".join(v for v in VARIANTS if v in own) or "none" for name, own in columns.items()}
        records.append({"": TITLES[subset]} | listed)
    return markdown(records)


def published_gap(subset: str, variant: str) -> float:
    """A mean that is off the paper's axis is at least the lower quartile."""
    own = PAPER[subset][variant]
    return (own["mean"] if math.isfinite(own["mean"]) else own["box"][1]) - PAPER[subset]["V"]["mean"]


def claims(tests: dict[str, dict[str, Row]], found: dict[str, tuple[float, float, float]]) -> str:
    records = []

    def judge(claim: str, evidence: str, is_true: bool, is_false: bool) -> None:
        verdict = "contradicted" if is_false else "confirmed" if is_true else "undecided"
        records.append({"The paper's claim": claim, "We measure": evidence, "Verdict": f"**{verdict}**"})

    tuned = tests["top"]
    lowest = min(tuned.values(), key=lambda row: row.difference)
    judge(
        "Tuned, no variant beats V",
        f"The lowest is {lowest.variant}, at {gap(lowest)}",
        all(row.low > -row.margin for row in tuned.values()),
        any(row.verdict == "better" for row in tuned.values()),
    )
    for subset, opening in (("top", "Tuned"), ("all", "Over all trials")):
        for variant, row in tests[subset].items():
            is_worse, is_same = row.verdict == "worse", row.verdict == "equivalent"
            if PAPER[subset][variant]["worse"]:
                is_less = not is_worse and row.high < published_gap(subset, variant)
                judge(f"{opening}, {variant} is worse", gap(row), is_worse, is_less)
            elif subset == "top":
                differs = row.verdict in ("worse", "better")
                judge(f"{opening}, {variant} does not differ from V", gap(row), is_same, differs)
    _, low, high = rate = found["learning_rate"]
    judge("The learning rate explains most of the variance", percent(*rate), low > DOMINANT, high < DOMINANT)
    rate_by_size = next(name for name in found if "learning_rate" in name and "hidden_size" in name)
    for claim, name, most in (
        ("Momentum hardly matters", "momentum", NEGLIGIBLE),
        ("Settings can be tuned one at a time", "interactions", SLIGHT),
        ("The learning rate can be found on a small network", rate_by_size, NEGLIGIBLE),
    ):
        _, low, high = found[name]
        judge(claim, f"{name.replace('_', ' ')}: {percent(*found[name])}", high < most, low > most)
    return markdown(records)


def share_table(found: Importance, as_the_paper: Importance) -> str:
    ours, forest = shares(found), shares(as_the_paper)
    return markdown(
        [
            {
                "Setting": name.replace("_", " "),
                "Share": percent(*ours[name]),
                "By the paper's method": f"{forest[name][0]:.1%}",
                "The paper's": f"{share:.1%}",
            }
            for name, share in PAPER["shares"].items()
        ]
    )


def noaf_table(ours: np.ndarray, counts: Summary) -> str:
    blown_up = np.sort(ours)[-counts.blown_up - counts.no_result]  # the least loss that counts as that
    with (HERE / "clipped.csv").open(encoding="utf-8") as file:
        clipped = {int(row["trial"]): float(row["test_metric"] or "inf") for row in csv.DictReader(file)}
    rows = odyssey.query(STORE, "FROM trials WHERE variant = 'NOAF'").to_pylist()
    samples = {
        "Ours": ours,
        "Ours, without the blow-ups": ours[ours < blown_up],
        f"Trials 0 to {max(clipped)}": np.array(
            [r["test_metric"] or math.inf for r in rows if r["trial"] in clipped]
        ),
        "The same, with a clipped loss": np.array([*clipped.values()]),
    }
    lines = {name: (len(own), (own >= blown_up).sum(), *box(own)) for name, own in samples.items()}
    lines["The paper's"] = (200, "not given", *PAPER["all"]["NOAF"]["box"])
    return markdown(
        [
            {"NOAF": name, "Trials": str(n), "Blown up": str(blown)}
            | {
                "Best": nats(best),
                "Lower quartile": nats(low),
                "Median": nats(median),
                "Upper quartile": nats(high),
            }
            for name, (n, blown, best, low, median, high, _) in lines.items()
        ]
    )


def extent(blown_up: int) -> str:
    status = odyssey.status(STORE)
    hours = odyssey.query(STORE, "SELECT sum(seconds) / 3600 FROM trials")[0][0].as_py()
    counts = {kind: status.count(kind) for kind in ("ok", "diverged", "failed")}
    return (
        f"**The store has {sum(counts.values()):,} trials**: {counts['failed']} failed, "
        f"{counts['diverged']} diverged, and {blown_up} of NOAF's [blew up](#noaf) but stayed finite. "
        f"They took {hours:.1f} core-hours."
    )


def main() -> None:
    ours = {subset: metrics(subset) for subset in TITLES}
    compared = odyssey.compare(STORE)
    noaf = next(own for own in compared.variants if own.variant == "NOAF")
    rows = sorted(compared.rows, key=lambda row: VARIANTS.index(row.variant))
    tests = {subset: {row.variant: row for row in rows if row.subset == subset} for subset in TITLES}
    found, forest = (odyssey.importance(STORE, where="variant = 'V'", method=m) for m in ("auto", "paper"))
    (HERE / "figures").mkdir(exist_ok=True)
    for name, drawing in {"variants": boxes(ours), "settings": settings(found)}.items():
        (HERE / "figures" / f"{name}.svg").write_bytes(drawing.svg)
    parts = {subset: variant_table(subset, ours[subset], tests[subset]) for subset in TITLES} | {
        "extent": extent(noaf.blown_up),
        "claims": claims(tests, shares(found)),
        "survivors": survivors(tests),
        "shares": share_table(found, forest),
        "noaf": noaf_table(ours["all"]["NOAF"], noaf),
    }
    page = HERE / "README.md"
    built = re.sub(
        r"<!-- (\w+) -->.*?<!-- end -->",
        lambda match: f"<!-- {match[1]} -->\n\n{parts[match[1]]}\n\n<!-- end -->",
        page.read_text(encoding="utf-8"),
        flags=re.DOTALL,
    )
    page.write_text(built, encoding="utf-8")


if __name__ == "__main__":
    main()
