"""One HTML file that needs no network, and beside it the figures and tables for a paper."""

import base64
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

import jinja2

from odyssey.analysis.importance import Options
from odyssey.analysis.settings import Names, listed
from odyssey.analysis.trials import trials_of
from odyssey.errors import OdysseyError
from odyssey.files import write_atomically
from odyssey.reporting.block import Block
from odyssey.reporting.chapter import Chapter, chapter
from odyssey.reporting.drawing import Drawing
from odyssey.reporting.tables import brief
from odyssey.sources.opening import Source, open_results
from odyssey.sources.results import Results
from odyssey.store.files import REPORT, figures_folder

_SIGNATURE = b'<meta name="generator" content="Odyssey">'


def report(
    sources: Source | list[Source],
    *,
    out: str | Path | None = None,
    objective: str | None = None,
    maximize: bool = False,
    params: Names = None,
    log: Names = None,
    where: str | None = None,
    by: str | None = None,
    baseline: str | None = None,
    select: str | None = None,
    pair: str | None = None,
    margin: float | None = None,
    study: str | None = None,
) -> Path:
    """Write the report on one search, or on several side by side, and return its path.

    By default that is `report.html`: in the store if there is just one, or else in the current folder.
    Its figures and tables go in a folder beside it, such as `report-files`. The other keywords are
    those of `importance` and `compare`.
    """
    opened = [open_results(source, study) for source in _distinct(sources)]
    path = _destination(opened, out)
    options = Options(tuple(listed(params)), tuple(listed(log)))
    all_trials = [trials_of(results, objective, maximize, where) for results in opened]
    contrast = {"by": by, "baseline": baseline, "select": select, "pair": pair, "margin": margin}
    chapters = [chapter(trials, options, contrast) for trials in all_trials]
    chapters = [own._replace(name=name) for own, name in zip(chapters, _names(opened), strict=True)]
    folder = figures_folder(path)
    _replace_files(folder, dict(_files(chapters)))
    write_atomically(path, _page(chapters, folder.name).encode())
    return path


def _distinct(sources: Source | list[Source]) -> list[Source]:
    if not isinstance(sources, list | tuple | Iterator):
        return [sources]
    keyed: Mapping[object, Source] = {
        Path(source).expanduser().resolve() if isinstance(source, str | PathLike) else id(source): source
        for source in sources
    }
    if not keyed:
        raise OdysseyError("Name at least one store or table.")
    return list(keyed.values())


def _destination(opened: list[Results], out: str | Path | None) -> Path:
    if out is None and len(opened) == 1 and opened[0].store:
        return opened[0].store.folder / REPORT
    path = Path(REPORT if out is None else out).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise OdysseyError(f"The report's name must end in .html, and '{path}' does not.")
    if out is None and path.exists() and _SIGNATURE not in path.read_bytes():
        raise OdysseyError(f"There is a {path} here that Odyssey did not write. Name another with --out.")
    return path


def _names(opened: list[Results]) -> list[str]:
    """Searches of the same name are told apart by their folders, or else by number."""
    counts = Counter(results.name for results in opened)
    names = [r.store.folder.resolve().name if r.store and counts[r.name] > 1 else r.name for r in opened]
    return [f"{name} ({n})" if names.count(name) > 1 else name for n, name in enumerate(names, 1)]


def _files(chapters: list[Chapter]) -> Iterator[tuple[str, bytes]]:
    for number, own in enumerate(chapters, 1):
        prefix = f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', own.name)[:40]}-" if len(chapters) > 1 else ""
        for name, _, content, _ in (block for blocks in own.sections.values() for block in blocks):
            if isinstance(content, Drawing):
                formats = content._asdict()
            else:
                formats = {"csv": content.csv().encode(), "tex": content.latex().encode()}
            yield from ((f"{prefix}{name}.{suffix}", data) for suffix, data in formats.items())


def _replace_files(folder: Path, files: dict[str, bytes]) -> None:
    """An earlier report's figures go, so that none passes for a current one. The user's own files stay."""
    folder.mkdir(parents=True, exist_ok=True)
    index = folder / ".written"
    earlier = set(index.read_text().split()) if index.exists() else set()
    for path in folder.iterdir():
        if path.name in earlier - files.keys():
            path.unlink(missing_ok=True)
    write_atomically(index, "\n".join(files).encode())
    for name, content in files.items():
        write_atomically(folder / name, content)


def _page(chapters: list[Chapter], folder: str) -> str:
    # For each section, for each kind of block: that of each search, or None.
    sections: dict[str, dict[str, list[Block | None]]] = {title: {} for title in chapters[0].sections}
    for column, own in enumerate(chapters):
        for title, blocks in own.sections.items():
            for block in blocks:
                sections[title].setdefault(block.name, [None] * len(chapters))[column] = block
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("odyssey.reporting", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    templates.filters["data_uri"] = lambda svg: f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    templates.filters["brief"] = brief
    return templates.get_template("page.html.jinja").render(
        chapters=chapters, sections=sections, folder=folder
    )
