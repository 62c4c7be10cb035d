"""Parallel text: two files for a split, whose lines are translations of each other."""

from pathlib import Path

from odyssey.datasets.choice import FILES, TRANSLATED, DataChoice
from odyssey.datasets.readers.text import read_file
from odyssey.datasets.sequences import Dataset
from odyssey.datasets.translation import MOST_TOKENS, Pair, tokens, translation_set
from odyssey.errors import OdysseyError


def read_parallel(choice: DataChoice) -> Dataset:
    choice.takes_only("parallel text", *FILES, *TRANSLATED, "task", "tokens", "length")
    if choice.task not in (None, "translation"):
        raise OdysseyError(f"data.path_target is for task 'translation', not '{choice.task}'.")
    spelled, pairs, halves, too_long = choice.tokens == "characters", list[Pair](), 0, 0
    for split, keys in enumerate(zip(FILES, TRANSLATED, strict=True)):
        paths = [Path(path) for key in keys if (path := getattr(choice, key))]
        if len(paths) == 1:
            raise OdysseyError(
                "Translation takes its files in pairs: give both data.{} and data.{}.".format(*keys)
            )
        before = len(pairs)
        for line, sentences in enumerate(_aligned(*paths) if paths else [], 1):
            source, target = (tokens(sentence, spelled) for sentence in sentences)
            longest = max(len(source), len(target))
            if not (source and target):
                halves += longest > 0
            elif choice.length and longest > choice.length:
                too_long += 1
            elif longest > MOST_TOKENS:
                raise OdysseyError(
                    f"{paths[len(target) == longest]}, line {line}: It has {longest:,} tokens, and the limit "
                    f"is {MOST_TOKENS}. data.length leaves out the pairs that are longer than it."
                )
            else:
                pairs.append(Pair(source, target, split))
        if paths and len(pairs) == before:
            raise OdysseyError(f"{paths[0]} and {paths[1]} have no pair of sentences that can be used.")
    counts = {"one side is blank": halves, "they are longer than data.length": too_long}
    notes = [f"Pairs left out because {reason}: {count:,}." for reason, count in counts.items() if count]
    return translation_set(pairs, spelled, notes)


def _aligned(*paths: Path) -> list[tuple[str, str]]:
    # Not splitlines, which also breaks at form feeds and Unicode's separators.
    sources, targets = (read_file(path).rstrip().split("\n") for path in paths)
    if len(sources) != len(targets):
        raise OdysseyError(
            f"{paths[0]} has {len(sources):,} lines and {paths[1]} has {len(targets):,}, "
            "but each line must be the translation of the other file's."
        )
    return list(zip(sources, targets, strict=True))
