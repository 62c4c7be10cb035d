"""The published stores open whole, belong to the bundled studies, and need no data."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
from helpers import cli

import odyssey
from odyssey.search.study_file import load_study
from odyssey.store.reader import Store

ANALYSIS = Path(__file__).parents[1] / "analysis"
STORES = sorted(ANALYSIS.glob("*/results"))
JSB = ANALYSIS / "jsb" / "results"
PARITY = ["data.name=parity", "data.length=12", "params.depth=50"]
CHANGED = {
    "jsb-second-seed": ("jsb", None, "V,CIFG", ["seed=1"]),
    "highway-depth": ("highway-depth", None, None, ["data.name=mnist-5k"]),
    "highway-parity": ("highway-depth", 20, "highway", PARITY),
}


@pytest.mark.parametrize("folder", STORES, ids=lambda folder: folder.parent.name)
def test_a_published_store_is_its_study_with_no_trial_missing(folder):
    name = folder.parent.name
    stored, bundled = Store(folder).manifest["study"], load_study(*CHANGED.get(name, [name])).to_dict()
    assert stored.pop("params").items() <= bundled.pop("params").items()  # a later setting has its default
    assert stored == bundled
    status = odyssey.status(folder)
    assert status.count("ok") + status.count("diverged") == status.count("planned")
    counts = odyssey.query(folder, "SELECT (SELECT count(*) FROM epochs) = sum(epochs) FROM trials")
    assert counts[0][0].as_py()


@pytest.fixture
def jsb(tmp_path, monkeypatch):
    monkeypatch.delenv("ODYSSEY_DATA", raising=False)
    return shutil.copytree(JSB.parent, tmp_path / "jsb", ignore=shutil.ignore_patterns("weights", "*.html"))


def test_the_jsb_report_is_built_from_the_store_alone(jsb):
    assert cli("report", jsb / "results").returncode == 0
    assert "NOAF" in (jsb / "results" / "report.html").read_text(encoding="utf-8")


def test_the_jsb_page_says_what_the_store_does(jsb):
    def verdicts():
        page = (jsb / "README.md").read_text(encoding="utf-8")
        return re.findall(r"\*\*.*?\*\*", page), page.count("\n")

    published = verdicts()
    page = re.sub(
        r"(?s)(?<!end )-->\n\n.*?<!-- end", "--><!-- end", (jsb / "README.md").read_text(encoding="utf-8")
    )
    (jsb / "README.md").write_text(page, encoding="utf-8")
    assert verdicts() != published
    runpy.run_path(jsb / "rebuild.py", run_name="__main__")
    assert verdicts() == published


@pytest.mark.parametrize("file", sorted(ANALYSIS.glob("sql/*.sql")), ids=lambda file: file.stem)
def test_a_saved_query_has_an_answer(file):
    assert len(odyssey.query(ANALYSIS / "rhn-depth" / "results", file))


def test_the_saved_best_tenth_is_the_one_that_is_compared():
    store = ANALYSIS / "recurrent-zoo" / "results"
    saved = odyssey.query(store, ANALYSIS / "sql" / "best-tenth.sql").to_pylist()
    compared = {row.variant: row.mean for row in odyssey.compare(store).rows if row.subset == "top"}
    assert compared == pytest.approx({row["variant"]: row["mean"] for row in saved if row["variant"] != "V"})
