"""Turning text in any script into the terms that requests and tools are matched on."""

import re
import unicodedata
from itertools import pairwise

from Stemmer import Stemmer  # type: ignore[import-not-found]

# English pronouns, determiners, auxiliaries, conjunctions, prepositions and courtesies.
_FUNCTION_WORDS = frozenset(
    """
    a about above after again all also am an and any are as at be because been before being below
    between both but by can could d did do does doing during each for from had has have having he
    hello her here hers hi him his how i if in into is it its just let ll m may me might mine more
    most much must my myself no nor not of on once only or other our ours please re s shall she
    should so some such t than thank thanks that the their theirs them then there these they this
    those through to too until us ve very was we were what when where which while who whom whose
    why will with would you your yours
    """.split()  # noqa: SIM905
)

# A word's first letters join forms that the stemmer leaves apart, and inflections in the
# languages that it does not know.
_PREFIX_LENGTH = 4

_HAN = "\u3400-\u9fff\U00020000-\U000323af"
# Thai, Lao, Tibetan, Myanmar, Khmer and kana have no spaces; Hangul glues particles to its words.
_UNSPACED = f"{_HAN}\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\uac00-\ud7af"
# Hebrew and Arabic glue articles and prepositions to the front of a word.
_PREFIXING = "\u05d0-\u06ff"

_RUN = re.compile(f"[{_UNSPACED}]+|[^ {_UNSPACED}]+")
_IDEOGRAPH = re.compile(f"[{_HAN}]")
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
_PREFIXING_LETTER = re.compile(f"[{_PREFIXING}]")
# Accents, and the vowel points of Hebrew and Arabic, which people often leave out.
_OPTIONAL_MARK = re.compile("[\u0300-\u036f\u05b0-\u05bd\u05c1\u05c2\u0640\u064b-\u065f]")
_NOT_ALPHANUMERIC = re.compile(r"[\W_]")
_ASCII_WORD = re.compile("[A-Za-z0-9]+")
_HUMP = re.compile("(?=[A-Z])(?:(?<=[a-z0-9])|(?<=[A-Z])(?=.[a-z]{2}))")


def spell_out(identifier: str) -> str:
    """An identifier as words: `crm.getHTTPStatus` is `crm get HTTP Status`."""
    return _HUMP.sub(" ", " ".join(_split(identifier)))


def content_words(text: str) -> str:
    """`text` without punctuation and function words."""
    return " ".join(word for word in _split(text) if word.casefold() not in _FUNCTION_WORDS)


class Analyser(dict[str, list[str]]):
    """Maps a piece of text to its terms, working each piece out once. For one thread at a time."""

    def __init__(self) -> None:
        self._stem = Stemmer("english", 0).stemWord

    def __missing__(self, piece: str) -> list[str]:
        words = _split(_fold(piece))
        if words != [piece]:
            terms = [term for word in words for term in self[word]]
        else:
            parts = _HUMP.split(piece)
            if len(parts) > 1:
                parts.append(piece)  # "GitHub" is also typed "github"
            terms = [term for part in parts for term in self._terms(part.casefold())]
        self[piece] = terms
        return terms

    def pairs(self, text: str) -> list[str]:
        """Each two neighbouring words as one, which tells `log_in` from `log_out`."""
        words = spell_out(_fold(text)).casefold().split()
        return [self._stem(first + second) for first, second in pairwise(words)]

    def _terms(self, word: str) -> list[str]:
        if word in _FUNCTION_WORDS:
            return []
        if word.isdigit():
            return [word]
        if _UNSPACED_LETTER.match(word):
            return _slices(word, 2) + _IDEOGRAPH.findall(word)
        if _PREFIXING_LETTER.match(word):
            return _slices(word, 3)
        stem = self._stem(word)
        return [stem, stem[:_PREFIX_LENGTH] + "*"]


def _slices(word: str, length: int) -> list[str]:
    return [word[start : start + length] for start in range(len(word) - length + 1)] or [word]


def _fold(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _OPTIONAL_MARK.sub("", unicodedata.normalize("NFKD", text)))


def _split(text: str) -> list[str]:
    if text.isascii():
        return _ASCII_WORD.findall(text)
    return _RUN.findall(_NOT_ALPHANUMERIC.sub(_space_unless_mark, text))


def _space_unless_mark(found: re.Match[str]) -> str:
    # To `re`, the vowel signs of Indic scripts and Thai are not part of a word.
    return found[0] if unicodedata.category(found[0]).startswith("M") else " "
