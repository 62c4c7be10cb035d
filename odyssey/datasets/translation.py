"""Pairs of sentences as sequences: the source, an end mark, and the target, which is predicted."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from odyssey.datasets.codec import END, UNKNOWN, Codec
from odyssey.datasets.records import TRAIN, Record, at
from odyssey.datasets.sequences import Dataset, Example
from odyssey.datasets.splitting import split_sequences
from odyssey.errors import OdysseyError

MOST_TOKENS = 500  # of a sentence
VOCABULARY = 10_000  # of each language
_MARKS = ["<end>", "<unknown>"]


class Pair(NamedTuple):
    source: list[str]
    target: list[str]
    split: int | None = None


def tokens(sentence: str, spelled: bool) -> list[str]:
    words = normalize("NFC", sentence).split()
    return list(" ".join(words)) if spelled else words


def translation_set(pairs: list[Pair], spelled: bool, notes: list[str]) -> Dataset:
    """Pairs with one source stay in one split, or a test would ask what training has answered."""
    records = [Record(np.empty(0), None, at("The text"), pair.split, tuple(pair.source)) for pair in pairs]
    notes = notes + [
        note.replace("by group", "by source").replace("Groups", "Sources")
        for note in split_sequences(records, None, False)
    ]
    taught = [pair for pair, record in zip(pairs, records, strict=True) if record.split == TRAIN]
    codec = Codec(
        labels=[*_MARKS, *_commonest(pair.target for pair in taught)],
        source_tokens=[_MARKS[UNKNOWN], *_commonest(pair.source for pair in taught)],
        spelled=spelled,
    )
    codec = codec.changed(symbols=len(codec.labels) + len(codec.source_tokens))
    sources, labels = source_symbols(codec), {token: n for n, token in enumerate(codec.labels) if n > UNKNOWN}
    splits: list[list[Example]] = [[], [], []]
    for pair, record in zip(pairs, records, strict=True):
        source = [sources.get(token, len(codec.labels)) for token in pair.source]
        target = [labels.get(token, UNKNOWN) for token in pair.target]
        inputs, answers = [*source, END, *target], [*[-1] * len(source), *target, END]
        splits[record.split].append(Example(np.array(inputs, np.int16), np.array(answers, np.int32)))
    if unknown := sum(int((example.target == UNKNOWN).sum()) for split in splits for example in split):
        notes.append(
            f"Target tokens that are too rare in training, and count as {_MARKS[UNKNOWN]}: {unknown:,}."
        )
    return Dataset("translation", len(codec.labels), splits[0], splits[1], splits[2], codec, tuple(notes))


def source_symbols(codec: Codec) -> dict[str, int]:
    return {token: n for n, token in enumerate(codec.source_tokens, len(codec.labels))}


def encode_source(sentence: str, codec: Codec) -> np.ndarray:
    """With its end mark, after which a network begins to translate."""
    found, known = tokens(sentence, codec.spelled), source_symbols(codec)
    if not 0 < len(found) <= MOST_TOKENS:
        raise OdysseyError(f"A sentence to translate has from 1 to {MOST_TOKENS} tokens, not {len(found):,}.")
    return np.array([*(known.get(token, len(codec.labels)) for token in found), END], np.int16)


def _commonest(sentences: Iterable[list[str]]) -> list[str]:
    counts = Counter(token for sentence in sentences for token in sentence if token not in _MARKS)
    return sorted(counts, key=lambda token: (-counts[token], token))[:VOCABULARY]
