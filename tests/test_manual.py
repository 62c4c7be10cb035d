"""The manual: its walk-throughs are run as they are written, and its other examples are run or parsed."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import odyssey
from odyssey.cli.main import app
from odyssey.search.study_file import load_study

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = {
    page: page.read_text(encoding="utf-8")
    for pattern in ("*.md", "docs/*.md", "analysis/*.md", "analysis/*/*.md")
    for page in ROOT.glob(pattern)
}


def blocks(language, pages=PAGES):
    return [
        code for page in pages for code in re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)
    ]


def examples():
    """Each command that a shell block or a sentence gives, as its words after `odyssey`."""
    lines = re.findall(r"(?:^|exec |nohup )odyssey ([^&\n]*)", "".join(blocks("sh")), re.MULTILINE)
    lines += re.findall(r"`odyssey ([^`]*)`", "".join(PAGES.values()))
    return [shlex.split(line, comments=True) for line in dict.fromkeys(lines)]


def command_of(words):
    command = typer.main.get_command(app)
    while words and hasattr(command, "commands"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def test_each_command_and_option_exists():
    synopses = re.findall(r"^odyssey (.*(?:\n .*)*)", "".join(blocks("")), re.MULTILINE)
    assert len(synopses) > 15
    for words in examples() + [re.split(r"[\s\[\]]+", line) for line in synopses]:
        command, rest = command_of(words)
        known = {
            option for parameter in command.params for option in parameter.opts + parameter.secondary_opts
        }
        assert {word for word in rest if word.startswith("--")} <= known, words


def test_each_run_names_a_valid_study():
    own = {"STUDY", "sales.toml", "mine.toml"}
    runs = [rest for name, *rest in examples() if name == "run" and rest and rest[0] not in own]
    runs = [words for words in runs if "my_cells.py" not in " ".join(words)]
    assert len(runs) > 8
    for words in runs:
        given = command_of(["run"])[0].make_context("run", words).params
        assert load_study(given["study"], given["trials"], given["variants"], given["set"]).variants


def test_the_study_files_are_valid():
    for code in blocks("toml", [DOCS / "studies.md"]):
        table = tomllib.loads(code)
        assert len(load_study(table).variants) == len(table["variants"])


def test_the_commands_on_published_stores_run(monkeypatch):
    """Reports are left to the tests of the findings."""
    monkeypatch.chdir(ROOT)
    given = [w for w in examples() if w[0] != "report" and w[1:] and w[1].startswith("analysis/")]
    assert len(given) > 2
    for words in given:
        done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert (done.exit_code, len(done.stdout.splitlines()) > 4) == (0, True), words


def test_the_queries_run():
    for sql in blocks("sql"):
        assert len(odyssey.query(ROOT / "analysis" / "jsb" / "results", sql)) == 9


def test_each_link_leads_somewhere():
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / path).resolve() if path else page
            assert target.exists(), (page.name, path)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", title).replace(" ", "-").lower() for title in headings}
            assert anchor in {"", *anchors}, (page.name, path, anchor)


def follow(page, folder):
    """Save each block that the text says to save, and run the others. Returns what they print."""
    text, printed = (DOCS / page).read_text(encoding="utf-8"), []
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for before, language, code in re.findall(r"(.*?)```(\w+)\n(.*?)```", text, re.DOTALL):
        if name := re.search(r"Save this [^`]*`(\S+)`", before):
            (folder / name[1]).write_text(code)
            continue
        command = [sys.executable, "-c", code] if language == "python" else ["sh", "-ec", code]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed.append(done.stdout)
    return "".join(printed)


def test_own_data(tmp_path):
    printed = follow("own-data.md", tmp_path)
    assert float(re.search(r"Tomorrow: (\S+)", printed)[1]) == pytest.approx(200 + 0.05 * 1461 + 30, abs=10)
    status = odyssey.status(tmp_path / "results" / "sales")
    assert status.variants[0]["test_metric"] < status.baseline["test"] / 3
    page = (tmp_path / "results" / "sales" / "report.html").read_text(encoding="utf-8")
    assert f"against {status.baseline['test']:.4g} for repeating the last value" in page
    predicted, true = re.findall(r"\[.*?\]", printed.splitlines()[-1])
    assert predicted == true


def test_own_cell(tmp_path):
    follow("own-cell.md", tmp_path)
    sql = (
        "SELECT variant, max(hidden_size), max(n_params), min(test_metric) FROM trials GROUP BY 1 ORDER BY 1"
    )
    mine, vanilla = (
        list(row.values()) for row in odyssey.query(tmp_path / "results" / "mine", sql).to_pylist()
    )
    assert (mine[:3], vanilla[:3]) == (["MyCell", 32, 3882], ["V", 27, 3817])
    assert mine[3] < 0.15
    assert "on fresh seeds" in (tmp_path / "results" / "mine" / "report.html").read_text(encoding="utf-8")
