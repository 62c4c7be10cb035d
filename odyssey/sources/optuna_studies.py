"""Optuna's studies and storages, read without changing them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import NullPool
from sqlalchemy.exc import SQLAlchemyError

from odyssey.errors import OdysseyError, unknown
from odyssey.sources.results import Results
from odyssey.space import Choices, Range
from odyssey.tabular.columns import from_program


@contextmanager
def opened(place: str, writable: bool) -> Iterator[BaseStorage]:
    """The storage at a URL, in an SQLite file, or in a journal (.log or .journal)."""
    file = place.removeprefix("sqlite:///")
    path = None if "://" in file else Path(file).expanduser()
    if path and not writable and not path.is_file():
        raise OdysseyError(f"There is no file '{path}'.")
    try:
        if path and path.suffix.lower() in (".log", ".journal"):
            yield JournalStorage(JournalFileBackend(str(path)))
            return
        mode = "rwc" if writable else "ro"
        url = f"sqlite:///file:{quote(quote(str(path)))}?mode={mode}&uri=true" if path else place
        # If the file is no database, the constructor raises, and a pool would keep its connection open.
        engine_options = {"poolclass": NullPool} if path and not writable else None
        storage = RDBStorage(url, engine_options, skip_table_creation=not writable)
        try:
            yield storage
        finally:
            storage.engine.dispose()
    except (
        SQLAlchemyError,
        optuna.exceptions.OptunaError,
        ImportError,
        RuntimeError,
        ValueError,
        KeyError,
    ) as error:
        # A URL may hold a password, so it is not repeated.
        cause = str(error.__cause__ or error).splitlines()[0].replace(place, str(path or "the URL"))
        raise OdysseyError(f"Could not use {path or 'that URL'} as an Optuna storage: {cause}") from None


def load(place: str, name: str | None) -> Results:
    with opened(place, writable=False) as storage:
        names = optuna.get_all_study_names(storage)
        if name is None and len(names) != 1:
            raise OdysseyError(
                f"The storage has {len(names)} studies. Pick one with --study: {', '.join(names)}."
            )
        if name is not None and name not in names:
            raise OdysseyError(unknown("study", name, names))
        return results_of(optuna.load_study(study_name=name or names[0], storage=storage))


def results_of(study: optuna.Study, target: Callable[[FrozenTrial], float] | None = None) -> Results:
    """The columns of `study.trials_dataframe()`. A `target` takes the place of the trials' values."""
    trials = study.get_trials(deepcopy=False)
    several = len(study.directions) > 1 and not target
    values = (
        [f"values_{name}" for name in study.metric_names or range(len(study.directions))]
        if several
        else ["value"]
    )
    rows: list[dict[str, Any]] = []
    distributions: dict[str, set[BaseDistribution]] = defaultdict(set)
    for trial in trials:
        scores = [target(trial)] if target and trial.state is TrialState.COMPLETE else trial.values or []
        rows.append(
            {"number": trial.number, "state": trial.state.name}
            | {"duration": trial.duration and trial.duration.total_seconds()}
            | dict(zip(values, scores, strict=False))
            | {f"params_{name}": "None" if value is None else value for name, value in trial.params.items()}
            | {f"user_attrs_{name}": value for name, value in trial.user_attrs.items()}
        )
        for name, distribution in trial.distributions.items():
            distributions[name].add(distribution)
    columns = dict.fromkeys(["state", *values]) | {name: None for row in rows for name in row}
    table = from_program(columns, ([row.get(name) for row in rows] for name in columns))
    declared = {name: _declared(*found) for name, found in distributions.items() if len(found) == 1}
    objectives = {} if target else dict(zip(values, study.directions, strict=True))
    return Results(
        study.study_name,
        table,
        "Optuna",
        {name: f"params_{name}" for name in distributions},
        None if several else "value",
        {name for name, direction in objectives.items() if direction.name == "MAXIMIZE"},
        {name: param for name, param in declared.items() if param},
    )


def _declared(distribution: BaseDistribution) -> Range | Choices | None:
    """None where the values themselves say it better, as for a range with steps."""
    if isinstance(distribution, CategoricalDistribution):
        return Choices(choices=list(map(str, distribution.choices)))
    assert isinstance(distribution, FloatDistribution | IntDistribution)
    if distribution.single() or distribution.step != (
        1 if isinstance(distribution, IntDistribution) else None
    ):
        return None
    return Range(low=distribution.low, high=distribution.high, scale="log" if distribution.log else "linear")
