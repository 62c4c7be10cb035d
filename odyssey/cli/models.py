"""The commands that go back to a study's trained networks."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import odyssey
from odyssey.cli.options import Folder, Scheduler, Workers, training
from odyssey.cli.tables import Format, FormatOption, note, print_records

app = typer.Typer()

Variant = Annotated[str | None, Option(metavar="NAME", help="Default: that of the best trial.")]
Trial = Annotated[
    int | None, Option(metavar="N", help="Default: the best, by validation or the study's objective.")
]
Level = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="The level of an `each` setting, as in depth=2.")
]
StudyFile = Annotated[
    Path | None, Option(metavar="FILE", help="The study file, if its data or cells are not where they were.")
]


def export_model(
    folder: Folder,
    file: Annotated[Path, Argument(metavar="FILE", help="Such as model.safetensors.")],
    variant: Variant = None,
    trial: Trial = None,
    level: Level = None,
    study: StudyFile = None,
) -> None:
    """Write a trial's model as safetensors. One whose weights were not kept is trained again."""
    with training():
        card = odyssey.export_model(folder, file, variant=variant, trial=trial, level=level, study=study)
    test = "none" if card.test_metric is None else f"{card.test_metric:.6g}"
    note(f"Wrote {card.trial} to {file}. Validation {card.valid_metric:.6g}, test {test}.")


@app.command()
def sample(
    source: Annotated[Path, Argument(metavar="DIR", help="A store, or an exported model.")],
    variant: Variant = None,
    trial: Trial = None,
    level: Level = None,
    prompt: Annotated[
        str | None,
        Option(metavar="TEXT", help="Text to go on from or to translate, or MIDI notes: '60 64, 62'."),
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Default: print text; music to sample.mid.")
    ] = None,
    length: Annotated[int | None, Option(metavar="N", help="Characters (500) or frames (128).")] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", help="0 takes the likeliest. Default: 1; 0 to translate.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Another seed gives another sample.")] = 0,
    study: StudyFile = None,
) -> None:
    """Generate text from a character model, MIDI from a music model, or a translation."""
    made = odyssey.sample(
        source,
        variant=variant,
        trial=trial,
        level=level,
        prompt=prompt,
        out=out,
        length=length,
        temperature=temperature,
        seed=seed,
        study=study,
    )
    if isinstance(made, str) and out is None:
        print(made)
    else:
        note(f"Wrote {out or made}.")


@app.command()
def probe(
    kind: Annotated[str, Argument(metavar="lesion|gates|spectrum|gradients", help="What to measure.")],
    folder: Folder,
    variant: Variant = None,
    trial: Trial = None,
    level: Level = None,
    sequence: Annotated[int, Option(metavar="N", help="The validation sequence for gates and spectrum.")] = 0,
    study: StudyFile = None,
    format: FormatOption = Format.table,
) -> None:
    """Look inside a trial's network, and add the figures and tables to the report."""
    with training():
        found = odyssey.probe(
            kind, folder, variant=variant, trial=trial, level=level, sequence=sequence, study=study
        )
    print_records(found.summary, format)
    figures = ", ".join(str(path) for path in found.files if path.suffix == ".pdf")
    note(f"Probed {found.trial}. Figures: {figures}. Report: {found.report}")


@app.command()
def repeat(
    folder: Folder,
    seeds: Annotated[int, Option(metavar="N", help="Runs of each variant: a total to reach.")] = 10,
    variants: Annotated[str | None, Option(metavar="V,NP", help="Repeat these variants only.")] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    study: StudyFile = None,
    format: FormatOption = Format.table,
) -> None:
    """Rerun each variant's best settings on fresh seeds, for a mean and its interval."""
    with training():
        rows = odyssey.repeat(
            folder, seeds=seeds, variants=variants, workers=workers, scheduler=scheduler, study=study
        )
    print_records(rows, format)
    note(
        "The mean over n seeds, with its 95% interval, of the test metric; or of the training loss, if "
        "that is the study's objective. `search` is the search's own result."
    )
