"""The report's section on the probes that a store holds."""

from collections.abc import Iterator

from odyssey.analysis.probes import summarise_probe
from odyssey.reporting import probe_figures as figures
from odyssey.reporting.block import Block
from odyssey.reporting.tables import Table
from odyssey.store.probes import read_probes
from odyssey.store.reader import Store
from odyssey.store.schema import label

_FIGURES = {
    "lesion": (
        "Lesions",
        figures.lesion_losses,
        "The loss on the training data with one layer lesioned, and no retraining. A cross at the top is a "
        "loss that is not finite. In an RHN, the transition's first layer is the input's only way in.",
    ),
    "gates": (
        "Gate maps",
        figures.gate_maps,
        "On validation data. Each column of a map is a unit. In a recurrent network, a layer's lines for one "
        "input are its steps.",
    ),
    "spectrum": (
        "Temporal Jacobian",
        figures.spectra,
        "Its eigenvalues and, in grey, its Geršgorin discs, in the middle of one validation sequence. "
        "Along an eigenvalue outside the dashed circle, a change of the state grows.",
    ),
    "gradients": (
        "Gradient against lag",
        figures.gradient_curves,
        "Of a random unit direction of the last output: the median over validation sequences, and the "
        "quartiles. A line ends where the median is exactly zero. Long lags rest on few sequences.",
    ),
}
_CLASSES = (
    "Each class's mean activity minus that of all classes. Each column is a unit, and each line a layer."
)


def probe_blocks(store: Store) -> Iterator[Block]:
    for kind, name, table in read_probes(store):
        (title, draw, caption), rows = _FIGURES[kind], table.to_pylist()
        (_, variant), *levels, (_, number) = rows[0]["of"].items()
        trial = label(variant, dict(levels), number)
        trial += f", sequence {rows[0]['sequence']}" if "sequence" in rows[0] else ""
        yield Block(name, f"{title}: {trial}", draw(rows), caption)
        if by_class := [row for row in rows if row.get("map") == "class"]:
            yield Block(
                f"{name}-classes", f"Gates by class: {trial}", figures.class_differences(by_class), _CLASSES
            )
        yield Block(f"{name}-table", f"{title}, in numbers: {trial}", Table.of(summarise_probe(kind, table)))
