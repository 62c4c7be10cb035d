"""TIMIT, from the user's own copy."""

import re
import tomllib
from collections import Counter
from pathlib import Path

from odyssey.bundled import SPLIT_LISTS
from odyssey.datasets.readers.audio import files_under, read_speech
from odyssey.datasets.records import TEST, TRAIN, VALID, Corpus
from odyssey.errors import OdysseyError

PHONES = (
    "aa ae ah ao aw ax ax-h axr ay b bcl ch d dcl dh dx eh el em en eng epi er ey f g gcl h# hh hv ih ix "
    "iy jh k kcl l m n ng nx ow oy p pau pcl q r s sh t tcl th uh uw ux v w y z zh"
)
_SIZES = 3696, 400, 192
# Every speaker says the two SA sentences, so they are dropped.
_SENTENCE = re.compile(r"(?:.*/)?(train|test)/dr[1-8]/(\w+)/(s[ix]\d+)\.phn")


def read_timit(folder: Path) -> Corpus:
    speakers = tomllib.loads(SPLIT_LISTS.read_text(encoding="utf-8"))["timit"]
    held_out = {
        name: split for split, key in ((VALID, "valid"), (TEST, "test")) for name in speakers[key].split()
    }
    files = files_under(folder)
    # By speaker and sentence, so that a second copy of the tree adds nothing.
    found = {match.groups(): name for name in files if (match := _SENTENCE.fullmatch(name))}
    splits = {
        name.removesuffix(".phn"): TRAIN if part == "train" else held_out[speaker]
        for (part, speaker, _), name in found.items()
        if part == "train" or speaker in held_out
    }
    counts = Counter(splits.values())
    if len(counts) < 3:
        raise OdysseyError(
            f"{folder} is not a whole TIMIT. Expected TRAIN and TEST, with files such as "
            f"DR1/FCJF0/SI648.PHN. Sentences found: {counts[TRAIN]} to train, "
            f"{counts[VALID]} to validate and {counts[TEST]} to test."
        )
    corpus = read_speech(files, list(splits), "framewise")
    for record, split in zip(corpus.records, splits.values(), strict=True):
        record.split = split
    if tuple(counts[split] for split in range(3)) != _SIZES:
        corpus.notes.append(
            "This is not the paper's TIMIT, which has {} / {} / {} sentences.".format(*_SIZES)
        )
    corpus.codec = corpus.codec.changed(labels=PHONES.split())
    return corpus
