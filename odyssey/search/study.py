"""A study, checked and with every default filled in."""

import math
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from odyssey.cells.own import Source
from odyssey.datasets.choice import DataChoice
from odyssey.search.checking import SETTINGS, STOP, TABLES, explained, parse_params, refuse_repeats
from odyssey.search.variants import FindCell, Variant, cells_params, parse_variant
from odyssey.space import Each, Param
from odyssey.store.schema import type_of
from odyssey.training.settings import DEFAULTS, Objective, Stop
from odyssey.zoo import LSTMS

MOST_TRIALS = 1_000_000


_SIZES = {"hidden_size", "param_budget"}


class Study(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, validate_default=True, arbitrary_types_allowed=True
    )

    name: str
    seed: int = Field(0, ge=0)
    trials: int = Field(20, ge=1)
    variants: list[Variant] = list(LSTMS)  # type: ignore[arg-type]
    paired: bool = True
    sampler: Literal["random", "qmc"] = "random"
    objective: Objective = "valid_metric"
    data: DataChoice = DataChoice(name="digits")
    stop: Stop = {}  # type: ignore[assignment]
    params: dict[str, Param] = {}

    @field_validator("name")
    @classmethod
    def _is_folder_name(cls, name: str) -> str:
        if not name.strip(". ") or len(name) > 100 or set(name) & set("/\\\0"):
            raise ValueError(f"{name!r} cannot name a folder. Use 1 to 100 characters and no slash.")
        return name

    @field_validator("stop", mode="plain")
    @classmethod
    def _stop(cls, table: Any, info: ValidationInfo) -> Stop:
        with explained("stop"):
            return Stop(
                **STOP.model_validate(table).model_dump(),
                objective=info.data.get("objective", "valid_metric"),
            )

    @field_validator("params", mode="plain")
    @classmethod
    def _all_params(cls, table: Any, info: ValidationInfo) -> dict[str, Param]:
        """A setting that only some cells have moves into their variants, unless all are crossed with it."""
        if "variants" not in info.data:  # their fault is the one to report
            return {}
        assert info.context
        find_cell, _, left_out = info.context
        of_cells = (
            cells_params(table, info.data["variants"], left_out, find_cell) if isinstance(table, dict) else {}
        )
        rest = {name: entry for name, entry in table.items() if name not in of_cells} if of_cells else table
        given = parse_params(rest, "params") | {n: p for n, p in of_cells.items() if isinstance(p, Each)}
        defaults = SETTINGS().model_dump(exclude={"hidden_size"} if given.get("param_budget") else set())
        return defaults | given

    @field_validator("variants", mode="plain")
    @classmethod
    def _all_variants(cls, entries: Any, info: ValidationInfo) -> list[Variant]:
        if not isinstance(entries, list) or not entries:
            raise ValueError(f'Expected a list such as ["V", "NP"], not {entries!r}.')
        variants = [parse_variant(entry, *(info.context or ())[:2]) for entry in entries]
        refuse_repeats([variant.name for variant in variants], "variants")
        return variants

    @model_validator(mode="after")
    def _check(self) -> Self:
        kinds: dict[str, type] = {}
        for variant in self.variants:
            for name, param in variant.params.items():
                if isinstance(param, Each) or (_SIZES if name in _SIZES else {name}) & self.each.keys():
                    raise ValueError(f"Variant '{variant.name}' sets {name}, but 'each' is for all variants.")
                if kinds.setdefault(name, kind := type_of(_plain(param))) is not kind:
                    raise ValueError(f"Two cells have a setting {name}, with different types. Rename one.")
        if (total := self.trials * len(self.variants) * self.n_levels) > MOST_TRIALS:
            raise ValueError(f"It has {total:,} trials in all, and the limit is {MOST_TRIALS:,}.")
        return self

    @property
    def each(self) -> dict[str, list[Any]]:
        """The levels of the settings that are crossed with the variants."""
        return {name: param.each for name, param in self.params.items() if isinstance(param, Each)}

    @property
    def n_levels(self) -> int:
        return math.prod(map(len, self.each.values()))

    def params_of(self, variant: Variant) -> dict[str, Param]:
        """A variant's own size takes the place of the study's, whichever way each is given."""
        sized = {"param_budget": 0} if "hidden_size" in variant.params else {}
        shared = {name: p for name, p in self.params.items() if name in DEFAULTS or name in variant.shared}
        return shared | sized | variant.params

    def to_dict(self) -> dict[str, Any]:
        """The study in the form of its file, from which `parse_study` rebuilds it."""

        def plain(params: dict[str, Param]) -> dict[str, Any]:
            return {name: _plain(param) for name, param in params.items()}

        return self.model_dump(exclude={"variants", "params", "stop"}) | {
            "data": self.data.published(),
            "stop": {name: getattr(self.stop, name) for name in STOP.model_fields},
            "variants": [{"name": v.name, "base": v.base, **plain(v.params)} for v in self.variants],
            "params": plain(self.params),
        }


TABLES[""] = Study


def parse_study(
    table: dict[str, Any], find_cell: FindCell = lambda base, _: Source.read(base, Path()), left_out: Any = ()
) -> Study:
    """`left_out` are entries of `variants` that this run does without, though [params] may be for them.

    It is None for a store's study, which was checked with all of them.
    """
    with explained(""):
        return Study.model_validate(
            {k: v for k, v in table.items() if (k, v) != ("data", {})},
            context=(find_cell, table.get("params"), left_out),
        )


def _plain(param: Param) -> Any:
    return param.model_dump() if isinstance(param, BaseModel) else param
