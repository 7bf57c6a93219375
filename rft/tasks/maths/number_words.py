"""Numbers that are written out, as digits."""

import re

from text_to_num import alpha2digit

_OTHER_LANGUAGES = ("es", "fr", "de", "it", "pt", "nl")
_LONGEST = 300
_JOINED_SHARE = re.compile(r"(?<!ty)-(?=(?:third|quarter|half|halve|[a-z]{3,6}th)s?\b)")
_PRONOUN = re.compile(
    r"\b(?:this|that|no|which|each|any|the) one\b|\bone (?:can|could|must|might|should)", re.I
)
# text2num writes "two thirds" as "2 3rds".
_SHARE = re.compile(r"\b(\d++|an?)[ -](?:(\d++)(?:rd|th)s?|(half|halves)|(quarters?))\b(?! of)", re.I)


def in_digits(text: str) -> str:
    """A sentence that has digits keeps its words, as in "5 for each one"."""
    if len(text) > _LONGEST or _PRONOUN.search(text) or not re.search(r"[a-z]{3}", text, re.I):
        return text
    if not re.search(r"\d", text):
        # Elsewhere "one" is also the article, so only a number that stands alone counts.
        others = (found for code in _OTHER_LANGUAGES if (found := _converted(text, code)).isdigit())
        english = _converted(re.sub(r"(?i)\ba (?=hundred|thousand|million|dozen)", "one ", text), "en")
        text = english if english != text else next(others, "1/2" if text.lower() == "half" else text)
    return _SHARE.sub(_fraction, text)


def _converted(text: str, language: str) -> str:
    return alpha2digit(_JOINED_SHARE.sub(" ", text).encode(errors="replace").decode(), language, 0)


def _fraction(share: re.Match[str]) -> str:
    return f"{share[1] if share[1].isdigit() else 1}/{share[2] or (2 if share[3] else 4)}"
