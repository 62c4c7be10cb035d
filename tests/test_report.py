import base64
import csv
import html
import math
import re
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import made_up_store, new_store, uniform_table

import odyssey
from odyssey.reporting.drawing import short, told_apart
from odyssey.reporting.findings import about_settings, about_transfer, about_variants
from odyssey.reporting.tables import Table

ODD_NAME = "<b>&_%$x^$"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    def surface(trial):
        if trial.variant == ODD_NAME and trial.number < 2:
            return [None, 1700.0][trial.number]
        return 5 - math.log10(trial.settings.learning_rate) + (trial.variant == "NFG")

    variants = ["V", "NFG", {"name": ODD_NAME, "base": "NOAF"}, {"name": "=1+1", "base": "NP"}]
    return odyssey.report(
        made_up_store(tmp_path_factory.mktemp("store"), surface, variants=variants, trials=80)
    )


def text_of(page):
    return re.sub(r"base64,[^\"]+", "", page.read_text(encoding="utf-8"))


def test_it_opens_with_the_findings(page):
    findings = html.unescape(text_of(page)).partition("<h2>Variants")[0]
    for sentence in (
        "NFG (no forget gate; +1) is worse than V",
        "Tune learning_rate first. For V alone, it explains 100%",
        "hidden_size, momentum and input_noise mattered little",
        "upper edge of the range searched, and still improving",
        "can be tuned one at a time",
        "1 diverged or have no result, and 1 blew up",
    ):
        assert sentence in findings


def test_the_findings_count_the_cautions_that_they_leave_out(page):
    found = replace(odyssey.compare(page.parent), cautions=[f"Caution {n}." for n in range(7)])
    assert about_variants(found, {})[-2:] == ["Caution 4.", "Further cautions, under the table of tests: 2."]


def test_figures_and_tables_come_in_each_format(page):
    names = {path.name for path in (page.parent / "report-files").iterdir()}
    figures = "variants", "differences", "budget", "shares", "marginals", "pairs", "learning"
    assert {f"{name}.{suffix}" for name in figures for suffix in ("pdf", "svg")} <= names
    assert {f"{name}.{suffix}" for name in ("tests", "terms", "best") for suffix in ("csv", "tex")} <= names
    assert "http" not in text_of(page)


def test_names_stay_text(page):
    assert "<b>" not in text_of(page)
    assert "&lt;b&gt;&amp;_%" in text_of(page)
    boxes = base64.b64decode(re.findall(r"base64,([^\"]+)", page.read_text(encoding="utf-8"))[0])
    assert {"V", ODD_NAME, "+2"} <= {text.strip() for text in ElementTree.fromstring(boxes).itertext()}
    rows = csv.reader((page.parent / "report-files" / "tests.csv").read_text().splitlines())
    assert {row[0] for row in rows} == {"variant", "NFG", ODD_NAME, "'=1+1"}
    latex = (page.parent / "report-files" / "tests.tex").read_text()
    assert r"\textless{}b\textgreater{}\&\_\%\$x\textasciicircum{}\$ &" in latex


def test_long_labels_keep_what_tells_them_apart():
    classes = [f"<class 'torch.nn.modules.activation.{name}'>" for name in ("ReLU", "Tanh")]
    assert told_apart([*classes, None], 14) == ["…ReLU…", "…Tanh…", "(blank)"]
    assert short("classifier__base_estimator__max_depth", 20) == "max_depth"


def test_latex_numbers_and_line_starts():
    latex = Table(["a", "b"], [["[x]", -1.5e-7], ["\\input--", None], ["\u03bb", 1]]).latex()
    assert r"{[}x{]} & $-1.5 \times 10^{-7}$ \\" in latex
    assert r"$\lambda$ & $1$" in latex
    assert r"\textbackslash{}input-{}-{} &  \\" in latex


def test_findings_of_an_inner_optimum_and_an_interaction():
    a, b, c = uniform_table(80).values()
    table = {"a": a, "b": b, "c": c, "score": -4 * (a - 0.5) ** 2 + 3 * (b - 0.5) * (c - 0.5)}
    text = " ".join(about_settings(odyssey.importance(table, maximize=True), "all trials", None))
    ends = re.search(r"good range for a is ([\d.]+) to ([\d.]+)\.", text).groups()
    assert np.array(ends, float) == pytest.approx([0.5 - 0.1**0.5 / 2, 0.5 + 0.1**0.5 / 2], abs=0.04)
    assert "The largest pair is b and c" in text
    assert "edge" not in text


@pytest.mark.parametrize(
    ("slopes", "advice"),
    [((1, 1, -3, 1), "tune it apart for C."), ((1, -1, 3, -3), "for each."), ((1, -3), "for each.")],
)
def test_findings_name_a_variant_that_alone_needs_its_own_tuning(slopes, advice):
    a = np.tile(uniform_table(20)["a"], len(slopes))
    names = np.repeat(list("ABCD")[: len(slopes)], 20)
    table = {"variant": names, "a": a, "loss": np.repeat(slopes, 20) * (a - 0.5)}
    for columns in (table, dict(reversed(table.items()))):
        (sentence,) = about_transfer(odyssey.importance(columns, objective="loss"), "variant")
        assert sentence.endswith(advice)


def test_findings_give_no_advice_that_the_trials_do_not_support(tmp_path):
    a, b, _ = uniform_table(30).values()
    crossed = {"variant": np.where(b > 0.5, "V", "W"), "a": a, "loss": (a - (b > 0.5)) ** 2}
    text = text_of(odyssey.report(crossed, out=tmp_path / "r.html"))
    assert "The effect of a depends on the variant" in text
    assert "A good range" not in text
    (tmp_path / "r-files" / "mine.pdf").touch()
    seeds = {"size": np.repeat([1, 2], 5), "seed": np.tile(range(5), 2), "loss": np.tile(a[:5], 2)}
    text = text_of(odyssey.report(seeds, out=tmp_path / "r.html"))
    assert ("Tune" in text, "seed is luck" in text, "noise cannot be told" in text) == (False, True, True)
    assert [(tmp_path / "r-files" / name).exists() for name in ("variants.pdf", "mine.pdf")] == [False, True]


def test_sources_that_are_empty_diverged_crossed_or_foreign(tmp_path):
    new_store(tmp_path / "empty")
    made_up_store(tmp_path / "diverged", lambda t: None, trials=2)
    made_up_store(tmp_path / "crossed", lambda t: 1.0, trials=1, params={"batch_size": {"each": [1, 8]}})
    a, b, c = uniform_table(40).values()
    table = {
        "kind": np.where(a > 0.5, "x", "y"),
        "b": np.where(c > 0.8, np.nan, b),
        "loss": a + b * (c <= 0.8),
    }
    sources = [*(tmp_path / name for name in ("empty", "diverged", "crossed")), table]
    page = text_of(odyssey.report(sources, out=tmp_path / "new" / "all.html"))
    assert page.count("The study is unfinished") == 1
    for text in (
        "crossed: Every variant&#39;s trials, at batch_size = 8",
        "table: The effect of each setting",
    ):
        assert text in page
    assert (tmp_path / "new" / "all-files" / "4-table-pairs.pdf").read_bytes().startswith(b"%PDF")


def test_it_does_not_overwrite_other_files(tmp_path, monkeypatch):
    new_store(tmp_path / "store")
    with pytest.raises(odyssey.OdysseyError, match=r"must end in \.html"):
        odyssey.report(tmp_path / "store", out=tmp_path / "store" / "study.json")
    monkeypatch.chdir(tmp_path)
    table = {"a": [1], "loss": [2]}
    assert odyssey.report(table) == odyssey.report(table)
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(odyssey.OdysseyError, match="Odyssey did not write"):
        odyssey.report(table)
