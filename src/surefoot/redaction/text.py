"""Making text safe to show: secrets found by shape or label, and control characters."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache

from surefoot.redaction.known import REDACTED, mask_text

_LONGEST_LINE = 600


_SECRET_NAME = (
    r"(?:(?:api|access|secret|private|signing|subscription)[-_ ]?key|secret|pass(?:word|wd|phrase)"
    r"|(?:access|refresh|id|auth|api|session|bearer|security|bot)[-_ ]?token"
    r"|authorization|credentials?|cookie)"
)
# The last six letters of every `_SECRET_NAME`, as a lookbehind needs one width.
_NAME_ENDING = "(?i:...key|secret|ssword|passwd|phrase|.token|zation|ential|ntials|cookie)"


def _key_shape(start: str, rest: str) -> tuple[str, str, str]:
    literal = re.escape(start)
    return start, rf"{literal}(?<![\w-]{literal}){rest}", REDACTED


# What a text must hold, the pattern, and its replacement. Each pattern opens with a literal, which
# `re` finds quickly; lookbehinds and possessive repeats keep it linear on hostile text.
_SHAPES = (
    _key_shape("sk-", r"[\w-]{16,}+"),
    *(_key_shape(start, r"\w{20,}+") for start in ("gsk_", "xai-", "hf_", "github_pat_")),
    *(_key_shape(start, r"(?:live|test)_\w{10,}+") for start in ("sk_", "rk_")),
    _key_shape("gh", r"[pousr]_\w{20,}+"),
    _key_shape("AIza", r"[\w-]{35,}+"),
    _key_shape("AQ.", r"[\w-]{20,}+"),
    _key_shape("AKIA", r"[0-9A-Z]{16}"),
    _key_shape("xox", r"[abprs]-[\w-]{10,}+"),
    _key_shape("eyJ", r"[\w-]{8,}+\.[\w-]++\.[\w-]*+"),
    *(
        (word, rf"{word}(?<!\w{word})(?![a-z]{{1,19}}\b)[\w.~+/=-]{{8,}}+", word + REDACTED)
        for word in ("Bearer ", "bearer ", "Basic ")
    ),
    ("@", r"://([^\s/:@]*+:)[^\s/@]++(?=@)", rf"://\1{REDACTED}"),
    ("=", r"([?&](?:key|token|sig|signature)=)[^\s&\"']++", rf"\1{REDACTED}"),
)
# What stands between a name and its value, in `name=value` and in `"name": "value"`.
_SEPARATORS = (
    ("=", rf"=(?<={_NAME_ENDING}=)[\"']?"),
    (":", rf":(?<={_NAME_ENDING}[\"']:) ?[\"']"),
)
_LABEL = rf"(?i){_SECRET_NAME}[\"']?$"
_VALUE = (
    r"(?![.:!?`]++(?:\s|$))"  # the end of a sentence is no value
    r"(?:(?<=\")(?:\\.|[^\"\n])++|(?<=')(?:\\.|[^'\n])++|(?!\[redacted)[^\s&\"',;)]++)"
)
# C0 and C1 controls but tab and newline, line separators, and the marks that reorder text.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]"
_compiled = cache(re.compile)


def redact_text(text: str) -> str:
    """Replace known secrets, and whatever is shaped or labelled like one."""
    text = mask_text(text)
    for clue, pattern, replacement in _SHAPES:
        if clue in text:
            text = _compiled(pattern).sub(replacement, text)
    for clue, separator in _SEPARATORS:
        if clue in text:
            text = REDACTED.join(_around_labelled_values(text, separator))
    return text


def _around_labelled_values(text: str, separator: str) -> Iterator[str]:
    done = 0
    for found in _compiled(separator).finditer(text):
        start = found.start()
        is_label = start >= done and _compiled(_LABEL).search(text, max(start - 20, 0), start)
        if is_label and (value := _compiled(_VALUE).match(text, found.end())):
            yield text[done : value.start()]
            done = value.end()
    yield text[done:]


def inert(text: str) -> str:
    """`text` with whatever could drive a terminal spelled out. Lines and tabs stay."""
    if text.isprintable():
        return text
    return re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def loggable(value: object) -> str:
    """`str(value)`, redacted and inert."""
    return inert(redact_text(describe(value, str)))


def printable(text: str) -> str:
    """A server's words as one short line, with no secret and no control character."""
    # Masking comes before each cut, so that no cut leaves half a key.
    text = " ".join(mask_text(text)[: 8 * _LONGEST_LINE].split())
    if not text.isprintable():
        text = "".join(filter(str.isprintable, text))
    text = redact_text(text)
    return text if len(text) <= _LONGEST_LINE else text[:_LONGEST_LINE] + "…"


@lru_cache(maxsize=512)
def is_secret_name(name_ending: str) -> bool:
    """Whether a field whose name ends like this holds a secret."""
    return re.search(rf"(?i)(?:{_SECRET_NAME}|^token|^auth)$", name_ending) is not None


def describe(value: object, show: Callable[[object], str] = repr) -> str:
    """`show(value)`, or its type's name if that raises."""
    try:
        return str.__str__(show(value))  # a subclass of `str` could do anything
    except Exception:
        return f"<{type(value).__name__}>"
