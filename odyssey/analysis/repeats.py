"""The mean and interval of each variant's best settings, over fresh seeds."""

from typing import Any

import numpy as np
from scipy.special import stdtrit

from odyssey.store.reader import Store


def summarise_repeats(store: Store) -> list[dict[str, Any]]:
    """Of the trials that are the best now. A run that diverged counts with its best epoch, if it had one."""
    runs, rows = store.repeats().to_pylist(), []
    for best in store.best() if runs else []:
        key = {name: best[name] for name in store.key}
        if own := [run for run in runs if key.items() <= run.items()]:
            scores = np.array([run[store.result] for run in own if run[store.result] is not None])
            counts = {"n": len(scores), "diverged": sum(run["status"] == "diverged" for run in own)}
            rows.append(key | counts | _interval(scores) | {"search": best[store.result]})
    return rows


def _interval(scores: np.ndarray) -> dict[str, float | None]:
    """Student's."""
    mean = float(scores.mean()) if len(scores) else None
    if mean is None or len(scores) < 2:
        return {"mean": mean, "std": None, "low": None, "high": None}
    deviation = float(scores.std(ddof=1))
    margin = float(stdtrit(len(scores) - 1, 0.975)) * deviation / len(scores) ** 0.5
    return {"mean": mean, "std": deviation, "low": mean - margin, "high": mean + margin}
