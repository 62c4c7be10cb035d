"""What the commands that train have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from odyssey.cli.tables import note
from odyssey.errors import Terminated

Folder = Annotated[Path, Argument(metavar="DIR", help="A store, as written by `odyssey run`.")]
Study = Annotated[str, Argument(metavar="STUDY", help="A study file, or a bundled study's name.")]
Changes = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="Change the study, as in stop.max_epochs=5.")
]
Workers = Annotated[int | None, Option(metavar="N", help="Processes. Default: one per core, or per GPU.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]


@contextmanager
def training() -> Iterator[None]:
    import jax

    # Here JAX only checks cells. An accelerator that it opened would be lost to the workers.
    jax.config.update("jax_platforms", "cpu")
    try:
        yield
    except KeyboardInterrupt:
        note("Interrupted. Finished trials are stored; the same command resumes.")
        raise Exit(130) from None
    except Terminated:
        note("Terminated. Trials in progress are checkpointed; the same command resumes.")
        raise
