"""Numbers in words, from English to German, which puts the units before the tens."""

import numpy as np

from odyssey.datasets.sequences import Dataset
from odyssey.datasets.translation import Pair, translation_set
from odyssey.errors import OdysseyError

_ENGLISH = (
    "one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand"
)
_GERMAN = (
    "ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf dreizehn vierzehn fünfzehn sechzehn "
    "siebzehn achtzehn neunzehn zwanzig dreißig vierzig fünfzig sechzig siebzig achtzig neunzig "
    "hundert tausend"
)
_VALUES = [*range(1, 20), *range(20, 101, 10), 1000]
_WORDS = [dict(zip(_VALUES, words.split(), strict=True)) for words in (_ENGLISH, _GERMAN)]
_DIGITS = range(2, 7)


def number_words(length: int, sequences: int) -> Dataset:
    """Distinct numbers of up to `length` digits. German's long words are written in their parts."""
    if length not in _DIGITS:
        raise OdysseyError(f"data.length is the number of digits: from {_DIGITS[0]} to {_DIGITS[-1]}.")
    # RandomState, because its stream is frozen for all versions of NumPy.
    numbers = 1 + np.random.RandomState(0).permutation(10**length - 1)[:sequences]
    return translation_set([Pair(*spoken(n)) for n in numbers.tolist()], False, [])


def spoken(number: int) -> tuple[list[str], list[str]]:
    english, german = _words(number, False), _words(number, True)
    return english, [*german[:-1], "eins"] if german[-1] == "ein" else german


def _words(number: int, german: bool) -> list[str]:
    words = _WORDS[german]
    for unit in (1000, 100):
        if number >= unit:
            return [*_words(number // unit, german), words[unit], *_words(number % unit, german)]
    if number == 0 or number in words:
        return [words[number]] if number else []
    tens, units = words[number - number % 10], words[number % 10]
    return [units, "und", tens] if german else [tens, units]
