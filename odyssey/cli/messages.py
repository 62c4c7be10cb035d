"""The wording of what `list` and `run --dry-run` print."""

import json
from typing import Any

from odyssey.cli.tables import Format, print_facts, print_records
from odyssey.datasets.choice import catalogue
from odyssey.search.backend_selection import format_backends
from odyssey.search.progress import duration
from odyssey.search.runner import Plan
from odyssey.search.study_file import bundled_studies, load_study
from odyssey.zoo import DESCRIPTIONS


def contents() -> list[dict[str, Any]]:
    studies = {name: load_study(path) for name, path in bundled_studies().items()}
    kinds = {
        "study": {
            n: f"{len(s.variants)} variants x {s.trials} trials on {s.data}" for n, s in studies.items()
        },
        "data": {name: entry["description"] for name, entry in catalogue().items()},
        "variant": DESCRIPTIONS,
    }
    return [
        {"kind": kind, "name": name, "description": description}
        for kind, entries in kinds.items()
        for name, description in entries.items()
    ]


def print_plan(plan: Plan, format: Format) -> None:
    study, (shortest, longest) = plan.study, (plan.estimate.shortest, plan.estimate.longest)
    if format is not Format.table:
        counts = {name: getattr(plan, name) for name in ("total", "missing", "programs", "workers", "device")}
        times = {"shortest_seconds": shortest, "longest_seconds": longest}
        backends = {"backends": plan.backends if format is Format.json else format_backends(plan.backends)}
        print_records([{"study": study.name, "store": str(plan.folder)} | counts | times | backends], format)
        return
    lines = {
        "Study": f"{study.name}, on {study.data}, into {plan.folder}",
        "Variants": ", ".join(variant.name for variant in study.variants),
        "Trials": f"{plan.missing} to run, of {plan.total} ({study.trials} per variant)",
        "Stop": f"at {study.stop.max_epochs} epochs, or after more than {study.stop.patience} without a gain",
        "Settings": "".join(f"\n  {name} = {json.dumps(p)}" for name, p in study.to_dict()["params"].items()),
        "Workers": f"{plan.workers} ({plan.device}), compiling {plan.programs} programs",
        "Backends": format_backends(plan.backends) or "none",
        "Estimate": f"{duration(longest)} if no trial stops early; {duration(shortest)} if all do",
    }
    print_facts(lines)
