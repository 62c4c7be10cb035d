"""Plain text, for character language models."""

from pathlib import Path
from unicodedata import normalize

import numpy as np

from odyssey.datasets.codec import Codec
from odyssey.datasets.records import TRAIN, reading
from odyssey.datasets.sequences import SPLITS, Dataset, Example
from odyssey.errors import OdysseyError

MOST_BYTES = 500 * 10**6
MOST_CHARACTERS = 20_000
_HELD_OUT = 0.05
_SHORTEST = 40


def read_text(paths: dict[int, Path]) -> Dataset:
    """Each split is one stream. Those that are not given are the end of the training text."""
    texts = {split: read_file(path) for split, path in paths.items()}
    alphabet = np.flatnonzero(np.bincount(_code_points(texts[TRAIN])))
    if len(alphabet) > MOST_CHARACTERS:
        raise OdysseyError(f"{paths[TRAIN]}: It has over {MOST_CHARACTERS:,} distinct characters.")
    codec = Codec(symbols=len(alphabet), labels=list(map(chr, alphabet)))
    streams = {split: encode_text(text, codec, str(paths[split])) for split, text in texts.items()}
    lacking = [split for split in range(3) if split not in streams]
    if lacking and len(streams[TRAIN]) < _SHORTEST:
        raise OdysseyError(
            f"{paths[TRAIN]}: It has {len(streams[TRAIN])} characters, too few to hold some out. "
            "Add more, or name files as `valid` and `test`: this same one, if the aim is just to memorise it."
        )
    held_out = int(_HELD_OUT * len(streams[TRAIN]))
    for split in reversed(lacking):
        streams[TRAIN], streams[split] = np.split(streams[TRAIN], [-held_out])
    train, valid, test = ([Example(streams[n][:-1], streams[n][1:])] for n in range(3))
    names = " and then the ".join(SPLITS[split] for split in lacking)
    notes = (f"The {names} split: {_HELD_OUT:.0%} each, from the end of the text.",) if lacking else ()
    return Dataset("language", len(alphabet), train, valid, test, codec, notes)


def encode_text(text: str, codec: Codec, place: str) -> np.ndarray:
    text = normalize("NFC", text)  # é is one character, however it was typed
    points, alphabet = _code_points(text), np.array([ord(str(label)) for label in codec.labels])
    table = np.full(max(points.max(initial=0), alphabet.max()) + 1, -1, np.int16)
    table[alphabet] = np.arange(len(alphabet))
    if (unseen := (symbols := table[points]) < 0).any():
        position = int(unseen.argmax())
        line = text.count("\n", 0, position) + 1
        raise OdysseyError(
            f"{place}, line {line}: The character {text[position]!r} is not in the training text."
        )
    return symbols


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def read_file(path: Path) -> str:
    with reading(path):
        if path.stat().st_size > MOST_BYTES:
            raise OdysseyError(f"{path}: A text may have {MOST_BYTES // 10**6} MB at most.")
        text = normalize("NFC", path.read_text(encoding="utf-8-sig"))
    if len(text) < 2:
        raise OdysseyError(f"{path}: It has under two characters, so there is nothing to learn from.")
    return text
