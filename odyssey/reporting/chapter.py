"""Analyse one search, and lay out what a report says about it."""

from dataclasses import replace
from typing import Any, NamedTuple

from odyssey.analysis.compare import comparison
from odyssey.analysis.importance import Options, explain, split
from odyssey.analysis.settings import setting_name
from odyssey.analysis.shares import Importance
from odyssey.analysis.trials import Trials
from odyssey.reporting.block import Block
from odyssey.reporting.findings import about_baseline, about_settings, about_transfer, about_variants
from odyssey.reporting.probe_blocks import probe_blocks
from odyssey.reporting.record_blocks import best_blocks, provenance_blocks, repeat_blocks
from odyssey.reporting.setting_blocks import by_variant_block, detail_blocks, share_blocks
from odyssey.reporting.variant_blocks import variant_blocks
from odyssey.store.status import status_of
from odyssey.tabular.columns import is_numeric

# With fewer, a variant's own analysis says less than the pooled one.
_FEWEST_ALONE = 20
_TIME_COLUMNS = "seconds", "duration", "time_total_s", "mean_fit_time", "runtime"


class Chapter(NamedTuple):
    name: str
    summary: str
    findings: list[str]
    sections: dict[str, list[Block]]


def chapter(trials: Trials, options: Options, contrast: dict[str, Any]) -> Chapter:
    """`contrast` has the keywords of `comparison`."""
    results, store = trials.results, trials.results.store
    by = results.column(contrast["by"]) if contrast["by"] else results.find("variant")
    pooled, parts = explain(trials, options), split(trials, by) if by else {}
    compared = comparison(trials, **contrast) if by else None
    baseline = compared.baseline if compared else ""
    alone = {
        name: explain(part, replace(options, untreated=name == baseline))
        for name, part in parts.items()
        if len(part) >= _FEWEST_ALONE and len(parts) > 1
    }
    factor = setting_name(trials, by) if by else None
    if baseline in alone and alone[baseline].terms:
        focus, found, scope = parts[baseline], alone[baseline], f"{baseline} alone"
    else:
        focus, found, scope = trials, pooled, "all trials"

    settings = list(share_blocks(found, "shares", scope))
    if found is not pooled:
        settings += share_blocks(pooled, "shares-pooled", "all variants")
    settings += detail_blocks(found, _times(focus, options) if found.terms else None, scope, _label(trials))
    if factor and alone:
        settings.append(by_variant_block(factor, alone, [t.name for t in pooled.mains if t.name != factor]))
    findings = (
        about_variants(compared, store.manifest.get("descriptions", {}) if store else {}) if compared else []
    )
    findings += (
        about_settings(found, scope, factor) + about_transfer(pooled, factor) + pooled.bad_trials.notes()
    )
    findings += about_baseline(store) if store else []
    best = best_blocks(trials, by if len(parts) > 1 else None, contrast["select"], list(pooled.settings))
    sections = {
        "Variants": list(variant_blocks(trials, compared, _label(trials))) if compared else [],
        "Settings": settings,
        "Best trials": [*best, *(repeat_blocks(store) if store else [])],
        "Probes": list(probe_blocks(store)) if store else [],
        "Provenance": list(provenance_blocks(trials, pooled)),
    }
    return Chapter(results.name, _summary(trials), findings, sections)


def _label(trials: Trials) -> str:
    if trials.results.store and trials.objective == "test_metric":
        return f"test {trials.results.store.manifest['data']['metric']}".partition(",")[0]
    return "training loss" if trials.objective == "train_loss" else trials.objective


def _times(trials: Trials, options: Options) -> Importance | None:
    """Only where the settings are marked or named: otherwise the objective would count as one."""
    found = filter(None, map(trials.results.find, _TIME_COLUMNS))
    column = next(
        (name for name in found if name != trials.objective and is_numeric(trials.rows[name])), None
    )
    named = [trials.results.find(name) for name in options.params]
    if not column or column in named or not (named or trials.results.settings):
        return None
    timed = trials.only(trials.rows[column].is_valid().to_numpy())
    timed = replace(timed, objective=column, maximize=False, filtered=trials.filtered)
    return explain(timed, replace(options, untreated=False, order=1))


def _summary(trials: Trials) -> str:
    direction = f"{'higher' if trials.maximize else 'lower'} is better"
    if not (store := trials.results.store):
        return f"{len(trials)} trials. {' '.join(trials.notes)}"
    status, data = status_of(store), store.manifest["data"]
    done, planned = status.count("ok") + status.count("diverged"), status.count("planned")
    objective = f"the test {data['metric']}" if trials.objective == "test_metric" else _label(trials)
    unfinished = " The study is unfinished, so these results may change." * (done < planned)
    rest = "".join(f" {note}" for note in trials.notes[1:])
    if trivial := data.get("baseline"):
        score = f"scores {trivial['test']:.4g} on the test split"
        if trials.objective == "train_loss" and trials.trivial is not None:
            rest += f" The best constant prediction has a training loss of {trials.trivial:.4g}."
        else:
            rest += f" The trivial baseline, {trivial['name']}, {score}."
    counted = f"{done} of {planned} trials on {data['description']}"
    return f"{counted}, judged by {objective}; {direction}.{rest}{unfinished}"
