"""The IAM On-Line Handwriting Database, from the user's own copy."""

import re
import string
import tomllib
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from odyssey.bundled import SPLIT_LISTS
from odyssey.datasets.codec import Codec
from odyssey.datasets.labels import frames_needed
from odyssey.datasets.readers.audio import files_under
from odyssey.datasets.readers.cache import cached
from odyssey.datasets.readers.ink import FEATURES, ink_features
from odyssey.datasets.records import Corpus, Record, at, reading, transcript
from odyssey.datasets.sequences import SPLITS
from odyssey.errors import OdysseyError

CHARACTERS = string.ascii_letters + string.digits + " !\"#&'()*+,-./[]:;?"
_SIZES = 5355, 2956, 3859
_LINE = re.compile(r"(?:.*/)?linestrokes/.*/(\w+-\w+)-(\d+)\.xml")
_LABELS = re.compile(r"(?:.*/)?ascii/.*/(\w+-\w+)\.txt")


def read_strokes(path: Path) -> list[np.ndarray]:
    """In float64: the times are too large for float32 to tell apart."""
    with reading(path, ElementTree.ParseError, ValueError):
        strokes = ElementTree.parse(path).iterfind("StrokeSet/Stroke")
        try:
            points = [
                [(p.attrib["x"], p.attrib["y"], p.attrib["time"]) for p in s.iter("Point")] for s in strokes
            ]
        except KeyError as error:
            raise ValueError(f"A point has no {error}.") from None
        return [np.array([[*map(float, point)] for point in stroke]) for stroke in points]


def read_iam(folder: Path) -> Corpus:
    lists = tomllib.loads(SPLIT_LISTS.read_text(encoding="utf-8"))["iam"]
    splits = {form: split for split, name in enumerate(SPLITS) for form in lists[name].split()}
    labels: dict[str, Path] = {}
    forms: dict[str, dict[int, Path]] = {}
    for name, path in files_under(folder).items():
        if (match := _LINE.fullmatch(name)) and match[1] in splits:
            forms.setdefault(match[1], {})[int(match[2])] = path
        elif match := _LABELS.fullmatch(name):
            labels[match[1]] = path

    lines, left_out = [], dict[str, list[str]]()
    for form, files in forms.items():
        texts = _transcripts(labels[form]) if form in labels else []
        # With a line too many or too few, any of the form's labels may be another line's.
        if max(files) != len(texts):
            left_out.setdefault(
                "Forms left out, as their lines and their labels differ in number", []
            ).append(form)
        else:
            lines += [
                (path, transcript(texts[n - 1], None), splits[form]) for n, path in sorted(files.items())
            ]
    counts = Counter(split for *_, split in lines)
    if len(counts) < 3:
        raise OdysseyError(
            f"{folder} is not a whole IAM-OnDB. Expected lineStrokes/a01/a01-000/a01-000u-01.xml, "
            "ascii/a01/a01-000/a01-000u.txt and the like. Lines found with their labels: "
            "{} to train, {} to validate and {} to test.".format(*(counts[split] for split in range(3)))
        )

    records = []
    features = cached("ink 1", [path for path, *_ in lines], lambda path: ink_features(read_strokes(path)))
    for own, (path, text, split) in zip(features, lines, strict=True):
        if not set(text.tolist()) <= set(CHARACTERS):
            left_out.setdefault("Lines left out, for a character outside the paper's 81", []).append(
                path.stem
            )
        elif frames_needed(text) > len(own):
            left_out.setdefault("Lines left out, for having more characters than points", []).append(
                path.stem
            )
        else:
            records.append(Record(own, text, at(str(path)), split))
    notes = [f"{cause}: {len(names)} ({', '.join(names[:5])})." for cause, names in left_out.items()]
    if tuple(sum(record.split == split for record in records) for split in range(3)) != _SIZES:
        notes.append("The paper has other counts: {} / {} / {} lines.".format(*_SIZES))
    codec = Codec(front_end="ink", features=FEATURES, labels=list(CHARACTERS), spelled=True)
    return Corpus("ctc", records, codec, notes)


def _transcripts(path: Path) -> list[str]:
    with reading(path):
        text = path.read_text(encoding="latin-1").partition("CSR:")[2]
    return [line.strip() for line in text.split("\n") if line.strip()]
