"""Look inside a stored trial. What a probe finds joins the store, and its report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import pyarrow as pa

from odyssey.analysis.probes import summarise_probe
from odyssey.datasets.sequences import Dataset
from odyssey.errors import OdysseyError, unknown
from odyssey.networks.base import Network
from odyssey.networks.weights import with_weights
from odyssey.probes.dynamics import gradient_norms, spectrum
from odyssey.probes.gates import gate_maps
from odyssey.probes.lesions import damage, lesions
from odyssey.probes.sample import validation_sample
from odyssey.reporting.page import report
from odyssey.search.origins import StudySource
from odyssey.search.stored import Levels, Stored
from odyssey.search.trials import file_stem
from odyssey.store.files import figures_folder
from odyssey.store.probes import PROBES, write_probe
from odyssey.store.reader import Folder, Store


@dataclass(frozen=True)
class Probe:
    trial: str
    summary: list[dict[str, Any]]  # what the command prints
    table: pa.Table = field(repr=False)  # all that was measured
    files: list[Path]  # its figures and tables
    report: Path


def probe(
    kind: str,
    folder: Folder,
    *,
    variant: str | None = None,
    trial: int | None = None,
    level: Levels = None,
    sequence: int = 0,
    study: StudySource | None = None,
    data: Mapping[str, Any] | None = None,
) -> Probe:
    """Probe a trial, and write the store's report again with the result.

    Args:
        kind: "lesion", "gates", "spectrum" or "gradients".
        folder: the store.
        variant, trial, level: which trial. Of those that match, it is the best.
        sequence: the validation sequence that gate maps show alone, and that a spectrum is taken in.
        study: the study file, if its data or cells are not where they were.
        data: the arrays or the table, if the study ran on some.
    """
    if not isinstance(kind, str) or kind not in PROBES:
        raise OdysseyError(unknown("probe", str(kind), PROBES))
    if isinstance(sequence, bool) or not hasattr(sequence, "__index__"):
        raise OdysseyError(f"sequence is a whole number, not {sequence!r}.")
    stored = Stored(Store(folder), variant, trial, level, study, data)
    _, dataset, chosen = stored.restored
    untrained = jax.device_put(chosen.member.born(chosen.shape)[0])

    def trained() -> Network:
        return with_weights(untrained, stored.model()[1])

    try:
        with jax.default_matmul_precision("float32"):
            rows = _measure(kind, untrained, trained, dataset, int(sequence), chosen.shape.width)
    except OdysseyError as error:
        raise OdysseyError(f"Cannot probe {chosen}. {error}") from None
    rows = [row | {"sequence": int(sequence)} for row in rows] if kind in ("gates", "spectrum") else rows
    name = f"{kind}-{file_stem(stored.key)}"
    table = write_probe(stored.store, name, stored.key, rows)
    page = report(stored.store.folder)
    files = sorted(figures_folder(page).glob(f"{name}*"))
    return Probe(str(chosen), summarise_probe(kind, table), table, files, page)


def _measure(
    kind: str, untrained: Network, trained: Any, dataset: Dataset, shown: int, width: int
) -> list[dict[str, Any]]:
    """What does not apply is found on the untrained network, before any time goes into training."""
    if kind == "lesion":
        if not any(True for _ in damage(untrained)):
            raise OdysseyError("It has one layer, and a lesion needs a layer that can hand on its input.")
        return list(lesions(trained(), dataset))
    is_whole = untrained.reads == "wholes"
    if kind == "spectrum" and is_whole:
        raise OdysseyError("It has no state that goes on through time, and so no temporal Jacobian.")
    sample = validation_sample(dataset, shown, width, is_whole)
    if not untrained.as_cells(sample.inputs[:, :1])[1]:
        raise OdysseyError("It has no layer but the one that sets its width.")
    if kind == "gates":
        next(gate_maps(untrained, sample, dataset.codec.labels))
        return list(gate_maps(trained(), sample, dataset.codec.labels))
    measure = spectrum if kind == "spectrum" else gradient_norms
    before = [{"stage": "initial"} | row for row in measure(untrained, sample)]
    return before + [{"stage": "trained"} | row for row in measure(trained(), sample)]
