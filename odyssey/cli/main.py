"""The commands. Each imports what it needs when it is called, so that `--help` is instant."""

import os
import re
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import odyssey
from odyssey.cli import analyses, models
from odyssey.cli.options import Changes, Folder, Scheduler, Study, Workers, training
from odyssey.cli.tables import Format, FormatOption, note, print_facts, print_records, print_table

app = typer.Typer(
    help="Find out which parts of a gated network matter, and which hyperparameters.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def run(
    study: Study,
    out: Annotated[Path | None, Option(metavar="DIR", help="The store. Default: results/<name>.")] = None,
    trials: Annotated[int | None, Option(metavar="N", help="Trials per variant: a total to reach.")] = None,
    variants: Annotated[str | None, Option(metavar="V,NP", help="Run these variants only.")] = None,
    set: Changes = None,
    workers: Workers = None,
    population: Annotated[
        int | None, Option(metavar="N", help="Trials that a worker trains at once. Default: 1 on a CPU.")
    ] = None,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run part I of N, counting from 1.")] = None,
    scheduler: Scheduler = None,
    checkpoint: Annotated[float, Option(metavar="SECONDS", help="Time between a trial's checkpoints.")] = 300,
    backend: Annotated[
        Literal["auto", "kernel", "xla"], Option(help="The time loop. auto: a GPU kernel where it is faster.")
    ] = "auto",
    report: Annotated[bool, Option(help="Write the report at the end.")] = True,
    dry_run: Annotated[bool, Option("--dry-run", help="Show the plan and a time estimate.")] = False,
    format: FormatOption = Format.table,
) -> None:
    """Run, resume or extend a study, and write its report."""
    from odyssey.cli.messages import print_plan
    from odyssey.launch import Run

    with training():
        result = odyssey.run(
            study,
            out=out,
            trials=trials,
            variants=variants,
            set=set,
            workers=workers,
            population=population,
            shard=shard,
            scheduler=scheduler,
            checkpoint=checkpoint,
            backend=backend,
            report=report,
            dry_run=dry_run,
        )
    if not isinstance(result, Run):
        print_plan(result, format)
        return
    print_records(result.status.variants, format)
    _note_baseline(result.status.baseline)
    if report:
        is_last = not result.status.running
        note(f"Report: {result.report}" if is_last else "The last shard to end writes the report.")
    if failed := result.status.count("failed"):
        raise odyssey.OdysseyError(
            f"{failed} of the trials failed; the `error` column says why. Running them again retries them."
        )


@app.command()
def status(folder: Folder, format: FormatOption = Format.table) -> None:
    """Count a study's trials, and show each variant's best."""
    found = odyssey.status(folder)
    done, planned = found.count("ok") + found.count("diverged"), found.count("planned")
    resume = f"stopped; run it again with --trials {found.trials} to finish"
    state = "running" if found.running else "complete" if done == planned else resume
    note(f"{found.study}: {done} of {planned} trials, {state}. Metric: {found.metric}.")
    print_records(found.variants, format)
    _note_baseline(found.baseline)


def _note_baseline(trivial: dict[str, Any] | None) -> None:
    if trivial:
        note("Trivial baseline ({name}): {valid:.4g} on validation, {test:.4g} on test.".format(**trivial))


@app.command()
def data(study: Study, set: Changes = None, format: FormatOption = Format.table) -> None:
    """Read and check a study's data, and show what was read."""
    found = odyssey.data(study, set=set)
    if format is Format.table:
        print_facts(found.facts)
        print()
    print_records(found.splits, format)
    for text in found.dataset.notes:
        note(text)


@app.command(context_settings={"ignore_unknown_options": True})  # a query may open with "-- a comment"
def query(
    arguments: Annotated[
        list[str],
        Argument(metavar="DIR... SQL", help="Stores, and a SELECT over their tables, or a .sql file."),
    ],
    format: FormatOption = Format.table,
) -> None:
    """Query stores with read-only SQL, even during a run."""
    *folders, sql = arguments
    if options := [word for word in arguments if re.fullmatch(r"--?\w\S*", word)]:
        raise odyssey.OdysseyError(f"No such option: {options[0]}")
    if not folders or os.path.isdir(sql):  # noqa: PTH112 - Path.is_dir raises on a long query
        raise odyssey.OdysseyError('Give a store and a query: odyssey query DIR "SELECT * FROM trials".')
    print_table(odyssey.query(folders, Path(sql) if sql.lower().endswith(".sql") else sql), format)


@app.command()
def merge(
    stores: Annotated[
        list[Path], Argument(metavar="DIR...", help="Stores of one study. They are only read.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The store to add them to, or to make.")],
    format: FormatOption = Format.table,
) -> None:
    """Bring together stores of one study, such as its shards'."""
    print_records(odyssey.merge(stores, out=out).variants, format)


app.add_typer(analyses.app)
app.add_typer(models.app)
export = typer.Typer(help="Write a model, or a store in another tool's format.", no_args_is_help=True)
app.add_typer(export, name="export")
export.command("model")(models.export_model)


@export.command()
def optuna(
    folder: Folder,
    storage: Annotated[str, Argument(metavar="STORAGE_URL", help="Such as sqlite:///study.db.")],
    study: Annotated[str | None, Option(metavar="NAME", help="Its name there. Default: its own.")] = None,
) -> None:
    """Add the trials to an Optuna storage, which optuna-dashboard can open."""
    note(f"Trials added: {odyssey.export_optuna(folder, storage, study=study)}.")


@app.command("list")
def list_(format: FormatOption = Format.table) -> None:
    """List the bundled studies, the data sets and the variants."""
    from odyssey.cli.messages import contents

    print_records(contents(), format)


def _interrupt(*_: object) -> None:
    """Leave at once unless there are workers to stop: JAX and C extensions can swallow an exception."""
    in_use = getattr(sys.modules.get("odyssey.search.workers"), "in_use", None)
    if in_use and in_use.is_set():
        raise KeyboardInterrupt
    os.write(2, b"Interrupted.\n")
    os._exit(130)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _interrupt)
    try:
        app(prog_name="odyssey")
    except (odyssey.OdysseyError, OSError) as error:
        note(f"Error: {error}")
        sys.exit(1)
