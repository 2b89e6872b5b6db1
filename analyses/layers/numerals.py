"""The ways to write a number."""

import sys
import unicodedata
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache
from typing import Literal

from ...errors import UserError, did_you_mean

Notation = Literal["digits", "grouped", "scientific", "words"]

FORMATS = {"digits": "f", "grouped": ",f", "scientific": "e"}


def numerals(numbers: Sequence[int], *, decimals: int, notation: Notation, script: str, language: str) -> list[str]:
    """Write each number divided by 10^decimals, exactly. Trailing zeros are kept."""
    values = [Decimal(f"{number}e-{decimals}") for number in numbers]
    if notation != "words":
        digits = str.maketrans("0123456789", digits_of(script))
        return [format(value, FORMATS[notation]).translate(digits) for value in values]
    written = [*map(_speller(language), values)]
    first_use: dict[str, Decimal] = {}
    for words, value in zip(written, values, strict=True):
        if not words or first_use.setdefault(words, value) != value:
            raise UserError(f"--language {language} has no words of its own for {value}. Give other numbers.")
    return written


def digits_of(script: str) -> str:
    """Return the digits 0 to 9 of a script, by the name that Unicode gives its digits."""
    zeros = {"latin": ord("0")} if script == "latin" else _zeros()
    if (zero := zeros.get(script.lower())) is None:
        hint = did_you_mean(script.lower(), zeros) or " Try arabic-indic, devanagari, thai or fullwidth."
        raise UserError(f"Unicode has no decimal digits for --script {script}.{hint}")
    return "".join(chr(zero + digit) for digit in range(10))


@cache
def _zeros() -> dict[str, int]:
    codes = (code for code in range(sys.maxunicode) if unicodedata.decimal(chr(code), None) == 0)
    return {unicodedata.name(chr(code)).removesuffix("DIGIT ZERO").strip().lower() or "latin": code for code in codes}


def _speller(language: str) -> Callable[[Decimal], str]:
    """Return a function that spells a number by Unicode's CLDR rules, and gives "" where they have no words."""
    from unicode_rbnf import RbnfEngine
    from unicode_rbnf.engine import RbnfError

    if language not in (known := RbnfEngine.get_supported_languages()):
        hint = did_you_mean(language, known) or " Give a code, such as en, de, fr or zh."
        raise UserError(f"There are no number words for --language {language}.{hint}")
    engine = RbnfEngine.for_language(language)

    def spell(value: Decimal) -> str:
        try:
            return engine.format_number(int(value)).text.replace("\N{SOFT HYPHEN}", "")
        except RbnfError:
            return ""

    return spell
