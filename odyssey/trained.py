"""A store's trained networks: as files, as Flax modules, and as what they generate."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from odyssey import zoo
from odyssey.cells.own import is_own
from odyssey.errors import OdysseyError
from odyssey.files import write_atomically
from odyssey.models.file import Card, read_model, write_model
from odyssey.models.generation import generate
from odyssey.models.midi import midi_bytes
from odyssey.models.model import Model
from odyssey.search.origins import StudySource, find_cell
from odyssey.search.stored import Levels, Stored
from odyssey.store.reader import Folder, Store


def export_model(
    folder: Folder,
    file: str | Path,
    *,
    variant: str | None = None,
    trial: int | None = None,
    level: Levels = None,
    study: StudySource | None = None,
    data: Mapping[str, Any] | None = None,
) -> Card:
    """Write a trial's model as safetensors, and return its description.

    Args:
        folder: the store.
        file: where to write it.
        variant, trial, level: which trial. Of those that match, it is the best.
        study: the study file, if a trial has to be trained again and its data or cell has moved.
        data: the arrays or the table, if the study ran on some and a trial has to be trained again.
    """
    path = Path(file).expanduser()
    _refuse_to_replace(path, "a model", ".safetensors")
    card, weights = Stored(Store(folder), variant, trial, level, study, data).model()
    write_model(path, card, weights)
    return card


def load(
    source: Folder,
    *,
    variant: str | None = None,
    trial: int | None = None,
    level: Levels = None,
    cell: str | None = None,
    study: StudySource | None = None,
    data: Mapping[str, Any] | None = None,
) -> Model:
    """An exported model, or a store's, as a Flax module that predicts from raw inputs.

    `cell` is "my_cells.py:MyCell", for a model of a user's cell that was trained elsewhere. The other
    keywords are those of `export_model`.
    """
    if not isinstance(source, str | PathLike) or not (path := Path(source).expanduser()).exists():
        raise OdysseyError(f"'{source}' is not a model or a store: there is no such file or folder.")
    if path.is_dir():
        card, weights = Stored(Store(path), variant, trial, level, study or cell, data).model()
    elif (variant, trial, level) != (None, None, None):
        raise OdysseyError(f"{path} is one model. A variant or a trial is picked from a store.")
    else:
        card, weights = read_model(path)
    if is_own(card.cell):
        kind = zoo.own(find_cell(card.cell, card.cell_sha256 or "", cell or study)).blueprint
    else:
        kind = zoo.built_in(card.cell).blueprint
    try:
        return Model(card, kind.given(card.settings), weights)
    except (ValueError, KeyError) as error:
        raise OdysseyError(f"{path} is damaged. {error}") from None


def sample(
    source: Folder | Model,
    *,
    prompt: str | None = None,
    out: str | Path | None = None,
    length: int | None = None,
    temperature: float | None = None,
    seed: int = 0,
    **which: Any,
) -> str | Path:
    """The prompt and a character model's continuation of it, a translation, or a MIDI file's path.

    Args:
        source: a store, an exported model or a loaded one.
        prompt: text to go on from, or to translate; for music, frames of MIDI notes, such as "60 64 67, 62".
        out: a file to write. For music it is `sample.mid` by default.
        length: how many characters (500) or frames (128) to add.
        temperature: divides the logits. At 0, the default for translation, each step takes the likeliest.
        seed: decides the draws.
        which: the keywords of `load`.
    """
    if out is not None:
        _refuse_to_replace(Path(out).expanduser(), "a sample", ".txt", ".mid", ".midi")
    model = source if isinstance(source, Model) else load(source, **which)
    made = generate(model, prompt, length, temperature, seed)
    if isinstance(made, str):
        if out is not None:
            write_atomically(Path(out).expanduser(), made.encode())
        return made
    path = Path("sample.mid" if out is None else out).expanduser()
    write_atomically(path, midi_bytes(made, model.card.codec))
    return path


def _refuse_to_replace(path: Path, what: str, *suffixes: str) -> None:
    if path.is_dir() or (path.exists() and path.suffix.lower() not in suffixes):
        raise OdysseyError(
            f"{path} exists, and is not {what}. Name a new file, or one that ends in {suffixes[0]}."
        )
