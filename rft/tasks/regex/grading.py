"""`task.function`: a pattern must match the whole of some strings, and none of the others."""

import itertools
import re
from collections.abc import Callable, Iterator

import rft
from rft.tasks.regex.editing import rivals
from rft.tasks.regex.patterns import Term, find_pattern, leaves, matcher
from rft.tasks.regex.strings import Strings, read_strings
from rft.tasks.regex.wording import read_wording

NO_PATTERN = "The response gives no single regular expression."

# Of the 95 printable characters of ASCII.
_NEARLY_ALL = 90
_LEAVES_THE_REST_FREE = re.compile(
    r"\b(?:any|contain|includ|start|begin|end|length|long|character|no|except|without|other)", re.I
)
_MOST_NEAR_MISSES = 2000


def grade(response: str, answer: str, question: str) -> rft.Grade:
    strings, pattern = read_strings(answer), find_pattern(response)
    if pattern is None:
        return rft.Grade("unreadable", feedback=NO_PATTERN)
    try:
        matches = matcher(pattern)
    except ValueError as error:
        return rft.Grade("wrong", feedback=str(error), extracted=pattern)
    missed = [one for one in strings.match if not matches(one)]
    taken = [one for one in strings.no_match if matches(one)]
    if not missed and not taken:
        doubt = _guess(pattern, strings, question) or _rival(pattern, strings, question)
        return rft.Grade("correct", 1.0, "It gets every string right.", pattern, doubt)
    # A product, so that matching everything or nothing earns nothing.
    score = (1 - len(missed) / len(strings.match)) * (1 - len(taken) / len(strings.no_match))
    faults = [f"It must match {one[:100]!r}, and does not." for one in missed[:1]]
    faults += [f"It matches {one[:100]!r}, and must not." for one in taken[:1]]
    return rft.Grade("wrong", score, " ".join(faults), pattern)


def _guess(pattern: str, strings: Strings, question: str) -> str:
    """A part that nothing but these few strings speaks for."""
    for term in leaves(pattern):
        is_wide = len(term.characters) >= _NEARLY_ALL and term.times
        if is_wide and not _LEAVES_THE_REST_FREE.search(question):
            return f"{term} matches nearly anything, which the description does not ask for."
        for text in _constants(term):
            is_in_all = len(strings.match) > 1 and all(text in one for one in strings.match)
            if (
                not is_in_all
                and not _is_named(text, question)
                and not all(_is_named(c, question) for c in text)
            ):
                return f"The description does not account for {text!r}, so it may only list its strings."
    return ""


def _constants(term: Term) -> list[str]:
    if term.atom.startswith("["):
        return re.findall(r"[^\W_]", re.sub(r"\[:\^?\w+:\]|\\[pPx]\{\w*\}|\\x..|\\.|\w-\w", "", term.atom))
    # One that is optional, as in `https?`, lists nothing.
    return [term.atom] if term.atom.isalnum() and term.times != "?" else []


def _is_named(text: str, question: str) -> bool:
    """As a word, or within what the description quotes."""
    is_word = re.search(rf"(?<![^\W_]){text}s?(?![^\W_])", question, re.I)
    return bool(is_word) or any(text in one for one in read_wording(question).constants)


def _rival(pattern: str, strings: Strings, question: str) -> str:
    """One that these strings cannot tell from it, though others can."""
    own = matcher(pattern)
    for rival in rivals(question, pattern):
        if (matches := _passing(rival, strings)) is not None:
            for text in itertools.islice(_near_misses(strings, pattern), _MOST_NEAR_MISSES):
                if matches(text) != own(text):
                    return f"{rival} passes too, is nearer to the description, and differs on {text[:100]!r}."
    return ""


def _passing(pattern: str, strings: Strings) -> Callable[[str], bool] | None:
    try:
        matches = matcher(pattern)
    except ValueError:
        return None
    return matches if all(map(matches, strings.match)) and not any(map(matches, strings.no_match)) else None


def _near_misses(strings: Strings, pattern: str) -> Iterator[str]:
    """With a stretch cut out, or a character repeated or changed."""
    others = dict.fromkeys("qQ7%" + pattern)
    for text in sorted(strings.match, key=len):
        for at, old in enumerate(text):
            yield from (text[:at] + text[end:] for end in range(at + 1, len(text) + 1))
            yield from (text[:at] + new + text[at + 1 :] for new in (old * 2, old * 5, *others))
