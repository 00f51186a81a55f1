"""A score that separates randomly generated strings from identifiers, expressions and words."""

import itertools
import math
import re
import string

_LETTERS = " " + string.ascii_lowercase  # the space is the start or the end of a word
# The cost in bits, as a hexadecimal digit, of the column's letter after the row's. From scripts/count_letter_pairs.py.
_LETTER_PAIR_TABLE = """
    f45344455487545548434565888
    6a445975b5b6353f5b34366776a
    43756399f45927946b446399f58
    43a6939935f448928957359ab7f
    15886288a39b5a759f65758997f
    2584366798b955385733496758a
    34a77438a2bb4a838b4554a9b6f
    159892a644fb56558f45759afa9
    339a729fa3f977839f5746fbf7f
    65645555c9c844236a543c5f7f6
    33b7b2bbb5b6bbb27b75b2bbbbb
    25777286a3e95a5779738785e7e
    33875279b3b939837f855589f4b
    335982aba3f875833fa575bff8f
    3484446385b778657a843669d8c
    57644766b6c644254b35545589a
    33a8738a75f939a34a354598c5f
    368c8ccc7ccc6c6c8c67c0c7ccc
    33865276a3c765647f544678b6f
    25a5838954b77885599434a8a6c
    2496728b43d968947d445598969
    65456466f5fa34374f333aafaff
    4299a18ee3eea7959e999ee99ae
    3388638a33ee6944ee4479a79ee
    2574736e73ee76e73e963888568
    18768589a5ff66564f745f76f88
    33cc716cc4cc77848cc6ccccc77
"""
_LETTER_PAIR_BITS = {
    (first, second): int(cost, 16)
    for first, row in zip(_LETTERS, _LETTER_PAIR_TABLE.split(), strict=True)
    for second, cost in zip(_LETTERS, row, strict=True)
}
# Frequent in identifiers, but with letter pairs that are rare in English.
_ABBREVIATIONS = frozenset(
    "api key keys pw pwd db uid uuid jwt aws gcp kms ssh ssl tls cfg ctx env url dsn sql http".split()
)
_ABBREVIATION_BITS = 10.0
_WORD_BITS = 1.5  # the choice of capitalization
_NUMBER_BITS = 4.0
_DIGIT_BITS = math.log2(10)
_SYMBOL_BITS = dict.fromkeys("_.-/ ", 3.0) | dict.fromkeys("()[]'\":,", 6.0)
_RARE_SYMBOL_BITS = 10.0
_MAX_SCORED_CHARACTERS = 64

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NUMBER = re.compile(r"[0-9]+")
_SYMBOL = re.compile(r"[^A-Za-z0-9]")
_HEXADECIMAL = re.compile(r"[0-9a-f-]+|[0-9A-F-]+")
_LONG_HEXADECIMAL_RUN = re.compile(r"[0-9a-f]{24,}")
_ALPHABET_PARTS = [
    (re.compile(pattern), size) for pattern, size in [("[a-z]", 26), ("[A-Z]", 26), ("[0-9]", 10), (r"[^\w+/=.-]", 26)]
]


def split_words(text: str) -> list[str]:
    """Return the ASCII words of `text` in lower case, splitting at symbols, digits and changes of case."""
    return [word.lower() for word in _WORD.findall(text)]


def measure_randomness(value: str) -> float:
    """Return the log-likelihood ratio, in bits, of `value` being random characters and not source code or English.

    Words and identifiers score near or below 0, and random strings about 2.5 for each character.
    """
    value = value[:_MAX_SCORED_CHARACTERS].encode("ascii", errors="ignore").decode()
    symbols = _SYMBOL.findall(value)
    text_bits = sum(_SYMBOL_BITS.get(symbol, _RARE_SYMBOL_BITS) for symbol in symbols)
    text_bits += sum(_NUMBER_BITS + _DIGIT_BITS * len(number) for number in _NUMBER.findall(value))
    text_bits += sum(map(_measure_word_bits, split_words(value)))
    return text_bits - len(value) * math.log2(_estimate_alphabet_size(value, has_symbols=bool(symbols)))


def has_long_hexadecimal_run(value: str) -> bool:
    """Return whether `value` contains 24 or more hexadecimal digits, which score low beside a prefix of letters."""
    return any(not run.isdigit() and len(set(run)) > 4 for run in _LONG_HEXADECIMAL_RUN.findall(value))


def _measure_word_bits(word: str) -> float:
    if word in _ABBREVIATIONS:
        return _ABBREVIATION_BITS
    return _WORD_BITS + sum(map(_LETTER_PAIR_BITS.__getitem__, itertools.pairwise(f" {word} ")))


def _estimate_alphabet_size(value: str, *, has_symbols: bool) -> int:
    if _HEXADECIMAL.fullmatch(value):
        return 16
    size = sum(part_size for pattern, part_size in _ALPHABET_PARTS if pattern.search(value))
    return size + 6 if has_symbols else max(size, 1)
