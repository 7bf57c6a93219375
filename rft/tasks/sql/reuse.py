"""A query for one question, with the words in which another differs."""

import difflib
import re
from collections.abc import Sequence

from rft.core.types import Case

_SPELLINGS = (str, str.title, str.upper, str.lower)


def reuses(question: str, case: Case) -> list[str]:
    response = adapted(case, question)
    # A name that only the case's question has shows that the query is still about that.
    is_about_case = _quoted_words(response) & (_words(case.question) - _words(question))
    return [response] if response and not is_about_case else []


def adapted(case: Case, question: str) -> str:
    """The case's response, with "texas" for "ohio" if that is how `question` differs from the case's."""
    old, new = (list(re.finditer(r"\w+", text)) for text in (case.question, question))
    old_words, new_words = ([word[0].casefold() for word in one] for one in (old, new))
    alignment = difflib.SequenceMatcher(None, old_words, new_words)
    swaps: dict[str, str] = {}
    for change, old_start, old_end, new_start, new_end in alignment.get_opcodes():
        if change == "replace":
            before, after = _text(old[old_start:old_end]), _text(new[new_start:new_end])
            swaps = {spell(before): spell(after) for spell in reversed(_SPELLINGS)} | swaps
    if not swaps:
        return case.response
    # In one pass, so that two names can change places.
    any_of = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{any_of})(?!\w)", lambda found: swaps[found[0]], case.response)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _quoted_words(response: str) -> set[str]:
    return _words(" ".join(re.findall(r"'[^']*'", response)))


def _text(words: Sequence[re.Match[str]]) -> str:
    """With the marks between them, as in "St. Louis"."""
    return words[0].string[words[0].start() : words[-1].end()]
