"""An entry of a study's `variants`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, Field, create_model

from odyssey import zoo
from odyssey.cells.own import Source, is_own
from odyssey.errors import unknown
from odyssey.networks.blueprint import Blueprint
from odyssey.search.checking import SETTINGS, TABLES, parse_params
from odyssey.space import Each, Param, SameAs, parse_param
from odyssey.store.schema import RESERVED
from odyssey.training.settings import DEFAULTS
from odyssey.zoo import CELL_SETTINGS, LSTMS

FindCell = Callable[[str, str], Source]  # from a variant's base and its name


@dataclass(frozen=True)
class Variant:
    """A network, and the settings in which it departs from the study's."""

    name: str
    base: str
    params: dict[str, Param]
    cell: Blueprint
    shared: dict[str, Param]  # those of the study's [params] that are its cell's own


def variant_name(entry: Any) -> Any:
    """A user's cell goes by the name of its class."""
    name = entry.get("name", entry.get("base")) if isinstance(entry, dict) else entry
    return name.rpartition(":")[2] if isinstance(name, str) and ".py:" in name else name


def parse_variant(entry: Any, find_cell: FindCell, params: Any) -> Variant:
    """`params` is the study's table, not yet checked."""
    given = dict(entry) if isinstance(entry, dict) else {"name": entry}
    name, base = variant_name(entry), given.pop("base", given.pop("name", None))
    if not (isinstance(name, str) and name.strip() and isinstance(base, str)):
        raise ValueError(f"A variant is a name, or a table with a name and a base, not {entry!r}.")
    if "params" in given:
        raise ValueError(
            f"Variant '{name}' takes its settings directly, as in forget_bias = 1.0, not in params."
        )
    is_taken = name in LSTMS or (name in zoo.DESCRIPTIONS and base in zoo.DESCRIPTIONS.keys() - LSTMS)
    if is_taken and base != name and not is_own(base):
        raise ValueError(f"'{name}' is a built-in variant, so one based on {base} needs another name.")
    declared = zoo.own(find_cell(base, name)) if is_own(base) else zoo.built_in(base)
    cell, params = declared.blueprint, params if isinstance(params, dict) else {}
    base = str(cell.cell) if is_own(base) else base
    model = _model(declared, base)
    brought = [key for key in model.model_fields if key not in DEFAULTS]
    if (strange := [key for key in given if key not in model.model_fields]) and (brought or is_own(base)):
        hint = f" A keyword of {base} is a setting only if its default is a number, a string or a flag."
        raise ValueError(
            f"{name}: {unknown('setting', strange[0], [*brought, *DEFAULTS])}{hint * is_own(base)}"
        )
    if lacking := given.keys() & set(CELL_SETTINGS) - set(cell.settings):
        raise ValueError(f"Variant '{name}' sets {', '.join(lacking)}, which {base} does not have.")

    # A cell's default for one of the study's settings holds until the study gives one.
    defaults = {k: d for k, d in declared.defaults.items() if k not in params and d != DEFAULTS.get(k)}
    shared = parse_params({key: params[key] for key in brought if key in params}, "params", model)
    bound = {
        key: _bound(key, given.pop(key), params, f"variants.{name}", model)
        for key, value in list(given.items())
        if isinstance(value, dict) and "same_as" in value
    }
    uncrossed = {key: param for key, param in shared.items() if not isinstance(param, Each)}
    own = parse_params(
        {k: d for k, d in defaults.items() if k in DEFAULTS} | given, f"variants.{name}", model
    )
    return Variant(name, base, defaults | uncrossed | own | bound, cell, shared)


def cells_params(
    params: dict[str, Any], variants: list[Variant], left_out: Any, find_cell: FindCell
) -> dict[str, Param]:
    """The entries of [params] that belong to some variant's cell. `left_out` is as for `parse_study`."""
    if left_out is None:
        return {name: parse_param(entry) for name, entry in params.items() if name not in DEFAULTS}
    found = {name: param for variant in variants for name, param in variant.shared.items()}
    for entry in left_out if isinstance(left_out, list) else ():
        if params.keys() - {*DEFAULTS, *found}:
            found = parse_variant(entry, find_cell, params).shared | found
    for name in sorted(params.keys() - {*DEFAULTS, *found}):
        if owners := [base for base in zoo.DESCRIPTIONS if name in zoo.built_in(base).types]:
            raise ValueError(f"{name} is a setting of {', '.join(owners)}, and of no variant here.")
        if not any(name in model.model_fields for model in TABLES.values()):
            valid = [*DEFAULTS, *(setting for variant in variants for setting in variant.cell.settings)]
            raise ValueError(unknown("key", name, valid))
    return found


def _model(declared: zoo.Declared, base: str) -> type[BaseModel]:
    """The study's settings, and the cell's own."""
    extra: dict[str, Any] = {}
    for key, kind in declared.types.items():
        if key in CELL_SETTINGS:
            continue
        if key.lower() in {*DEFAULTS, *RESERVED, *dir(BaseModel)} or key.startswith("_"):
            raise ValueError(f"{base} has a setting '{key}', a name that Odyssey uses itself. Rename it.")
        kind, bounds = get_args(kind) if get_origin(kind) is Annotated else (kind, {})
        extra[key] = kind, Field(declared.defaults[key], **bounds)
    return create_model("Own", __base__=SETTINGS, **extra) if extra else SETTINGS


def _bound(key: str, entry: dict[str, Any], params: dict[str, Any], place: str, model: Any) -> SameAs:
    levels = params.get(str(entry["same_as"]))
    if len(entry) > 1 or not (isinstance(levels, dict) and "each" in levels):
        raise ValueError(f"{place}.{key}: same_as stands alone, and names an `each` setting of [params].")
    parse_params({key: levels}, place, model)
    if model.model_fields[key].annotation is not int:
        raise ValueError(f"{place}.{key}: same_as is for whole numbers, such as depths.")
    return SameAs(**entry)
